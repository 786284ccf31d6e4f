// An SVG surface that pans and zooms, and the boxes and arrows that are drawn on it.

import { h, setChildren, truncate } from "./dom.js";
import { BOX } from "./layout.js";

const MARGIN = 16;

export class Canvas {
  view = { x: 0, y: 0, scale: 1 };
  #isFitted = true; // until the user pans or zooms
  #minScale;
  #pointers = new Map(); // those that are down on the background, each with its last event

  // With `wheel` false, the wheel scrolls the page unless Ctrl is down.
  constructor(container, label, { wheel = true, minScale = 0.05, onBackgroundClick = () => {} } = {}) {
    this.#minScale = minScale;
    const arrowhead = h("marker", { id: "head", viewBox: "0 0 10 10", refX: 9, refY: 5, markerWidth: 9, markerHeight: 9, markerUnits: "userSpaceOnUse", orient: "auto-start-reverse" }, h("path", { d: "M0 0L10 5L0 10z" }));
    this.layer = h("g");
    this.svg = h("svg", { role: "group", "aria-label": label }, h("defs", {}, arrowhead), this.layer);
    const button = (name, text, onclick) => h("button", { "aria-label": name, title: name, "data-repeats": true, onclick }, text);
    const zoom = h("div.zoom", {}, button("Zoom out", "−", () => this.zoom(0.8)), button("Zoom in", "+", () => this.zoom(1.25)), button("Fit to view", "Fit", () => this.fit()));
    setChildren(container, this.svg, zoom);
    this.svg.addEventListener("pointerdown", (event) => event.target.closest("[data-key]") || this.#trackPan(event, onBackgroundClick));
    this.svg.addEventListener("wheel", (event) => {
      if (!wheel && !event.ctrlKey) return;
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY / 500), event);
    }, { passive: false });
    this.svg.addEventListener("keyup", (event) => /^(Tab|Arrow)/.test(event.key) && this.ensureVisible(event.target));
    let width;
    new ResizeObserver(() => {
      if (this.#isFitted && width !== this.svg.clientWidth) this.fit();
      else if (this.#isFitted) this.ensureVisible(this.layer);
      width = this.svg.clientWidth;
    }).observe(this.svg);
  }

  // One pointer pans, and two also zoom.
  #trackPan(press, onClick) {
    if (press.button !== 0) return;
    const pointers = this.#pointers.set(press.pointerId, press);
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) || 1;
    const move = (now) => {
      const last = pointers.get(press.pointerId);
      const other = [...pointers.values()].find((pointer) => pointer !== last);
      const { x, y, scale } = this.view;
      pointers.set(press.pointerId, now);
      if (other) this.zoom(distance(now, other) / distance(last, other), other);
      else this.setView({ scale, x: x + now.clientX - last.clientX, y: y + now.clientY - last.clientY });
    };
    trackDrag(press, move, (_, moved) => {
      pointers.delete(press.pointerId);
      if (!moved && !pointers.size) onClick();
    });
  }

  draw(...shapes) {
    setChildren(this.layer, shapes);
  }

  setView(view) {
    this.view = view;
    this.#isFitted = false;
    this.layer.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
    this.layer.style.setProperty("--enlarged", Math.min(2, Math.max(1, 0.85 / view.scale))); // labels stay legible
  }

  get isFitted() {
    return this.#isFitted;
  }

  // The area that `fit` brings into view.
  extent() {
    return this.layer.getBBox();
  }

  fit() {
    const { width, height } = this.svg.getBoundingClientRect();
    // Labels grow as the view shrinks, so the drawing is measured again until the two agree.
    for (let pass = 0; pass < 4; pass++) {
      const box = this.extent();
      const scale = Math.max(this.#minScale, Math.min(1, (width - 40) / (box.width || 1), (height - 48) / (box.height || 1)));
      const settled = Math.abs(scale / this.view.scale - 1) < 0.01;
      this.setView({ scale, x: width / 2 - (box.x + box.width / 2) * scale, y: height / 2 - (box.y + box.height / 2) * scale });
      if (settled) break;
    }
    this.#isFitted = true;
  }

  // Brings an element into view. A zoom that the user chose is kept.
  ensureVisible(element) {
    const [inner, outer] = [element.getBoundingClientRect(), this.svg.getBoundingClientRect()];
    const shift = (start, end) => Math.max(0, outer[start] + MARGIN - inner[start]) || Math.min(0, outer[end] - MARGIN - inner[end]);
    const [dx, dy] = [shift("left", "right"), shift("top", "bottom")];
    if (!dx && !dy) return;
    if (this.#isFitted) this.fit();
    else this.setView({ ...this.view, x: this.view.x + dx, y: this.view.y + dy });
  }

  zoom(factor, around) {
    const frame = this.svg.getBoundingClientRect();
    const at = this.toCanvasPoint(around ?? { clientX: frame.x + frame.width / 2, clientY: frame.y + frame.height / 2 });
    const { x, y, scale: old } = this.view;
    const scale = Math.min(3, Math.max(this.#minScale, old * factor));
    this.setView({ scale, x: x + at.x * (old - scale), y: y + at.y * (old - scale) });
  }

  toCanvasPoint({ clientX, clientY }) {
    const frame = this.svg.getBoundingClientRect();
    return { x: (clientX - frame.x - this.view.x) / this.view.scale, y: (clientY - frame.y - this.view.y) / this.view.scale };
  }
}

// Tracks a pointer from press to release. A few pixels do not count as a move.
export function trackDrag(press, onMove, onEnd) {
  if (press.button !== 0) return;
  const controller = new AbortController();
  let moved = false;
  const listen = (name, handle) => addEventListener(name, (event) => event.pointerId === press.pointerId && handle(event), { signal: controller.signal });
  listen("pointermove", (event) => {
    moved ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > 4;
    if (moved) onMove(event);
  });
  for (const name of ["pointerup", "pointercancel"]) {
    listen(name, (event) => {
      controller.abort();
      onEnd(event, moved);
    });
  }
}

export function box({ x, y, title, subtitle, kind }, props = {}, ...more) {
  const [left, top] = [-BOX.width / 2, -BOX.height / 2];
  return h("g.box", { transform: `translate(${x} ${y})`, "data-kind": kind, ...props },
    h("title", {}, `${title}: ${subtitle}`),
    h("rect.face", { x: left, y: top, ...BOX, rx: 10 }),
    h("rect.stripe", { x: left + 9, y: top + 12, width: 4, height: BOX.height - 24, rx: 2 }),
    h("text.name", { x: left + 21, y: -3 }, truncate(title, 19)),
    h("text.what", { x: left + 21, y: 14 }, truncate(subtitle, 25)),
    more);
}

// Where a line from a box's centre towards a point leaves the box.
function boxBoundary(centre, towards) {
  const [dx, dy] = [towards.x - centre.x, towards.y - centre.y];
  const fraction = Math.min((BOX.width / 2 + 3) / Math.abs(dx), (BOX.height / 2 + 3) / Math.abs(dy), 1);
  return { x: centre.x + dx * fraction, y: centre.y + dy * fraction };
}

// Draws an arrow between two centres. `bend` curves it sideways, and `boundary` returns where it meets each shape.
// A `badge` is drawn under its label.
export function arrow(from, to, { label = "", bend = 0, boundary = boxBoundary, badge } = {}, props = {}) {
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const length = Math.hypot(dx, dy);
  let d, at;
  if (length < 1) {
    const side = boundary(from, { x: from.x + 999, y: from.y });
    [d, at] = [`M${side.x} ${side.y - 10}c56 -26 56 46 0 20`, { x: side.x + 44, y: side.y - 22 }];
  } else {
    const middle = { x: from.x + dx / 2 - (dy / length) * bend, y: from.y + dy / 2 + (dx / length) * bend };
    const [a, b] = [boundary(from, middle), boundary(to, middle)];
    d = `M${a.x} ${a.y}Q${middle.x} ${middle.y} ${b.x} ${b.y}`;
    at = { x: (a.x + b.x) / 4 + middle.x / 2, y: (a.y + b.y) / 4 + middle.y / 2 };
  }
  return h("g.arrow", props, h("title", {}, label), h("path.grip", { d }), h("path.line", { d }),
    h("text", { x: at.x, y: at.y + 4 }, truncate(label, 28)),
    badge && h("g", { transform: `translate(${at.x} ${at.y + (label ? 18 : 0)})` }, badge));
}

// Returns each link's bend, which separates it from parallel links and clears any box in its way.
export function edgeBends(links, positions) {
  return links.map(([from, to], index) => {
    const parallelLinks = links.filter(([a, b]) => (a === from && b === to) || (a === to && b === from));
    const same = links.slice(0, index).filter(([a, b]) => a === from && b === to).length;
    const blocked = positions.some((place) => place !== from && place !== to && [0.25, 0.33, 0.5, 0.67, 0.75].some((fraction) =>
      Math.abs(from.x + (to.x - from.x) * fraction - place.x) < BOX.width / 2 && Math.abs(from.y + (to.y - from.y) * fraction - place.y) < BOX.height / 2));
    return (blocked ? 240 : 0) + (parallelLinks.length > 1 ? 60 + same * 80 : 0);
  });
}

export const edgeLabel = ({ type, condition }) => [type !== "Delegates To" && type.toLowerCase(), condition].filter(Boolean).join(": ");
