// Draws an agent's members and edges, and edits them by pointer or keyboard.

import { arrow, box, Canvas, edgeBends, edgeLabel, trackDrag } from "../canvas.js";
import { h } from "../dom.js";
import { BOX } from "../layout.js";
import { isEnabled, kindOf } from "./normalize.js";

const ARROW_KEY_MOVES = { ArrowLeft: [-20, 0], ArrowRight: [20, 0], ArrowUp: [0, -20], ArrowDown: [0, 20] };

const isSameItem = (a, b) => a.member === b.member && a.edge === b.edge;

// A shape's title is its accessible name. It includes the words on the shape, which a user of voice control would say.
function named(shape, ...parts) {
  shape.querySelector("title").textContent = parts.filter(Boolean).join(": ");
  return shape;
}

export class AgentEditor {
  selected = {}; // {member: id} or {edge: index}
  problems = []; // validation problems, each with its `member` or `edge`
  route = { members: new Map(), edges: [] }; // where the last run went
  entry = null;
  connectingFrom = null; // the member that an edge is being drawn from

  constructor(container, onSelect) {
    this.onSelect = onSelect;
    this.canvas = new Canvas(container, "Members and edges", { onBackgroundClick: () => this.select({}) });
  }

  select(selection, connectingFrom = null) {
    [this.selected, this.connectingFrom] = [selection, connectingFrom];
    const hadFocus = this.canvas.svg.contains(document.activeElement);
    this.draw();
    if (hadFocus) this.#focusSelected(); // so that Delete removes what is selected
    this.onSelect();
  }

  get #selectedElement() {
    return this.canvas.svg.querySelector('[aria-pressed="true"]');
  }

  #focusSelected() {
    this.#selectedElement?.focus({ preventScroll: true });
  }

  revealSelected() {
    if (this.#selectedElement) this.canvas.ensureVisible(this.#selectedElement);
  }

  // Lights exactly these members (id → status) and edges ({source, target, type}).
  showRoute({ members = new Map(), edges = [] } = {}) {
    this.route = { members, edges };
    this.draw();
  }

  remove({ member, edge }) {
    if (member == null && edge == null) return;
    const { draft } = this;
    const undoGroup = Symbol();
    this.selected = {};
    // A start that is only implied would become ambiguous once a member is cut off.
    if (!draft.entry && draft.member(this.entry)) draft.edit(() => (draft.entry = this.entry), undoGroup);
    if (member != null) draft.rename(member, undefined, undoGroup);
    else draft.edit(({ edges }) => edges.splice(edge, 1), undoGroup);
    this.select({});
  }

  draw(...more) {
    const { draft } = this;
    const members = draft.config.nodes;
    const arrows = draft.config.edges
      .map((edge, index) => ({ edge, index, ends: [draft.member(edge.source), draft.member(edge.target)] }))
      .filter(({ ends }) => ends.every(Boolean));
    const bendOf = edgeBends(arrows.map(({ ends }) => ends), members);
    const hint = !members.length && h("text.hint", {}, "Add a member from the list above");
    this.canvas.draw(hint, arrows.map((it, n) => this.#arrow(it, bendOf[n])), members.map((member) => this.#box(member)), more);
  }

  #labelOf(edge) {
    const { draft } = this;
    if (!draft.isRoute(edge)) return edgeLabel(edge);
    const label = draft.routeLabel(edge) ?? edge.condition;
    return draft.isDefaultRoute(edge) ? [label, "otherwise"].filter(Boolean).join(", ") : label || draft.impliedLabel(edge);
  }

  #arrow({ edge, index, ends }, bend) {
    const selection = { edge: index };
    const taken = this.route.edges.some(({ source, target, type }) => source === edge.source && target === edge.target && type === edge.type);
    const label = this.#labelOf(edge);
    const element = arrow(...ends, { label, bend, badge: this.#badge(selection) }, {
      ...this.#itemProps(`edge ${index}`, selection),
      "data-type": edge.type,
      "data-is": taken && "completed",
      "data-off": !ends.every(isEnabled),
      onpointerdown: (press) => this.#selectByPointer(press, selection),
    });
    return named(element, `Edge from ${edge.source} to ${edge.target}`, label);
  }

  #box(member) {
    const { id } = member;
    const selection = { member: id };
    const kind = member.node != null && kindOf(member) === "executor" ? "node" : kindOf(member);
    const subtitle = [!isEnabled(member) && "switched off", kind, member.node].filter(Boolean).join(": ");
    const props = {
      ...this.#itemProps(`member ${id}`, selection),
      "data-member": id,
      "data-is": this.route.members.get(id),
      "data-off": !isEnabled(member),
      onpointerdown: (event) => this.#onPointerDown(event, member),
    };
    const port = h("g.port", { transform: `translate(0 ${BOX.height / 2})`, "data-active": this.connectingFrom === id },
      h("title", {}, "Drag to another member"), h("circle.reach", { cy: 7, r: 14 }), h("circle", { r: 7 }));
    const element = box({ ...member, title: member.name || id, subtitle, kind: member.node != null ? "node" : kind }, props,
      id === (this.draft.entry || this.entry) && h("text.tag", { x: -BOX.width / 2 + 4, y: -BOX.height / 2 - 7 }, "START"),
      h("g", { transform: `translate(${BOX.width / 2 - 4} ${-BOX.height / 2 + 4})` }, this.#badge(selection)),
      port);
    return named(element, `Member ${id}`, member.name !== id && member.name, subtitle);
  }

  #problemsOf(item) {
    const problems = this.problems.filter((problem) => isSameItem(problem, item));
    const severity = problems.some((problem) => problem.severity === "error") ? "error" : problems[0]?.severity;
    return { severity, text: problems.map(({ subject, text }) => subject + text).join("\n") };
  }

  #badge(item) {
    const { severity, text } = this.#problemsOf(item);
    return severity && h("g.alarm", {}, h("title", {}, text), h("circle", { r: 9 }), h("text", { y: 4 }, "!"));
  }

  #itemProps(key, selection) {
    const { severity, text } = this.#problemsOf(selection);
    return {
      "data-key": key,
      "data-problem": severity,
      tabindex: 0,
      role: "button",
      "aria-description": text || null,
      "aria-pressed": String(isSameItem(this.selected, selection)),
      "aria-invalid": severity === "error" && "true",
      onkeydown: (event) => this.#onKeyDown(event, selection),
    };
  }

  #selectByPointer(press, selection) {
    press.preventDefault();
    document.activeElement.blur(); // a field that was being typed in takes effect first
    this.select(selection);
    this.#focusSelected();
  }

  #onKeyDown(event, selection) {
    const member = this.draft.member(selection.member);
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Enter" || event.key === " ") {
      this.select(this.draft.member(this.connectingFrom) && member ? { edge: this.draft.connect(this.connectingFrom, member.id) } : selection);
    } else if (event.key === "Delete" || event.key === "Backspace") this.remove(selection);
    else if (event.key === "Escape") this.select({});
    else if (member && event.key === "c") this.select(selection, member.id);
    else if (member && event.key in ARROW_KEY_MOVES) {
      const [dx, dy] = ARROW_KEY_MOVES[event.key];
      this.draft.edit(() => Object.assign(member, { x: member.x + dx, y: member.y + dy }), `keys ${member.id}`);
    } else return;
    event.preventDefault();
  }

  // Draws an edge from a member's dot. A press that does not move waits for a press on the other member.
  #trackConnection(press, member) {
    press.preventDefault();
    const previewEdge = (event) => {
      const { x, y } = this.canvas.toCanvasPoint(event);
      this.draw(h("path.stretched", { d: `M${member.x} ${member.y + BOX.height / 2}L${x} ${y}` }));
    };
    trackDrag(press, previewEdge, (release, moved) => {
      const target = document.elementFromPoint(release.clientX, release.clientY)?.closest("[data-member]")?.dataset.member;
      const connects = target && target !== member.id;
      this.#selectByPointer(release, connects ? { edge: this.draft.connect(member.id, target) } : { member: member.id });
      if (!moved) this.select({ member: member.id }, member.id);
    });
  }

  #onPointerDown(press, member) {
    const { canvas, draft } = this;
    const from = this.connectingFrom;
    if (draft.member(from) && from !== member.id) return this.#selectByPointer(press, { edge: draft.connect(from, member.id) });
    if (press.target.closest(".port")) return this.#trackConnection(press, member);
    const [grabPoint, start] = [canvas.toCanvasPoint(press), { ...member }];
    this.#selectByPointer(press, { member: member.id });
    const move = (event) => {
      const { x, y } = canvas.toCanvasPoint(event);
      const snapped = (n) => Math.round(n / 4) * 4;
      draft.edit(() => Object.assign(member, { x: snapped(start.x + x - grabPoint.x), y: snapped(start.y + y - grabPoint.y) }), press);
    };
    trackDrag(press, move, () => {});
  }
}
