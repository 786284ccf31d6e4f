// The settings of a member.

import { h } from "../dom.js";
import { isEnabled, kindOf } from "./normalize.js";
import { builder } from "./state.js";
import { modelFields } from "./panel-agent.js";
import { at, button, codeArea, group, numberInput, section, select, textarea, textInput } from "./panel-form.js";
import { inputFields, nodeNamed } from "./panel-inputs.js";
import { instructionsOf, purposeOf, usesModel } from "./panel-instructions.js";
import { outputSettings } from "./panel-outputs.js";
import { routerSettings } from "./panel-router.js";
import { toolSettings } from "./panel-tools.js";
import { decimal, DURATION, JSON_OBJECT, wholeNumber } from "./panel-values.js";

const KIND_HINTS = {
  executor: "Asks a model to do the task.",
  router: "Picks one of its edges, by its label.",
  validator: "Accepts or rejects another member’s result.",
  transformer: "Reshapes its task with a template. Without a template, a model follows its prompt.",
  aggregator: "Joins the results that reach it.",
};
const JOINS = [["list", "Listing them"], ["merge", "Merging their fields"], ["synthesize", "Asking a model"]];

const redraw = () => builder.emit("select");

export function memberSettings(form, member) {
  const [config, kind] = [member.agentConfig, kindOf(member)];
  const answers = usesModel(member) && kind === "executor";
  const outputs = answers && section("Answer in fields", outputSettings(form, config));
  if (outputs && config.outputSchema) outputs.open = true;
  return [
    h("div.row.spread", {}, h("h2", {}, "Member"),
      form.checkbox("Enabled", isEnabled(member), (on) => at(config, "enabled").set(on ? undefined : false))),
    h("div.pair", {}, idField(form, member), typeField(form, config)),
    h("small", {}, member.node == null ? KIND_HINTS[kind] : "Another node does this member’s work."),
    member.node != null && nodeFields(form, member),
    instructionFields(form, member),
    kind === "transformer" && member.node == null && transformerField(form, config),
    kind === "router" && routerSettings(form, member),
    kind === "aggregator" && form.field("Joins by", at(config, "mode"), select(JOINS, "A model if it has a prompt, else a list")),
    actions(form, member),
    (answers || (usesModel(member) && config.tools)) && toolSettings(form, config),
    outputs,
    section("More settings", moreSettings(form, member)),
  ];
}

function idField(form, member) {
  const { draft, editor } = builder;
  const parse = (text) => {
    if (![undefined, member].includes(draft.member(text.trim()))) throw new Error(`Another member has the id “${text.trim()}”.`);
    return text.trim();
  };
  const rename = (id, undoGroup) => {
    form.followRename(id);
    editor.selected = { member: id };
    draft.rename(member.id, id, undoGroup);
  };
  return form.field("Id", { get: () => member.id, edit: rename }, textInput(), { parse, required: "A member needs an id." });
}

function typeField(form, config) {
  const set = (type) => {
    if (config.type === "transformer") Object.assign(config, { template: undefined, fieldMapping: undefined });
    config.type = type;
  };
  return form.field("Type", { get: () => config.type, set }, select(Object.keys(KIND_HINTS)), { afterEdit: redraw });
}

function nodeFields(form, member) {
  const names = builder.nodes.map(({ name }) => name);
  const inputs = inputFields(form, member.node, at(member, "input"), "input");
  return [
    form.field("Node", at(member, "node"), select(names, "Choose a node"), { empty: "", hint: nodeNamed(member.node)?.description, afterEdit: redraw }),
    inputs.length > 0 && group("Its input", h("small", {}, "Leave all empty to pass the task on. {{.task}} stands for the task."), inputs),
  ];
}

function instructionFields(form, member) {
  if (!usesModel(member) && member.node == null) return null;
  const { draft } = builder;
  const { prompt, description } = instructionsOf(member);
  const isRouted = draft.config.edges.some((edge) => edge.target === member.id && draft.isRoute(edge));
  const told = h("small.told");
  const afterEdit = () => {
    const purpose = purposeOf(member);
    if (isRouted) told.textContent = purpose ? `The router reads: ${purpose}` : "The router reads only the route’s label.";
    else told.textContent = "A router that leads here would be told this.";
  };
  afterEdit();
  const hint = kindOf(member) === "router" && "Optional. With the default local model, leave it empty: the router then chooses better.";
  return [
    (usesModel(member) || prompt.get()) && form.field("Prompt", prompt, textarea("What this member is to do", 4), { hint, afterEdit }),
    form.field("Description", description, textarea("What it deals with", 2), { hint: told, afterEdit }),
  ];
}

function transformerField(form, config) {
  if (config.fieldMapping) return form.field("Field mapping", at(config, "fieldMapping"), codeArea(), JSON_OBJECT);
  return form.field("Template", at(config, "template"), codeArea("{{.task}}"), { hint: "It can read .task, .result, .results and .input." });
}

function actions(form, member) {
  const { draft, editor } = builder;
  const others = draft.config.nodes.filter((other) => other !== member).map(({ id }) => id);
  return [
    others.length > 0 && form.chooser("Connect to", others, "Connect", (id) => editor.select({ edge: draft.connect(member.id, id) })),
    h("div.row", {},
      button("Test this member", () => builder.emit("test-member", member.id)),
      button("Start here", () => draft.edit(() => (draft.entry = member.id))),
      button("Delete", () => editor.remove({ member: member.id }), "danger")),
  ];
}

function moreSettings(form, member) {
  const config = member.agentConfig;
  const setFormat = (on) => at(config, "outputFormat").set(on ? "json" : undefined);
  return [
    form.field("Shown as", at(member, "name"), textInput(member.id), { hint: "A route to it that has no label goes by this name." }),
    h("div.pair", {},
      usesModel(member) && [
        modelFields(form, config),
        form.field("Temperature", at(config, "temperature"), numberInput(), decimal()),
        form.field("Most tokens", at(config, "maxTokens"), numberInput(), wholeNumber(0)),
      ],
      form.field("Timeout", at(member, "timeout"), textInput("30s"), DURATION)),
    usesModel(member) && kindOf(member) === "executor" && form.checkbox("Answer with any JSON object", config.outputFormat === "json", setFormat),
  ];
}
