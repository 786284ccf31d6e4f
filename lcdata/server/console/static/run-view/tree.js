// The steps as a tree on the time line. Rows are updated in place, so that focus and clicks survive a live run.

import { formatDuration, h, once } from "../dom.js";
import { GAP_STEP, Outline } from "./outline.js";
import { isActive, isUnfinished, statusOf } from "./steps.js";

const MAX_INDENT = 8;

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const lastLine = (text = "") => text.slice(-400).trimEnd().split("\n").at(-1).slice(-80);

export class StepTree {
  #rows = []; // the outline's rows, each with its element
  #elements = new Map();
  #chosen;
  #timeline;

  constructor(steps, { onChoose, onCancel }) {
    Object.assign(this, { outline: new Outline(steps), onChoose, onCancel });
    this.list = h("div.step-tree", { role: "tree", "aria-label": "Steps", onkeydown: (event) => this.#onKey(event) });
    this.search = h("input", { type: "search", placeholder: "Find a step", "aria-label": "Find a step", oninput: () => this.#find() });
    this.count = h("h2");
    this.element = h("section.card.stack.step-list", {}, h("div.row.spread.tight", {}, this.count, this.search), this.list);
  }

  // `timeline` has the run's `start` and its `total` length, in milliseconds.
  draw(chosen = this.#chosen, timeline = this.#timeline) {
    const isNewChoice = chosen && chosen !== this.#chosen;
    [this.#chosen, this.#timeline] = [chosen, timeline];
    if (isNewChoice) this.outline.openAround(chosen);
    const { size } = this.outline.steps.byPath;
    setText(this.count, `${size.toLocaleString("en")} ${size === 1 ? "step" : "steps"}`);
    this.search.hidden = !this.outline.isLarge;
    this.list.hidden = size === 0;
    this.#place(this.outline.rows(chosen));
    for (const row of this.#rows) row.element.update(row);
    const chosenRow = this.#rows.find((row) => row.step && row.step === chosen);
    this.#setTabStop(this.#rows.find((row) => row.element === document.activeElement) ?? chosenRow ?? this.#rows[0]);
    if (isNewChoice && chosenRow && chosenRow.element !== document.activeElement) this.#scrollTo(chosenRow.element);
  }

  #place(rows) {
    const elements = new Map();
    for (const row of rows) {
      const key = row.step ?? row.gap[0].path;
      row.element = this.#elements.get(key) ?? (row.step ? this.#stepRow(row.step) : this.#gapRow());
      elements.set(key, row.element);
    }
    for (const [key, element] of this.#elements) if (!elements.has(key)) element.remove();
    let next = this.list.firstChild;
    for (const { element } of rows) {
      if (element === next) next = next.nextSibling;
      else this.list.insertBefore(element, next);
    }
    [this.#rows, this.#elements] = [rows, elements];
  }

  #setTabStop(stop) {
    for (const row of this.#rows) row.element.tabIndex = row === stop ? 0 : -1;
  }

  // Scrolls the tree alone, so that the run's error stays in view.
  #scrollTo(element) {
    const top = element.offsetTop - this.list.scrollTop;
    const visibleHeight = Math.min(this.list.clientHeight, innerHeight - this.list.getBoundingClientRect().top);
    if (top < 0 || top + element.offsetHeight > visibleHeight) this.list.scrollTop = element.offsetTop - 2 * element.offsetHeight;
  }

  #find() {
    this.outline.search = this.search.value.trim();
    this.draw();
  }

  #setOpen(step, isOpen) {
    this.outline.setOpen(step, isOpen);
    this.draw();
  }

  #focus(row) {
    if (!row) return;
    this.#setTabStop(row);
    row.element.focus();
  }

  #onKey(event) {
    const index = this.#rows.findIndex((row) => row.element === event.target);
    if (index < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    const { step, gap, isOpen, element } = this.#rows[index];
    const { parent } = step ?? gap[0];
    const actions = {
      ArrowDown: () => this.#focus(this.#rows[index + 1]),
      ArrowUp: () => this.#focus(this.#rows[index - 1]),
      Home: () => this.#focus(this.#rows[0]),
      End: () => this.#focus(this.#rows.at(-1)),
      ArrowRight: () => (isOpen ? this.#focus(this.#rows[index + 1]) : step && this.#setOpen(step, true)),
      ArrowLeft: () => (isOpen ? this.#setOpen(step, false) : this.#focus(this.#rows.find((row) => row.step === parent))),
      Enter: () => element.click(),
      " ": () => element.click(),
    };
    if (!actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  }

  #gapRow() {
    const element = h("div.step-gap", { role: "treeitem" });
    element.update = ({ gap }) => {
      setText(element, gap.length > GAP_STEP ? `Show ${GAP_STEP} of ${gap.length.toLocaleString("en")} more` : `Show ${gap.length} more`);
      setDepth(element, gap[0].depth);
      element.onclick = () => {
        this.outline.reveal(gap);
        this.draw();
        this.#focus(this.#rows.find((row) => row.step === gap[0]));
      };
    };
    return element;
  }

  #stepRow(step) {
    const { path, id, node } = step;
    const [bar, time, streamed] = [h("i"), h("span.step-time"), h("small.streamed")];
    const toggle = h("span.step-toggle", { "aria-hidden": "true", onclick: () => this.#setOpen(step, element.ariaExpanded !== "true") });
    const name = h("span.step-name", { title: path }, step.label, node && node !== id && !node.endsWith(`/${id}`) && h("small", {}, ` ${node}`));
    // The keyboard reaches the same button in the step's details.
    const cancel = h("button.quiet", { tabindex: -1, "aria-label": `Cancel ${path}`, title: "Cancel this step" }, "✕");
    cancel.onclick = once(() => this.onCancel(path));
    const onclick = ({ target }) => target === cancel || (target === toggle && step.children.length) || this.onChoose(path);
    const element = h("div.step-row", { role: "treeitem", "data-path": path, onclick },
      h("span.step-label", {}, toggle, name), h("span.step-track", {}, bar, streamed), time, cancel);
    setDepth(element, step.depth);
    element.update = ({ isOpen }) => {
      const ms = placeBar(bar, step, this.#timeline);
      element.dataset.is = step.status;
      element.ariaSelected = step === this.#chosen;
      element.ariaExpanded = step.children.length ? isOpen : null;
      cancel.hidden = !isActive(step);
      setText(time, step.reused_from ? "reused" : isActive(step) || step.status === "completed" ? formatDuration(ms) : statusOf(step));
      setText(streamed, isActive(step) ? [step.progress, lastLine(step.streamed)].filter(Boolean).join(" · ") : troubleOf(step));
    };
    return element;
  }
}

function troubleOf({ attempt_count, failover_count }) {
  return [attempt_count && `${attempt_count} attempts`, failover_count && "failed over"].filter(Boolean).join(" · ");
}

function setDepth(element, depth) {
  element.ariaLevel = depth + 1;
  element.style.setProperty("--depth", Math.min(depth, MAX_INDENT));
}

// Returns how long the step has taken.
function placeBar(bar, step, { start, total }) {
  const offset = Date.parse(step.started_at) - start;
  const ms = step.duration_ms ?? (isUnfinished(step) ? Math.max(0, total - offset) : 0);
  const width = Math.min(100, (100 * ms) / total);
  bar.style.left = `${Math.max(0, Math.min(100 - width, (100 * offset) / total))}%`;
  bar.style.width = `${width}%`;
  return ms;
}
