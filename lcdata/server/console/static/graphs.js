// The Graphs page: a knowledge graph and its nodes, beside a chat with the Wizard or a Druid's mind.

import { get, route } from "./api.js";
import { $, failure, loading, setChildren } from "./dom.js";
import { showNode } from "./graphs/about.js";
import { drawBoard } from "./graphs/board.js";
import { connectDruid, listDruids, offerMind } from "./graphs/druid.js";
import { isMind, showMind } from "./graphs/mind.js";
import { showNodeList } from "./graphs/node-list.js";
import { rememberPlace, restorePlace } from "./graphs/place.js";
import { connectHistory, drawToolbar } from "./graphs/toolbar.js";
import { connectWizard } from "./graphs/wizard.js";
import { watch } from "./live.js";
import { onUrlChange, param, setParams } from "./url.js";

const NODES_DRAWN = 500;
const TABS = ["wizard", "mind"];
const NO_GRAPH = { nodes: [], edges: [], total: 0, total_edges: 0, revision: 0 };

let graph = NO_GRAPH; // the one on screen, with its `mind`. Its `version` changes whenever the graph does
let latestRefresh = null;

async function readGraph(name, summary) {
  const version = JSON.stringify(summary ?? name);
  if (version === graph.version) return graph;
  if (!summary) {
    await get(route`/api/graphs?name=${name}`); // refuses a name that no graph can have
    return { ...NO_GRAPH, name, version };
  }
  const [found, mind] = await Promise.all([get(route`/api/graphs/${name}?limit=${NODES_DRAWN}`), get(route`/api/minds/${name}`)]);
  return { ...found, mind, version, exists: true };
}

async function refresh() {
  const request = (latestRefresh = {});
  let [name, graphs] = [param("graph"), []];
  try {
    ({ graphs } = await get("/api/graphs"));
    name ||= graphs[0]?.name ?? "main";
    const found = await readGraph(name, graphs.find((it) => it.name === name));
    if (request !== latestRefresh) return;
    graph = found;
    setChildren($("#trouble"));
  } catch (error) {
    if (request !== latestRefresh) return;
    setChildren($("#trouble"), failure(error, refresh));
    if (graph.name !== name) graph = { ...NO_GRAPH, name, isUnread: true };
    if (error.status === 401 || error.status === 429 || error.status >= 500) throw error; // to sign in, or to be tried again
  } finally {
    request.isDone = true;
    if (request === latestRefresh) {
      drawToolbar(graph, graphs);
      show();
    }
  }
}

function show() {
  const tab = TABS.find((it) => it === param("tab")) ?? (isMind(graph.mind) ? "mind" : "wizard");
  if (!graph.isUnread) {
    if (param("graph") !== graph.name || param("tab") !== tab) return setParams({ graph: graph.name, tab }, { replace: true });
    rememberPlace();
  }
  for (const it of TABS) {
    $(`#${it}`).hidden = it !== tab;
    $(`#show-${it}`).ariaPressed = it === tab;
  }
  $("#ask .primary").disabled = Boolean(graph.isUnread);
  showNodeList(graph);
  showNode(graph, (neighbourhood) => drawBoard(graph, neighbourhood));
  showMind(graph);
  offerMind(graph);
}

for (const tab of TABS) $(`#show-${tab}`).onclick = () => setParams({ tab });
setChildren($("#found"), loading("Loading the graph…"));
restorePlace();
connectHistory(refresh);
connectWizard(refresh);
connectDruid(refresh);
onUrlChange(() => (param("graph") === graph.name && latestRefresh.isDone ? show() : refresh()));
await Promise.all([watch("graphs", refresh), watch("nodes", listDruids)]);
