import { get, post, route, run } from "./api.js";
import { arrow, Canvas } from "./canvas.js";
import { $, badge, clip, empty, fill, h, onSubmit, option, parameter, say, setParameter } from "./dom.js";
import { env, info, poll } from "./shell.js";

const RADIUS = 11;
const NOTHING = { nodes: [], edges: [], total: 0, revision: 0 };
const canvas = new Canvas($("#board"), "Nodes and edges", { onBlank: () => select(null) });
let [graph, selected, listed] = [NOTHING, null, ""];
let name = parameter("graph");

function rim(centre, towards) {
  const share = (RADIUS + 3) / (Math.hypot(towards.x - centre.x, towards.y - centre.y) || 1);
  return { x: centre.x + (towards.x - centre.x) * share, y: centre.y + (towards.y - centre.y) * share };
}

function draw() {
  const byName = new Map(graph.nodes.map((node) => [node.name, node]));
  const wanted = $("#search").value.trim().toLowerCase();
  const touches = (edge) => edge.source === selected || edge.target === selected;
  const near = new Set([selected, ...graph.edges.filter(touches).flatMap((edge) => [edge.source, edge.target])]);
  const faded = (node) => (wanted ? !`${node.name} ${node.description}`.toLowerCase().includes(wanted) : selected != null && !near.has(node.name));
  const pairs = new Map();
  const line = (edge) => {
    const pair = JSON.stringify([edge.source, edge.target].sort());
    const twins = pairs.set(pair, (pairs.get(pair) ?? -1) + 1).get(pair);
    const props = { "data-direction": edge.direction, "data-faded": Boolean(wanted) || (selected != null && !touches(edge)) };
    return arrow(byName.get(edge.source), byName.get(edge.target), { label: edge.label, edge: rim, bend: twins * 50 }, props);
  };
  // A mind's observations and thoughts have made-up names, so their words stand for them.
  const caption = (node) => (["observation", "thought", "action"].includes(node.type) && node.description) || node.name;
  const dot = (node) => h("g.dot", {
    transform: `translate(${node.x} ${node.y})`, tabindex: 0, role: "button", "aria-label": node.name, "aria-pressed": String(node.name === selected),
    "data-key": node.name, "data-kind": node.type, "data-faded": faded(node),
    onclick: () => select(node.name), onkeydown: (event) => event.key === "Enter" && select(node.name),
  }, h("circle", { r: RADIUS }), h("text", { y: RADIUS + 17 }, clip(caption(node), 24)));
  canvas.draw(!graph.nodes.length && h("text.hint", {}, "This graph is empty"), graph.edges.map(line), graph.nodes.map(dot));

  const node = byName.get(selected);
  $("#about").hidden = !node;
  if (!node) return;
  fill($("#about"),
    h("div.row", {}, h("h2", {}, node.name), node.type && badge(node.type), node.confidence != null && h("small", {}, `${Math.round(node.confidence * 100)}% sure`)),
    node.description && h("p", {}, node.description),
    graph.edges.filter(touches).slice(0, 20).map((edge) => h("small", {}, [edge.source, edge.target].map((end) => clip(caption(byName.get(end)), 40)).join(` —${edge.label}→ `))),
    node.definition && h("button", { onclick: () => open(node.definition) }, `Open its definition, ${node.definition}`));
}

function select(node) {
  selected = node;
  draw();
}

function drawMind({ goals = [], beliefs = [], thoughts = [] } = {}) {
  const part = (title, items) => items.length > 0 && [h("h3", {}, title), items];
  const belief = (it) => h("details.belief", {},
    h("summary", {}, h("span", {}, it.belief), h("meter", { value: it.confidence ?? 0, "aria-label": "Confidence" }), h("small", {}, `${Math.round(it.confidence * 100)}%`)),
    it.evidence.map((seen) => h("p.muted", {}, h("strong", {}, seen.supports ? "For: " : "Against: "), seen.observation)));
  const thought = (it) => h("div.thought", {}, h("small", {}, it.observation), it.thought && h("p", {}, it.thought), h("small", {}, h("strong", {}, `${it.action} `), it.outcome));
  fill($("#state"), !goals.length && empty("No mind here yet", "Tell a Druid something, and it keeps its goals, beliefs and thoughts in this graph."),
    part("Goals", goals.slice(0, 5).map((it) => h("div.row.spread.tight", {}, h("span", {}, it.goal), badge(it.status)))),
    part("Beliefs", beliefs.map(belief)), part("Thoughts", thoughts.map(thought)));
}

async function refresh() {
  const { graphs } = await get("/api/graphs");
  const asked = (name ??= graphs[0]?.name ?? "main");
  const names = [...new Set([...graphs.map((it) => it.name), name])];
  if (listed !== (listed = names.join("\n"))) fill($("#graph"), names.map((it) => option(it)));
  $("#graph").value = name;
  const now = graphs.find((it) => it.name === name);
  if (graph.name === name && graph.revision === (now?.revision ?? 0)) return;
  const [found, mind] = now ? await Promise.all([get(route`/api/graphs/${name}?limit=500`), get(route`/api/minds/${name}`)]) : [{ ...NOTHING, name }];
  if (asked !== name) return;
  if (graph.name !== name) showTab(mind?.goals.length ? "mind" : "wizard");
  graph = found;
  const shown = graph.total > graph.nodes.length ? `the newest ${graph.nodes.length} of ` : "";
  $("#size").textContent = now ? `${shown}${graph.total} nodes, revision ${graph.revision}` : "";
  $("#undo").disabled = !now || !info.admin;
  draw();
  canvas.fit();
  drawMind(mind);
}

async function open(wanted) {
  [name, selected] = [wanted, null];
  setParameter("graph", name);
  await refresh();
}

function showTab(shown) {
  for (const tab of ["wizard", "mind"]) {
    $(`#${tab}`).hidden = tab !== shown;
    $(`#show-${tab}`).ariaPressed = tab === shown;
  }
}

// The form takes nothing more until the run has ended.
async function converse(form, node, input, onEvent, show) {
  const button = $("button", form);
  [button.disabled, form.elements.message.value] = [true, ""];
  try {
    show(await run(node, { input, env: env() }, onEvent));
  } catch (error) {
    form.elements.message.value ||= input.message;
    show({ response: h("span.fault", {}, error.message) });
  }
  button.disabled = false;
  await refresh();
}

onSubmit($("#ask"), ({ message, task_kind }) => {
  say($("#chat"), "mine", message);
  const reply = say($("#chat"), "theirs", h("em", {}, "Thinking…"));
  const onEvent = (event) => event.event === "step_started" && fill(reply, h("em", {}, `${event.path.replaceAll("/", " › ")}…`));
  converse($("#ask"), "wizard", { message, graph: name, task_kind: task_kind || null }, onEvent, (output) =>
    fill(reply, output.draft ? "That asks for a node. Describe it in the builder, or to “lcdata wizard”." : output.response));
});
onSubmit($("#tell"), ({ message, druid }) => {
  const onEvent = (event) => event.event === "thought" && fill($("#thinking"), `${event.kind}: ${clip(event.text, 200)}`);
  converse($("#tell"), druid, { message, mind: name }, onEvent, (output) => fill($("#thinking"), h("p.answer", {}, output.response)));
});
onSubmit($("#naming form"), (given) => {
  $("#naming").close();
  open(given.graph.trim());
});
$("#new").onclick = () => $("#naming").showModal();
$("#graph").onchange = () => open($("#graph").value);
$("#search").oninput = draw;
$("#undo").onclick = () => post(route`/api/graphs/${name}/undo`).then(refresh);
for (const tab of ["wizard", "mind"]) $(`#show-${tab}`).onclick = () => showTab(tab);

const druids = (await get("/api/nodes")).nodes.filter((node) => node.type === "druid");
fill($("#tell select"), druids.map((node) => option(node.name))).hidden = druids.length < 2;
$("#tell").hidden = !druids.length;
poll(refresh);
