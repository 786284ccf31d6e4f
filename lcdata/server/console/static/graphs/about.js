// The selected node: what it is, its chains, and its edges a page at a time. It takes the place of the list of nodes.

import { get, route } from "../api.js";
import { $, badge, focusByKey, h, setChildren, truncate } from "../dom.js";
import { param, paramsLink, setParams } from "../url.js";
import { Ladder } from "./ladder.js";
import { PAGE_SIZE, PagedList } from "./paged-list.js";
import { openGraph, selectNode } from "./place.js";

const ARROWS = { forward: ["—", "→"], both: ["←", "→"], none: ["—", "—"] };

const [panel, heading, facts] = [$("#about"), h("h2", { tabindex: -1 }), h("div.stack")];
const ladder = new Ladder(chooseStep);
const edges = new PagedList("edges", drawPage);
let shown = {}; // the graph, the node's name, the page of its edges once that is read, and who is told of it

// Resolves to null if the graph has no such node.
async function readEdges(graph, name, offset, limit = PAGE_SIZE) {
  if (!graph.exists) return null;
  try {
    return await get(route`/api/graphs/${graph.name}/edges?node=${name}&limit=${limit}&offset=${offset}`);
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}

async function chooseStep(name) {
  const isNode = (await readEdges(shown.graph, name, 0, 0)) !== null;
  if (isNode) selectNode(name);
  return isNode;
}

function edgeRow(edge, nodes) {
  const end = (name) => {
    const caption = truncate(nodes.find((node) => node.name === name).caption, 60);
    return name === nodes[0].name ? caption : paramsLink({ node: name }, caption);
  };
  const [tail, head] = ARROWS[edge.direction];
  return h("li", {}, end(edge.source), ` ${tail}${edge.label}${head} `, end(edge.target));
}

function drawFacts() {
  const node = shown.page.nodes[0];
  if (!node) return setChildren(facts, h("p.muted", {}, "The graph has no such node now."));
  const isNear = param("view") === "near";
  const isAmongNewest = shown.graph.nodes.some((it) => it.name === node.name); // any other is always drawn with its neighbours
  const toggleView = () => setParams({ view: isNear ? null : "near" });
  heading.textContent = truncate(node.caption, 80);
  setChildren(facts,
    (node.type || node.confidence != null) && h("div.row", {},
      node.type && badge(node.type),
      node.confidence != null && h("small", {}, `${Math.round(node.confidence * 100)}% sure`)),
    node.description && h("p", {}, node.description),
    node.definition && h("button", { "data-key": "definition", onclick: () => openGraph(node.definition) }, `Open its definition, ${node.definition}`),
    isAmongNewest && h("button", { "data-key": "near", "aria-pressed": String(isNear), onclick: toggleView }, "Show only its neighbours"));
}

function drawPage(page) {
  if (!shown.name) return null; // the node was closed meanwhile
  shown.page = page;
  drawFacts();
  shown.onPage(page);
  return h("ul.edges", {}, page.edges.map((edge) => edgeRow(edge, page.nodes)));
}

// Calls `onPage` with each page of the selected node's edges, or with null if no node is selected.
export function showNode(graph, onPage) {
  const [name, before] = [param("node"), shown];
  const isSame = name === before.name && graph.name === before.graph?.name;
  const hadFocus = panel.contains(document.activeElement) || $("#found").contains(document.activeElement);
  shown = { graph, name, onPage, page: isSame ? before.page : null, visit: isSame ? before.visit : {} };
  panel.hidden = !name;
  $("#found").hidden = Boolean(name || graph.isUnread);
  if (!name) {
    if (hadFocus && before.name) {
      $("#search").focus({ preventScroll: true }); // in case the list does not have that node
      focusByKey($("#found"), JSON.stringify({ node: before.name }));
    }
    return onPage(null);
  }
  if (!isSame) {
    heading.textContent = name;
    setChildren(facts);
    if (hadFocus) heading.focus({ preventScroll: true });
  }
  ladder.element.hidden = !graph.exists;
  if (graph.exists) ladder.show(graph, name);
  edges.show(shown.visit, graph.version, async (offset) => (await readEdges(graph, name, offset)) ?? { nodes: [], edges: [], total: 0 });
  if (shown.page) drawFacts();
  if (shown.page || graph.name !== before.graph?.name) onPage(shown.page);
}

const close = h("button.quiet", { "aria-label": "Back to the list of nodes", onclick: () => selectNode(null) }, "✕");
setChildren(panel, h("div.row.tight.spread", {}, heading, close), facts, ladder.element, edges.element);
