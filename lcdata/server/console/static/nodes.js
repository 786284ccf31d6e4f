// The Nodes page: a searchable list, and the selected node's diagram, triggers and run form.

import { get } from "./api.js";
import { $, badge, emptyState, failure, h, loading, setChildren } from "./dom.js";
import { watch } from "./live.js";
import { NodeView } from "./nodes/node-view.js";
import { onUrlChange, param, paramsLink, setParams } from "./url.js";

let catalog = null;
let view = null;

const problemsOf = (name) => catalog.problems.filter((problem) => problem.node === name);

// The nodes that never loaded come first.
function allNodes() {
  const loaded = new Set(catalog.nodes.map((node) => node.name));
  const broken = [...new Set(catalog.problems.map((problem) => problem.node))].filter((name) => !loaded.has(name));
  return [...broken.map((name) => ({ name, type: "broken", description: problemsOf(name)[0].message })), ...catalog.nodes];
}

function listEntry({ name, type, description }) {
  const isBroken = problemsOf(name).some((problem) => problem.severity === "error");
  const title = h("span.row.spread.tight", {}, h("strong", {}, name), badge(isBroken ? "broken" : type));
  const link = paramsLink({ node: name, run: name === param("node") ? param("run") : null }, title, h("small", {}, description));
  link.dataset.key = name;
  return link;
}

function drawList() {
  const words = (param("search") ?? "").toLowerCase().split(/\s+/);
  const matches = (node) => words.every((word) => `${node.name} ${node.type} ${node.description}`.toLowerCase().includes(word));
  const found = allNodes().filter(matches);
  setChildren($("#list"), found.length ? found.map(listEntry) : param("search") && h("p.muted", {}, "No node matches."));
}

function showFirstNode() {
  const first = catalog.nodes.find((node) => node.name === "voice_assistant") ?? catalog.nodes[0] ?? allNodes()[0];
  if (first) return setParams({ node: first.name }, { replace: true });
  setChildren($("#node"), emptyState("No nodes yet", "Run “lcdata init” in the project’s folder, or draw an agent in the builder."));
}

function showUrl() {
  $("#search").value = param("search") ?? "";
  if (catalog === null) return;
  drawList();
  const name = param("node");
  if (!name) return showFirstNode();
  if (view?.name !== name) {
    view?.stop();
    view = new NodeView($("#node"), name);
    view.refresh(problemsOf(name));
    $("#list [aria-current]")?.scrollIntoView({ block: "nearest" });
  }
  view.showRun(param("run"));
}

async function refresh() {
  try {
    catalog = await get("/api/nodes");
  } catch (error) {
    if (catalog === null) setChildren($("#node"), failure(error, refresh));
    throw error;
  }
  const open = view;
  showUrl();
  await open?.refresh(problemsOf(open.name));
}

$("#search").oninput = () => setParams({ search: $("#search").value }, { replace: true });
onUrlChange(showUrl);
setChildren($("#node"), loading("Loading the nodes…"));
watch("runs", async () => view?.hasTriggers && view.refresh(problemsOf(view.name))); // a firing is a run
await watch("nodes", refresh);
