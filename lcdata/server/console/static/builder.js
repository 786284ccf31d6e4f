// The Builder page: opens, validates, tests and saves an agent.

import { AgentEditor } from "./agent-editor.js";
import { get, post, put, route, runNode } from "./api.js";
import { $, getQueryParam, h, notify, onSubmit, setChildren, setQueryParam } from "./dom.js";
import { Draft } from "./draft.js";
import { inputForm } from "./input-form.js";
import { renderInspector } from "./inspector.js";
import { env, info } from "./shell.js";
import { Waterfall } from "./waterfall.js";

const [catalog, { templates }] = await Promise.all([get("/api/nodes"), get("/api/templates")]);
const names = catalog.nodes.map((node) => node.name);
const dialog = $("#start-dialog");
const drawInspector = () => renderInspector($("#inspector"), editor, names, (id) => testForm.submitWith((input) => test(draft.isolateMember(id), input)));
const editor = new AgentEditor($("#board"), drawInspector);
let draft, testForm, checkTimer;
let file = {}; // the name and etag of the node that the draft came from, or was saved as

const name = () => $("#name").value.trim() || "untitled";
const isDirty = () => draft.text !== draft.saved;

function onDraftChange() {
  editor.draw();
  $("#undo").disabled = !draft.canUndo;
  $("#redo").disabled = !draft.canRedo;
  $("#saved").textContent = file.name === name() && !isDirty() ? "Saved" : "Not saved";
  clearTimeout(checkTimer);
  checkTimer = setTimeout(check, 300);
}

async function check() {
  if (!info.admin) return setChildren($("#problems"), h("p.warning", {}, "Checking, testing and saving need an admin token."));
  const { text, config } = draft;
  const report = await post(route`/api/nodes/${name()}/draft/check`, { config }).catch((error) => {
    if (error.status !== 400 && error.status !== 404) throw error;
    return { problems: [{ path: "$", severity: "error", message: error.message }] };
  });
  if (text !== draft.text) return;
  editor.entry = report.graph?.entry;
  editor.problems = report.problems.map((problem) => {
    const [, part, index] = problem.path.match(/^\$\.(nodes|edges)\[(\d+)\]/) ?? [];
    return { ...problem, member: part === "nodes" ? config.nodes[index]?.id : undefined, edge: part === "edges" ? Number(index) : undefined };
  });
  editor.draw();
  const line = ({ member, edge, severity, message }) => h(severity === "error" ? "button.fault" : "button.warning", { onclick: () => editor.select({ member, edge }) },
    h("strong", {}, member ?? (edge == null ? "Agent" : `${config.edges[edge].source} → ${config.edges[edge].target}`)), ` ${message}`);
  setChildren($("#problems"), config.nodes.length > 0 && (editor.problems.length ? editor.problems.map(line) : h("p.good", {}, "No problems")));
}

const waterfall = new Waterfall($("#result"), (steps) => {
  const testStatuses = new Map(steps.filter((step) => step.path.split("/").length === 2).map((step) => [step.id, step.status]));
  if ([...testStatuses].join() === [...editor.testStatuses].join()) return;
  editor.testStatuses = testStatuses;
  editor.draw();
});

async function test(config, input) {
  waterfall.follow((await post(route`/api/nodes/${name()}/draft/run`, { config, input, env: env() })).run_id);
}

function loadDraft(config, nodeName, etag) {
  if (draft && isDirty() && !confirm("Discard the changes that are not saved?")) return;
  editor.draft = draft = new Draft(config, onDraftChange);
  Object.assign(editor, { problems: [], testStatuses: new Map(), entry: null });
  file = etag ? { name: nodeName, etag } : {};
  let [uniqueName, n] = [nodeName, 1];
  while (!etag && names.includes(uniqueName)) uniqueName = `${nodeName}_${++n}`;
  $("#name").value = uniqueName;
  setQueryParam("node", file.name);
  const declared = Object.entries(config.input ?? {}).map(([key, spec]) => [key, typeof spec === "string" ? { type: spec } : spec]);
  const fields = declared.some(([key]) => key !== "history") ? Object.fromEntries(declared) : { message: { type: "string", required: true } };
  setChildren($("#test-form"), (testForm = inputForm(fields, "Test", (input) => test(draft.config, input))));
  waterfall.stop();
  setChildren($("#result"));
  dialog.close();
  editor.select({});
  onDraftChange();
  editor.canvas.fit();
}

async function open(node) {
  const { config, etag } = await get(route`/api/nodes/${node}/source`);
  if (!Array.isArray(config.nodes)) throw new Error(`“${node}” is no agent, and the builder draws only agents.`);
  loadDraft(config, node, etag);
}

async function save() {
  const [nodeName, { text }] = [name(), draft];
  const config = { name: nodeName, ...draft.config, ...("name" in draft.config && { name: nodeName }) };
  file = await put(route`/api/nodes/${nodeName}/source`, { config, etag: file.name === nodeName ? file.etag : undefined });
  draft.saved = text;
  if (!names.includes(nodeName)) names.push(nodeName);
  setQueryParam("node", nodeName);
  onDraftChange();
  notify(`Saved. Call it at /api/nodes/${nodeName}/run`);
}

function stepHistory(direction) {
  draft[direction]();
  drawInspector();
}

$("#name").oninput = onDraftChange;
$("#save").onclick = save;
$("#undo").onclick = () => stepHistory("undo");
$("#redo").onclick = () => stepHistory("redo");
$("#open").onclick = () => dialog.showModal();
$("#close").onclick = () => dialog.close();
$("#tidy").onclick = () => {
  draft.edit(() => draft.autoLayout());
  editor.canvas.fit();
};
$("#palette").onclick = ({ target }) => {
  if (!target.dataset.kind) return;
  editor.select({ member: draft.add(target.dataset.kind, editor.entry, draft.member(editor.selected.member)) });
  editor.canvas.fit();
};
addEventListener("beforeunload", (event) => isDirty() && event.preventDefault());
addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey)) return;
  const key = event.key.toLowerCase();
  if (key === "s") save();
  else if (key === "z" && !event.target.matches("input, textarea")) stepHistory(event.shiftKey ? "redo" : "undo");
  else return;
  event.preventDefault();
});

onSubmit($("#describe"), async ({ message }) => {
  const [button, status] = [$("#describe button"), $("#describe [role=status]")];
  const controller = new AbortController();
  dialog.onclose = () => controller.abort();
  [button.disabled, status.textContent] = [true, "The Wizard is drafting…"];
  try {
    const output = await runNode("wizard", { input: { message, task_kind: "agent" }, env: env() }, undefined, controller.signal);
    status.textContent = "";
    loadDraft(output.draft, output.draft.name);
    draft.saved = null;
  } catch (error) {
    status.textContent = controller.signal.aborted ? "" : error.message;
  } finally {
    button.disabled = false;
  }
});

const card = (title, text, onclick) => h("button.card", { onclick, autofocus: true }, h("strong", {}, title), h("small", {}, text));
setChildren($("#templates"), card("Blank canvas", "Add members, and connect them", () => loadDraft({}, "my_agent")),
  templates.map(({ name, config }) => card(config.agentMeta.name, config.description, () => loadDraft(config, name))));
const agents = catalog.nodes.filter((node) => node.type === "agent");
setChildren($("#existing"), info.admin && agents.length > 0 && [h("span.muted", {}, "Or open"), agents.map((node) => h("button", { onclick: () => open(node.name) }, node.name))]);
const requested = getQueryParam("node");
loadDraft({}, "my_agent");
if (requested) await open(requested);
else dialog.showModal();
