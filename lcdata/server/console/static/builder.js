import { get, post, put, route, run } from "./api.js";
import { Board } from "./agent-editor.js";
import { $, fill, h, notify, onSubmit, parameter, setParameter } from "./dom.js";
import { Draft } from "./draft.js";
import { inputForm } from "./input-form.js";
import { inspect } from "./inspector.js";
import { env, info } from "./shell.js";
import { Waterfall } from "./waterfall.js";

const [catalog, { templates }] = await Promise.all([get("/api/nodes"), get("/api/templates")]);
const names = catalog.nodes.map((node) => node.name);
const dialog = $("#starting");
const drawPanel = () => inspect($("#inspector"), board, names, (id) => trial.submitTo((input) => test(draft.only(id), input)));
const board = new Board($("#board"), drawPanel);
let draft, trial, checking;
let file = {}; // the name and etag of the node that the draft came from, or was saved as

const name = () => $("#name").value.trim() || "untitled";
const unsaved = () => draft.text !== draft.saved;

function changed() {
  board.draw();
  $("#undo").disabled = !draft.canUndo;
  $("#redo").disabled = !draft.canRedo;
  $("#saved").textContent = file.name === name() && !unsaved() ? "Saved" : "Not saved";
  clearTimeout(checking);
  checking = setTimeout(check, 300);
}

async function check() {
  if (!info.admin) return fill($("#problems"), h("p.warning", {}, "Checking, testing and saving need an admin token."));
  const { text, config } = draft;
  const report = await post(route`/api/nodes/${name()}/draft/check`, { config }).catch((error) => {
    if (error.status !== 400 && error.status !== 404) throw error;
    return { problems: [{ path: "$", severity: "error", message: error.message }] };
  });
  if (text !== draft.text) return;
  board.entry = report.graph?.entry;
  board.problems = report.problems.map((problem) => {
    const [, part, index] = problem.path.match(/^\$\.(nodes|edges)\[(\d+)\]/) ?? [];
    return { ...problem, member: part === "nodes" ? config.nodes[index]?.id : undefined, edge: part === "edges" ? Number(index) : undefined };
  });
  board.draw();
  const line = ({ member, edge, severity, message }) => h(severity === "error" ? "button.fault" : "button.warning", { onclick: () => board.select({ member, edge }) },
    h("strong", {}, member ?? (edge == null ? "Agent" : `${config.edges[edge].source} → ${config.edges[edge].target}`)), ` ${message}`);
  fill($("#problems"), config.nodes.length > 0 && (board.problems.length ? board.problems.map(line) : h("p.good", {}, "No problems")));
}

const waterfall = new Waterfall($("#result"), (steps) => {
  const lit = new Map(steps.filter((step) => step.path.split("/").length === 2).map((step) => [step.id, step.status]));
  if ([...lit].join() === [...board.lit].join()) return;
  board.lit = lit;
  board.draw();
});

async function test(config, input) {
  waterfall.follow((await post(route`/api/nodes/${name()}/draft/run`, { config, input, env: env() })).run_id);
}

function begin(config, called, etag) {
  if (draft && unsaved() && !confirm("Discard the changes that are not saved?")) return;
  board.draft = draft = new Draft(config, changed);
  Object.assign(board, { problems: [], lit: new Map(), entry: null });
  file = etag ? { name: called, etag } : {};
  let [free, n] = [called, 1];
  while (!etag && names.includes(free)) free = `${called}_${++n}`;
  $("#name").value = free;
  setParameter("node", file.name);
  const declared = Object.entries(config.input ?? {}).map(([key, about]) => [key, typeof about === "string" ? { type: about } : about]);
  const fields = declared.some(([key]) => key !== "history") ? Object.fromEntries(declared) : { message: { type: "string", required: true } };
  fill($("#trial"), (trial = inputForm(fields, "Test", (input) => test(draft.config, input))));
  waterfall.stop();
  fill($("#result"));
  dialog.close();
  board.select({});
  changed();
  board.canvas.fit();
}

async function open(node) {
  const { config, etag } = await get(route`/api/nodes/${node}/source`);
  if (!Array.isArray(config.nodes)) throw new Error(`“${node}” is no agent, and the builder draws only agents.`);
  begin(config, node, etag);
}

async function save() {
  const [called, { text }] = [name(), draft];
  const config = { name: called, ...draft.config, ...("name" in draft.config && { name: called }) };
  file = await put(route`/api/nodes/${called}/source`, { config, etag: file.name === called ? file.etag : undefined });
  draft.saved = text;
  if (!names.includes(called)) names.push(called);
  setParameter("node", called);
  changed();
  notify(`Saved. Call it at /api/nodes/${called}/run`);
}

function travel(how) {
  draft[how]();
  drawPanel();
}

$("#name").oninput = changed;
$("#save").onclick = save;
$("#undo").onclick = () => travel("undo");
$("#redo").onclick = () => travel("redo");
$("#open").onclick = () => dialog.showModal();
$("#close").onclick = () => dialog.close();
$("#tidy").onclick = () => {
  draft.edit(() => draft.tidy());
  board.canvas.fit();
};
$("#palette").onclick = ({ target }) => {
  if (!target.dataset.kind) return;
  board.select({ member: draft.add(target.dataset.kind, board.entry, draft.member(board.selected.member)) });
  board.canvas.fit();
};
addEventListener("beforeunload", (event) => unsaved() && event.preventDefault());
addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey)) return;
  const key = event.key.toLowerCase();
  if (key === "s") save();
  else if (key === "z" && !event.target.matches("input, textarea")) travel(event.shiftKey ? "redo" : "undo");
  else return;
  event.preventDefault();
});

onSubmit($("#describe"), async ({ message }) => {
  const [button, status] = [$("#describe button"), $("#describe [role=status]")];
  const leaving = new AbortController();
  dialog.onclose = () => leaving.abort();
  [button.disabled, status.textContent] = [true, "The Wizard is drafting…"];
  try {
    const output = await run("wizard", { input: { message, task_kind: "agent" }, env: env() }, undefined, leaving.signal);
    status.textContent = "";
    begin(output.draft, output.draft.name);
    draft.saved = null;
  } catch (error) {
    status.textContent = leaving.signal.aborted ? "" : error.message;
  } finally {
    button.disabled = false;
  }
});

const card = (title, text, onclick) => h("button.card", { onclick, autofocus: true }, h("strong", {}, title), h("small", {}, text));
fill($("#templates"), card("Blank canvas", "Add members, and connect them", () => begin({}, "my_agent")),
  templates.map(({ name, config }) => card(config.agentMeta.name, config.description, () => begin(config, name))));
const agents = catalog.nodes.filter((node) => node.type === "agent");
fill($("#existing"), info.admin && agents.length > 0 && [h("span.muted", {}, "Or open"), agents.map((node) => h("button", { onclick: () => open(node.name) }, node.name))]);
const wanted = parameter("node");
begin({}, "my_agent");
if (wanted) await open(wanted);
else dialog.showModal();
