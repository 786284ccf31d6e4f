// The Graphs page: a knowledge graph, beside a chat with the Wizard or a Druid's mind.

import { get, post, route, runNode } from "./api.js";
import { arrow, Canvas } from "./canvas.js";
import { $, appendMessage, badge, emptyState, getQueryParam, h, onSubmit, option, setChildren, setQueryParam, truncate } from "./dom.js";
import { env, info, poll } from "./shell.js";

const RADIUS = 11;
const EMPTY_GRAPH = { nodes: [], edges: [], total: 0, revision: 0 };
const canvas = new Canvas($("#board"), "Nodes and edges", { onBackgroundClick: () => select(null) });
let [graph, selected, listedNames] = [EMPTY_GRAPH, null, ""];
let name = getQueryParam("graph");

function circleBoundary(centre, towards) {
  const fraction = (RADIUS + 3) / (Math.hypot(towards.x - centre.x, towards.y - centre.y) || 1);
  return { x: centre.x + (towards.x - centre.x) * fraction, y: centre.y + (towards.y - centre.y) * fraction };
}

function draw() {
  const byName = new Map(graph.nodes.map((node) => [node.name, node]));
  const wanted = $("#search").value.trim().toLowerCase();
  const touches = (edge) => edge.source === selected || edge.target === selected;
  const neighbours = new Set([selected, ...graph.edges.filter(touches).flatMap((edge) => [edge.source, edge.target])]);
  const faded = (node) => (wanted ? !`${node.name} ${node.description}`.toLowerCase().includes(wanted) : selected != null && !neighbours.has(node.name));
  const pairs = new Map();
  const line = (edge) => {
    const pair = JSON.stringify([edge.source, edge.target].sort());
    const parallelCount = pairs.set(pair, (pairs.get(pair) ?? -1) + 1).get(pair);
    const props = { "data-direction": edge.direction, "data-faded": Boolean(wanted) || (selected != null && !touches(edge)) };
    return arrow(byName.get(edge.source), byName.get(edge.target), { label: edge.label, boundary: circleBoundary, bend: parallelCount * 50 }, props);
  };
  // A mind's observations and thoughts have generated names, so they are labelled with their descriptions.
  const caption = (node) => (["observation", "thought", "action"].includes(node.type) && node.description) || node.name;
  const dot = (node) => h("g.dot", {
    transform: `translate(${node.x} ${node.y})`, tabindex: 0, role: "button", "aria-label": node.name, "aria-pressed": String(node.name === selected),
    "data-key": node.name, "data-kind": node.type, "data-faded": faded(node),
    onclick: () => select(node.name), onkeydown: (event) => event.key === "Enter" && select(node.name),
  }, h("circle", { r: RADIUS }), h("text", { y: RADIUS + 17 }, truncate(caption(node), 24)));
  canvas.draw(!graph.nodes.length && h("text.hint", {}, "This graph is empty"), graph.edges.map(line), graph.nodes.map(dot));

  const node = byName.get(selected);
  $("#about").hidden = !node;
  if (!node) return;
  setChildren($("#about"),
    h("div.row", {}, h("h2", {}, node.name), node.type && badge(node.type), node.confidence != null && h("small", {}, `${Math.round(node.confidence * 100)}% sure`)),
    node.description && h("p", {}, node.description),
    graph.edges.filter(touches).slice(0, 20).map((edge) => h("small", {}, [edge.source, edge.target].map((end) => truncate(caption(byName.get(end)), 40)).join(` —${edge.label}→ `))),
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
  setChildren($("#state"), !goals.length && emptyState("No mind here yet", "Tell a Druid something, and it keeps its goals, beliefs and thoughts in this graph."),
    part("Goals", goals.slice(0, 5).map((it) => h("div.row.spread.tight", {}, h("span", {}, it.goal), badge(it.status)))),
    part("Beliefs", beliefs.map(belief)), part("Thoughts", thoughts.map(thought)));
}

async function refresh() {
  const { graphs } = await get("/api/graphs");
  const requested = (name ??= graphs[0]?.name ?? "main");
  const names = [...new Set([...graphs.map((it) => it.name), name])];
  if (listedNames !== (listedNames = names.join("\n"))) setChildren($("#graph"), names.map((it) => option(it)));
  $("#graph").value = name;
  const summary = graphs.find((it) => it.name === name);
  if (graph.name === name && graph.revision === (summary?.revision ?? 0)) return;
  const [found, mind] = summary ? await Promise.all([get(route`/api/graphs/${name}?limit=500`), get(route`/api/minds/${name}`)]) : [{ ...EMPTY_GRAPH, name }];
  if (requested !== name) return;
  if (graph.name !== name) showTab(mind?.goals.length ? "mind" : "wizard");
  graph = found;
  const shown = graph.total > graph.nodes.length ? `the newest ${graph.nodes.length} of ` : "";
  $("#size").textContent = summary ? `${shown}${graph.total} nodes, revision ${graph.revision}` : "";
  $("#undo").disabled = !summary || !info.admin;
  draw();
  canvas.fit();
  drawMind(mind);
}

async function open(wanted) {
  [name, selected] = [wanted, null];
  setQueryParam("graph", name);
  await refresh();
}

function showTab(shown) {
  for (const tab of ["wizard", "mind"]) {
    $(`#${tab}`).hidden = tab !== shown;
    $(`#show-${tab}`).ariaPressed = tab === shown;
  }
}

// Runs `node` and shows its reply. The form's button is disabled until the run has ended.
async function sendMessage(form, node, input, onEvent, show) {
  const button = $("button", form);
  [button.disabled, form.elements.message.value] = [true, ""];
  try {
    show(await runNode(node, { input, env: env() }, onEvent));
  } catch (error) {
    form.elements.message.value ||= input.message;
    show({ response: h("span.fault", {}, error.message) });
  }
  button.disabled = false;
  await refresh();
}

onSubmit($("#ask"), ({ message, task_kind }) => {
  appendMessage($("#chat"), "mine", message);
  const reply = appendMessage($("#chat"), "theirs", h("em", {}, "Thinking…"));
  const onEvent = (event) => event.event === "step_started" && setChildren(reply, h("em", {}, `${event.path.replaceAll("/", " › ")}…`));
  sendMessage($("#ask"), "wizard", { message, graph: name, task_kind: task_kind || null }, onEvent, (output) =>
    setChildren(reply, output.draft ? "That asks for a node. Describe it in the builder, or to “lcdata wizard”." : output.response));
});
onSubmit($("#tell"), ({ message, druid }) => {
  const onEvent = (event) => event.event === "thought" && setChildren($("#thinking"), `${event.kind}: ${truncate(event.text, 200)}`);
  sendMessage($("#tell"), druid, { message, mind: name }, onEvent, (output) => setChildren($("#thinking"), h("p.answer", {}, output.response)));
});
onSubmit($("#new-graph-dialog form"), (given) => {
  $("#new-graph-dialog").close();
  open(given.graph.trim());
});
$("#new").onclick = () => $("#new-graph-dialog").showModal();
$("#graph").onchange = () => open($("#graph").value);
$("#search").oninput = draw;
$("#undo").onclick = () => post(route`/api/graphs/${name}/undo`).then(refresh);
for (const tab of ["wizard", "mind"]) $(`#show-${tab}`).onclick = () => showTab(tab);

const druids = (await get("/api/nodes")).nodes.filter((node) => node.type === "druid");
setChildren($("#tell select"), druids.map((node) => option(node.name))).hidden = druids.length < 2;
$("#tell").hidden = !druids.length;
poll(refresh);
