// The diagram of a pipeline's steps, or of an agent's members.

import { arrow, box, Canvas, edgeBends, edgeLabel } from "./canvas.js";
import { h } from "./dom.js";
import { layout, layoutDirection } from "./layout.js";

function agentGraph({ entry, members, edges }) {
  const boxes = members.map((m) => ({ id: m.id, title: m.name, subtitle: m.node || m.type, kind: m.node ? "node" : m.type, node: m.node }));
  boxes.sort((a, b) => (b.id === entry) - (a.id === entry));
  const parallelEdges = Map.groupBy(edges, (edge) => JSON.stringify([edge.source, edge.target, edge.type])).values();
  const merge = (group) => ({ ...group[0], label: edgeLabel({ ...group[0], condition: group.map((edge) => edge.condition).join(", ") }) });
  return { boxes, edges: [...parallelEdges].map(merge) };
}

function pipelineGraph(node) {
  const boxes = [];
  const edges = [];
  // `tails` lists the arrows into the new box, each as [source id, label, edge type].
  function add(title, subtitle, kind, tails, node) {
    const id = boxes.push({ id: boxes.length, title, subtitle, kind, node }) - 1;
    edges.push(...tails.map(([source, label, type]) => ({ source, target: id, label, type })));
    return id;
  }
  const sequence = (steps, tails) => steps.reduce((before, next) => step(next, before), tails);
  function step(it, tails) {
    const guard = "if" in it ? ", if…" : "";
    if (it.kind === "steps" && !it.on_error && !it.on_cancel) return sequence(it.steps, tails);
    const about = { node: it.node, loop: `loop, up to ${it.max_iterations}`, map: `map, ${it.concurrency} at a time`, sleep: `sleep ${it.sleep}` }[it.kind] ?? it.kind;
    const head = add(it.id, about + guard, it.kind === "node" ? "node" : "router", tails, it.node);
    tails = [[head]];
    if (it.kind === "switch") tails = Object.entries(it.cases).flatMap(([label, chosen]) => step(chosen, [[head, label]]));
    else if (it.kind === "parallel" || it.kind === "race") tails = it.steps.flatMap((branch) => step(branch, [[head]]));
    else if (it.kind !== "node" && it.steps) tails = sequence(it.steps, [[head, it.kind === "map" ? `each ${it.as}` : ""]]);
    if (it.kind === "loop") edges.push(...tails.map(([source]) => ({ source, target: head, label: "again", type: "Reports To" })));
    if (it.on_cancel) step(it.on_cancel, [[head, "cancelled", "Fallback To"]]);
    return it.on_error ? [...tails, ...step(it.on_error, [[head, "fails", "Fallback To"]])] : tails;
  }
  if (node.steps.length) sequence(node.steps, []);
  else if (node.calls.length) {
    const head = add(node.name, node.type, "executor", []);
    for (const callee of node.calls) add(callee.node, callee.type, "node", [[head, "may call", "Depends"]], callee.node);
  }
  return { boxes, edges };
}

// Returns the diagram, or null if there is nothing to draw. Clicking a box calls `onOpen` with the node that it calls.
export function flowDiagram(node, onOpen) {
  const { boxes, edges } = node.graph ? agentGraph(node.graph) : pipelineGraph(node);
  if (!boxes.length) return null;
  const positions = layout(boxes.map((it) => it.id), edges.map(layoutDirection), node.graph ? undefined : { x: 20, y: 46 });
  const container = h("div.canvas.card");
  const extent = (axis) => Math.max(...[...positions.values()].map((at) => at[axis])) - Math.min(...[...positions.values()].map((at) => at[axis]));
  Object.assign(container.style, { aspectRatio: (extent("x") + 220) / (extent("y") + 130), maxHeight: `${Math.min(640, extent("y") + 130)}px` });
  const links = edges.map((edge) => [positions.get(edge.source), positions.get(edge.target)]);
  const bendOf = edgeBends(links, [...positions.values()]);
  const link = (name) => ({ "data-key": name, tabindex: 0, role: "link", onclick: () => onOpen(name), onkeydown: (event) => event.key === "Enter" && onOpen(name) });
  new Canvas(container, `The flow of ${node.name}`, { wheel: false }).draw(
    edges.map((edge, n) => arrow(...links[n], { label: edge.label ?? "", bend: bendOf[n] }, { "data-type": edge.type })),
    boxes.map((it) => box({ ...it, ...positions.get(it.id) }, it.node ? link(it.node) : {})));
  return container;
}
