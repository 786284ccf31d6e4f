// Draws an agent's members and edges, and edits them by pointer or keyboard.

import { arrow, box, Canvas, edgeBends, edgeLabel, trackDrag } from "./canvas.js";
import { focusByKey, h, notify } from "./dom.js";
import { kindOf } from "./draft.js";
import { BOX } from "./layout.js";

const ARROW_KEY_MOVES = { ArrowLeft: [-20, 0], ArrowRight: [20, 0], ArrowUp: [0, -20], ArrowDown: [0, 20] };

export class AgentEditor {
  selected = {}; // {member: id} or {edge: index}
  problems = []; // validation problems, each with its `member` or `edge`
  testStatuses = new Map(); // member → the status of its last activation in a test run
  entry = null;
  #connectingFrom = null; // the member that an edge is being drawn from

  constructor(container, onSelect) {
    this.onSelect = onSelect;
    this.canvas = new Canvas(container, "Members and edges", { onBackgroundClick: () => this.select({}) });
  }

  select(selection) {
    [this.selected, this.#connectingFrom] = [selection, null];
    this.draw();
    this.onSelect();
  }

  remove({ member, edge }) {
    this.selected = {};
    if (member != null) this.draft.rename(member, undefined);
    else if (edge != null) this.draft.edit(({ edges }) => edges.splice(edge, 1));
    this.select({});
  }

  draw(...more) {
    const { draft } = this;
    const members = draft.config.nodes;
    const arrows = draft.arrows.map((edge, index) => ({ edge, index, ends: [draft.member(edge.source), draft.member(edge.target)] })).filter(({ ends }) => ends.every(Boolean));
    const bendOf = edgeBends(arrows.map(({ ends }) => ends), members);
    const hint = !members.length && h("text.hint", {}, "Add a member to begin");
    this.canvas.draw(hint, arrows.map((it, n) => this.#arrow(it, bendOf[n])), members.map((member) => this.#box(member)), more);
  }

  #arrow({ edge, index, ends }, bend) {
    const selection = index < this.draft.config.edges.length ? { edge: index } : { member: edge.source };
    const taken = this.testStatuses.has(edge.target) && (edge.type === "Fallback To" ? ["failed", "cancelled"] : ["running", "completed"]).includes(this.testStatuses.get(edge.source));
    return arrow(...ends, { label: edgeLabel(edge), bend }, {
      ...this.#itemProps(`edge ${index}`, selection, `Edge from ${edge.source} to ${edge.target}`, { edge: index }),
      "data-type": edge.type,
      "data-is": taken && "completed",
      onpointerdown: () => this.select(selection),
    });
  }

  #box(member) {
    const { id } = member;
    const first = id === (this.draft.entry ?? this.entry);
    const subtitle = member.node ? `${kindOf(member) === "executor" ? "node" : kindOf(member)}: ${member.node}` : kindOf(member);
    const props = this.#itemProps(`member ${id}`, { member: id }, `Member ${id}`);
    return box({ ...member, title: member.name || id, subtitle, kind: member.node != null ? "node" : kindOf(member) },
      { ...props, "data-member": id, "data-is": this.testStatuses.get(id), onpointerdown: (event) => this.#onPointerDown(event, member) },
      first && h("text.tag", { x: -BOX.width / 2 + 4, y: -BOX.height / 2 - 7 }, "START"),
      props["aria-invalid"] && h("g.alarm", { transform: `translate(${BOX.width / 2 - 4} ${-BOX.height / 2 + 4})` }, h("circle", { r: 9 }), h("text", { y: 4 }, "!")),
      h("circle.port", { cy: BOX.height / 2, r: 7 }, h("title", {}, "Drag to another member")));
  }

  #itemProps(key, selection, label, own = selection) {
    const is = (other) => other.member === own.member && other.edge === own.edge;
    return {
      "data-key": key,
      tabindex: 0,
      role: "button",
      "aria-label": label,
      "aria-pressed": String(is(this.selected)),
      "aria-invalid": this.problems.some((problem) => problem.severity === "error" && is(problem)) && "true",
      onkeydown: (event) => this.#onKeyDown(event, selection),
    };
  }

  #onKeyDown(event, selection) {
    const member = this.draft.member(selection.member);
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Enter" || event.key === " ") {
      this.select(this.#connectingFrom && member ? { edge: this.draft.connect(this.#connectingFrom, member.id) } : selection);
    } else if (event.key === "Delete" || event.key === "Backspace") this.remove(selection);
    else if (event.key === "Escape") this.select({});
    else if (member && event.key === "c") {
      this.#connectingFrom = member.id;
      notify(`Go to a member and press Enter, to connect ${member.id} to it.`);
    } else if (member && event.key in ARROW_KEY_MOVES) {
      const [dx, dy] = ARROW_KEY_MOVES[event.key];
      this.draft.edit(() => Object.assign(member, { x: member.x + dx, y: member.y + dy }), `keys ${member.id}`);
    } else return;
    event.preventDefault();
  }

  #onPointerDown(press, member) {
    const { canvas, draft } = this;
    press.preventDefault();
    if (press.target.closest(".port")) {
      const previewEdge = (event) => {
        const { x, y } = canvas.toCanvasPoint(event);
        this.draw(h("path.stretched", { d: `M${member.x} ${member.y + BOX.height / 2}L${x} ${y}` }));
      };
      return trackDrag(press, previewEdge, (event) => {
        const target = document.elementFromPoint(event.clientX, event.clientY)?.closest("[data-member]")?.dataset.member;
        this.select(target && target !== member.id ? { edge: draft.connect(member.id, target) } : { member: member.id });
      });
    }
    document.activeElement.blur(); // a field that was being typed in takes effect first
    const [grabPoint, start] = [canvas.toCanvasPoint(press), { ...member }];
    this.select({ member: member.id });
    focusByKey(canvas.svg, `member ${member.id}`);
    const move = (event) => {
      const { x, y } = canvas.toCanvasPoint(event);
      const snapped = (n) => Math.round(n / 4) * 4;
      draft.edit(() => Object.assign(member, { x: snapped(start.x + x - grabPoint.x), y: snapped(start.y + y - grabPoint.y) }), press);
    };
    trackDrag(press, move, () => {});
  }
}
