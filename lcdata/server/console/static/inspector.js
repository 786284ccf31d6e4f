// The builder's side panel: the settings of the selected member or edge, or else of the agent.

import { field, fill, h, option } from "./dom.js";
import { EDGE_TYPES, kindOf } from "./draft.js";

const KINDS = {
  executor: "Asks a model to do the task.",
  router: "Picks one of its edges, by its label.",
  validator: "Accepts or rejects another member’s result.",
  transformer: "Reshapes its task with a template. No model.",
  aggregator: "Joins the results that reach it.",
};
const MEANINGS = {
  "Delegates To": (a, b) => `${b} gets the result of ${a} as its task.`,
  "Reports To": (a, b) => `${b} gets the result of ${a}, once all reports are in.`,
  "Depends On": (a, b) => `${a} waits for ${b}, and sees its result.`,
  Validates: (a, b) => `${a} checks the result of ${b}, which tries again if it is rejected.`,
  "Fallback To": (a, b) => `If ${a} fails, ${b} gets its task.`,
};
const LIST = { show: (names) => names.join(", "), read: (text) => text.split(/[\s,]+/).filter(Boolean) };
const JSON_TEXT = { show: (value) => JSON.stringify(value, null, 2), read: JSON.parse };
const NUMBER = { read: Number };

export function inspect(container, board, nodes, onTest) {
  const { draft, selected } = board;
  const redraw = () => inspect(container, board, nodes, onTest);

  // A control that edits owner[key] as it is typed in. An empty one removes the key.
  function setting(label, owner, key, control, { show = String, read = String, hint, blank, then } = {}) {
    control.value = owner[key] == null ? "" : show(owner[key]);
    control.dataset.key = key;
    control.oninput = () => {
      try {
        const value = control.value.trim() ? read(control.value) : blank;
        draft.edit(() => (owner[key] = value), control);
        control.setCustomValidity("");
      } catch (error) {
        control.setCustomValidity(`This is not valid JSON yet: ${error.message}`);
      }
      then?.();
    };
    control.onchange = () => control.reportValidity();
    return field(label, control, hint);
  }
  const text = (placeholder) => h("input", { placeholder, spellcheck: "false" });
  const number = (placeholder, step = 1) => h("input", { type: "number", min: 0, step, placeholder });
  const area = (placeholder, code = "") => h(`textarea.${code}`, { rows: 3, placeholder });
  const select = (values, none) => h("select", {}, none && option("", none), values.map((value) => option(value)));
  const button = (label, onclick, kind = "") => h(`button.${kind}`, { onclick, "data-key": label }, label);
  const model = (owner) => [setting("Provider", owner, "provider", text("the usual")), setting("Model", owner, "model", text("the usual"))];
  const remove = button("Delete", () => board.remove(selected), "danger");

  function ofMember(member) {
    const [config, kind] = [member.agentConfig, kindOf(member)];
    const others = draft.config.nodes.map((other) => other.id).filter((id) => id !== member.id);
    const asks = member.node == null && kind !== "transformer";
    const id = h("input", { value: member.id, spellcheck: "false", "data-key": "id" });
    id.oninput = () => {
      const wanted = id.value.trim();
      id.setCustomValidity(!wanted ? "A member needs an id." : others.includes(wanted) ? "Another member has this id." : "");
      if (!id.reportValidity()) return;
      board.selected = selected;
      const old = member.id;
      selected.member = wanted;
      draft.rename(old, wanted, id);
    };
    const target = select(others, "Choose a member");
    const retype = () => {
      if (kindOf(member) !== "transformer" && kind === "transformer") draft.edit(() => delete config.template && delete config.fieldMapping);
      redraw();
    };
    return [
      h("h2", {}, "Member"),
      h("div.pair", {}, field("Id", id), setting("Type", config, "type", select(Object.keys(KINDS)), { then: retype })),
      h("small", {}, member.node == null ? KINDS[kind] : "Another node does this member’s work."),
      member.node != null && [
        setting("Node", member, "node", select(nodes, "Choose a node"), { blank: "" }),
        setting("Its input", member, "input", area('{"text": "{{.task}}"}', "code"), { ...JSON_TEXT, hint: "Leave it empty to pass the task on." }),
      ],
      asks && (!config.prompt && member.description ? setting("Prompt", member, "description", area()) : setting("Prompt", config, "prompt", area("What this member is to do"))),
      kind === "transformer" && member.node == null && (config.fieldMapping
        ? setting("Field mapping", config, "fieldMapping", area("", "code"), JSON_TEXT)
        : setting("Template", config, "template", area("{{.task}}", "code"), { hint: "It can read .task, .result, .results and .input." })),
      kind === "router" && setting("If no route fits", config, "defaultRoute", select(others, "Fail")),
      kind === "aggregator" && setting("Joins by", config, "mode", select(["list", "merge", "synthesize"], "A model if it has a prompt, else a list")),
      h("details", {}, h("summary", {}, "More settings"), h("div.stack", {},
        h("div.pair", {}, setting("Shown as", member, "name", text(member.id)), setting("Timeout", member, "timeout", text("30s")),
          asks && [model(config), setting("Temperature", config, "temperature", number("", "any"), NUMBER), setting("Most tokens", config, "maxTokens", number(), NUMBER)]),
        asks && setting("Tools", config, "tools", text("node, node"), LIST),
        asks && kind === "executor" && setting("Output fields", config, "outputSchema", area('{"title": "string"}', "code"), JSON_TEXT))),
      others.length > 0 && h("div.row.tight.bottom", {}, field("Connect to", target),
        button("Connect", () => target.value && board.select({ edge: draft.connect(member.id, target.value) }))),
      h("div.row", {}, button("Test this member", () => onTest(member.id)), button("Start here", () => draft.edit(() => (draft.entry = member.id))), remove),
    ];
  }

  function ofEdge(edge) {
    const routes = draft.member(edge.source) && kindOf(draft.member(edge.source)) === "router" && edge.type === EDGE_TYPES[0];
    const reverse = () => {
      draft.edit(() => Object.assign(edge, { source: edge.target, target: edge.source }));
      redraw();
    };
    return [
      h("h2", {}, "Edge"),
      setting("Edge type", edge, "type", select(EDGE_TYPES), { hint: MEANINGS[edge.type]?.(edge.source, edge.target), then: redraw }),
      setting("Condition", edge, "condition", text(routes ? edge.target : "always"), {
        hint: routes ? "The route’s label, or: intent === 'search' && confidence > 0.7" : "On the source’s result, such as: response.includes('yes')",
      }),
      h("div.row", {}, button("Reverse", reverse), remove),
    ];
  }

  const ofAgent = (config) => [
    h("h2", {}, "Agent"),
    setting("Description", config, "description", area("What it is for")),
    h("details", {}, h("summary", {}, "More settings"), h("div.pair", {}, model(config),
      setting("Most turns", config, "max_steps", number("50"), NUMBER), setting("Token budget", config, "token_budget", number("none"), NUMBER),
      setting("Most revisions", config, "max_revisions", number("2"), NUMBER))),
    h("small", {}, "Drag from the dot under a member to connect it. By keyboard: Tab to a member, then arrows move it, Enter selects it, C connects it and Delete removes it."),
  ];

  const [member, edge] = [draft.member(selected.member), draft.config.edges[selected.edge]];
  fill(container, member ? ofMember(member) : edge ? ofEdge(edge) : ofAgent(draft.config));
}
