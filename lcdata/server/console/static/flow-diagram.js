// The diagram of a pipeline's steps, or of an agent's members.

import { arrow, bends, box, Canvas, edgeLabel } from "./canvas.js";
import { h } from "./dom.js";
import { flowOf, layout } from "./layout.js";

function ofAgent({ entry, members, edges }) {
  const boxes = members.map((m) => ({ id: m.id, title: m.name, subtitle: m.node || m.type, kind: m.node ? "node" : m.type, node: m.node }));
  boxes.sort((a, b) => (b.id === entry) - (a.id === entry));
  const alike = Map.groupBy(edges, (edge) => JSON.stringify([edge.source, edge.target, edge.type])).values();
  const joined = (group) => ({ ...group[0], label: edgeLabel({ ...group[0], condition: group.map((edge) => edge.condition).join(", ") }) });
  return { boxes, edges: [...alike].map(joined) };
}

function ofSteps(node) {
  const boxes = [];
  const edges = [];
  // `ends` are the boxes that the next arrows start from, each with its arrow's label.
  function add(title, subtitle, kind, ends, node) {
    const id = boxes.push({ id: boxes.length, title, subtitle, kind, node }) - 1;
    edges.push(...ends.map(([source, label, type]) => ({ source, target: id, label, type })));
    return id;
  }
  const sequence = (steps, ends) => steps.reduce((before, next) => step(next, before), ends);
  function step(it, ends) {
    const guard = "if" in it ? ", if…" : "";
    if (it.kind === "steps") return sequence(it.steps, ends);
    const about = { node: it.node, loop: `loop, up to ${it.max_iterations}`, map: `map, ${it.concurrency} at a time` }[it.kind] ?? it.kind;
    const head = add(it.id, about + guard, it.kind === "node" ? "node" : "router", ends, it.node);
    ends = [[head]];
    if (it.kind === "switch") ends = Object.entries(it.cases).flatMap(([label, chosen]) => step(chosen, [[head, label]]));
    else if (it.kind === "parallel" || it.kind === "race") ends = it.steps.flatMap((branch) => step(branch, [[head]]));
    else if (it.kind !== "node") ends = sequence(it.steps, [[head, it.kind === "map" ? `each ${it.as}` : ""]]);
    if (it.kind === "loop") edges.push(...ends.map(([source]) => ({ source, target: head, label: "again", type: "Reports To" })));
    return it.on_error ? [...ends, ...step(it.on_error, [[head, "fails", "Fallback To"]])] : ends;
  }
  if (node.steps.length) sequence(node.steps, []);
  else if (node.calls.length) {
    const head = add(node.name, node.type, "executor", []);
    for (const callee of node.calls) add(callee.node, callee.type, "node", [[head, "may call", "Depends"]], callee.node);
  }
  return { boxes, edges };
}

// Null for a node with nothing to draw. A box that calls a node leads to it.
export function flowDiagram(node, onOpen) {
  const { boxes, edges } = node.graph ? ofAgent(node.graph) : ofSteps(node);
  if (!boxes.length) return null;
  const places = layout(boxes.map((it) => it.id), edges.map(flowOf), node.graph ? undefined : { x: 20, y: 46 });
  const container = h("div.canvas.card");
  const span = (axis) => Math.max(...[...places.values()].map((at) => at[axis])) - Math.min(...[...places.values()].map((at) => at[axis]));
  Object.assign(container.style, { aspectRatio: (span("x") + 220) / (span("y") + 130), maxHeight: `${Math.min(640, span("y") + 130)}px` });
  const links = edges.map((edge) => [places.get(edge.source), places.get(edge.target)]);
  const bent = bends(links, [...places.values()]);
  const link = (name) => ({ "data-key": name, tabindex: 0, role: "link", onclick: () => onOpen(name), onkeydown: (event) => event.key === "Enter" && onOpen(name) });
  new Canvas(container, `The flow of ${node.name}`, { wheel: false }).draw(
    edges.map((edge, n) => arrow(...links[n], { label: edge.label ?? "", bend: bent[n] }, { "data-type": edge.type })),
    boxes.map((it) => box({ ...it, ...places.get(it.id) }, it.node ? link(it.node) : {})));
  return container;
}
