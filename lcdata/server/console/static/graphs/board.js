// Draws a graph's newest nodes, or the neighbourhood of the selected one.

import { arrow } from "../canvas.js";
import { $, h, truncate } from "../dom.js";
import { param } from "../url.js";
import { LabelledCanvas, RADIUS } from "./labelled-canvas.js";
import { drawLegend } from "./legend.js";
import { selectNode } from "./place.js";

const MAX_TAB_STOPS = 40; // with more dots, the keyboard goes through the list of nodes instead
const MAX_LABELLED_EDGES = 40; // with more edges, only those of the selected node are labelled
const MINOR_TYPES = ["thought", "action"]; // in a large mind, these are labelled only from close by
const MINOR_SCALE = 0.5;
const LABEL_LENGTH = 26;
const ROW_HEIGHT = 56;
const COLUMN_OFFSET = 190;

const canvas = new LabelledCanvas($("#board"), "Nodes and edges", { onBackgroundClick: () => drawn.isWhole && param("node") && selectNode(null) });
let drawn = {};
let wholeView = null; // the user's view of the whole graph, while a neighbourhood is shown

function circleBoundary(centre, towards) {
  const fraction = (RADIUS + 5) / (Math.hypot(towards.x - centre.x, towards.y - centre.y) || 1);
  return { x: centre.x + (towards.x - centre.x) * fraction, y: centre.y + (towards.y - centre.y) * fraction };
}

// Puts the node between two columns of its neighbours, whose stored positions may be far away.
function arrangeAround({ nodes: [centre, ...others], edges }) {
  const rows = Math.ceil(others.length / 2);
  const place = (node, index) => ({ ...node, x: index < rows ? -COLUMN_OFFSET : COLUMN_OFFSET, y: ((index % rows) - (rows - 1) / 2) * ROW_HEIGHT });
  return { nodes: [{ ...centre, x: 0, y: 0 }, ...others.map(place)], edges };
}

// Returns each edge with its two nodes, a bend that parts it from parallel edges, and its middle.
function routeEdges({ nodes, edges }) {
  const byName = new Map(nodes.map((node) => [node.name, node]));
  const parallels = new Map();
  return edges.map((edge) => {
    const [from, to] = [byName.get(edge.source), byName.get(edge.target)];
    const pair = JSON.stringify([edge.source, edge.target].sort());
    const earlier = parallels.get(pair) ?? 0;
    parallels.set(pair, earlier + 1);
    const [bend, dx, dy] = [earlier * 50, to.x - from.x, to.y - from.y];
    const sideways = bend / 2 / (Math.hypot(dx, dy) || 1);
    const middle = from === to ? { x: from.x + 60, y: from.y } : { x: from.x + dx / 2 - dy * sideways, y: from.y + dy / 2 + dx * sideways };
    return { ...edge, from, to, bend, middle };
  });
}

// Returns the labels, the most important first: the selection, a mind's beliefs, and then the best connected nodes.
function chooseLabels(nodes, edges, selected, isFaded) {
  const degrees = new Map();
  for (const end of edges.flatMap((edge) => [edge.from, edge.to])) degrees.set(end, (degrees.get(end) ?? 0) + 1);
  const rank = (node) => (node === selected ? Infinity : (node.type === "belief" ? edges.length : 0) + (degrees.get(node) ?? 0));
  const ranked = nodes.toSorted((a, b) => rank(b) - rank(a) || b.id - a.id);
  const isMinor = (node) => MINOR_TYPES.includes(node.type) && edges.length > MAX_LABELLED_EDGES && (!selected || isFaded(node));
  const ofNode = (node) => ({
    x: node.x, y: node.y, text: truncate(node.caption, LABEL_LENGTH), minScale: isMinor(node) ? MINOR_SCALE : 0,
    props: { "data-key": `label ${node.name}`, "data-faded": isFaded(node), onclick: () => selectNode(node.name) },
  });
  const ofEdge = (edge) => ({ ...edge.middle, text: truncate(edge.label, LABEL_LENGTH), isEdge: true, props: { class: "of-edge" } });
  const isLabelled = (edge) => edge.label && (selected ? touches(edge, selected) : edges.length <= MAX_LABELLED_EDGES);
  return [...ranked.filter((node) => !isFaded(node)).map(ofNode), ...edges.filter(isLabelled).map(ofEdge), ...ranked.filter(isFaded).map(ofNode)];
}

const touches = (edge, node) => edge.from === node || edge.to === node;

function draw(part, selectedName, hint) {
  const [{ nodes }, edges, hueOf] = [part, routeEdges(part), drawLegend(part.nodes)];
  const selected = nodes.find((node) => node.name === selectedName);
  const near = new Set([selected, ...edges.filter((edge) => touches(edge, selected)).flatMap((edge) => [edge.from, edge.to])]);
  const isFaded = (node) => Boolean(selected) && !near.has(node);
  const line = (edge) => arrow(edge.from, edge.to, { boundary: circleBoundary, bend: edge.bend }, {
    "data-direction": edge.direction, "data-faded": Boolean(selected) && !touches(edge, selected),
  });
  const dot = (node) => h("g.dot", {
    transform: `translate(${node.x} ${node.y})`, tabindex: nodes.length <= MAX_TAB_STOPS ? 0 : -1, role: "button",
    "aria-label": node.caption, "aria-pressed": String(node === selected), "data-key": node.name, "data-hue": hueOf(node), "data-faded": isFaded(node),
    onclick: () => selectNode(node.name), onkeydown: (event) => ["Enter", " "].includes(event.key) && selectNode(node.name),
  }, h("title", {}, node.caption), h("circle", { r: RADIUS }));
  canvas.draw(!nodes.length && h("text.hint", {}, hint), edges.map(line), nodes.map(dot));
  canvas.setLabels(chooseLabels(nodes, edges, selected, isFaded), nodes);
}

// A view that the user chose is kept until something else is shown, and that of the whole graph is kept for their return.
function adjustView(before) {
  const isSameGraph = before.graph === drawn.graph;
  if (!isSameGraph) wholeView = null;
  else if (before.isWhole) wholeView = canvas.isFitted ? null : canvas.view;
  if (drawn.isWhole && wholeView) canvas.setView(wholeView);
  else if (canvas.isFitted || !isSameGraph || before.centre !== drawn.centre) canvas.fit();
  const dot = $('.dot[aria-pressed="true"]', canvas.svg);
  if (dot && before.selected !== drawn.selected) canvas.ensureVisible(dot);
}

// `page` is a page of the selected node's edges, or null. It is drawn alone on request, or if that node is not among the newest.
export function drawBoard(graph, page) {
  const selected = page?.nodes[0]?.name;
  const isWhole = !selected || (param("view") !== "near" && graph.nodes.some((node) => node.name === selected));
  const before = drawn;
  drawn = { graph: graph.name, selected, isWhole, centre: isWhole ? null : selected };
  draw(isWhole ? graph : arrangeAround(page), selected, graph.isUnread ? "" : "This graph is empty");
  const isPartial = graph.total > graph.nodes.length;
  if (isWhole) $("#drawn").textContent = isPartial ? `The newest ${graph.nodes.length} nodes are drawn. Search finds them all.` : "";
  else $("#drawn").textContent = `One node, with ${page.count} of its ${page.total} edges.`;
  adjustView(before);
}
