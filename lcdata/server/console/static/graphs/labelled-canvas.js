// A canvas whose labels keep their size at any zoom. It draws as many of them as there is room for.

import { Canvas } from "../canvas.js";
import { $, h, setChildren } from "../dom.js";
import { placeLabels } from "./labels.js";

export const RADIUS = 11;
const MIN_SCREEN_RADIUS = 4;

export class LabelledCanvas extends Canvas {
  #layer = h("g.labels", { "aria-hidden": "true" });
  #labels = [];
  #dots = [];

  constructor(container, name, options) {
    super(container, name, { ...options, minScale: 0.002 });
    this.svg.append(this.#layer);
    new ResizeObserver(() => this.#drawLabels()).observe(this.svg);
  }

  // Each label has a `text`, a point, the `props` of its element, and perhaps a `minScale`. Labels keep clear of the `dots`.
  setLabels(labels, dots) {
    [this.#labels, this.#dots] = [labels, dots];
    this.#drawLabels();
  }

  setView(view) {
    super.setView(view);
    this.layer.style.setProperty("--dot-scale", this.#radius / (RADIUS * view.scale));
    this.#drawLabels();
  }

  // Leaves room for the labels of the outermost dots.
  extent() {
    const { x, y, width, height } = super.extent();
    const margin = 20 + Math.max(width, height) * 0.04;
    return { x: x - margin, y: y - margin, width: width + 2 * margin, height: height + 2 * margin };
  }

  get #radius() {
    return Math.max(MIN_SCREEN_RADIUS, RADIUS * Math.min(1, Math.sqrt(this.view.scale)) * 0.9);
  }

  #drawLabels() {
    const { x, y, scale } = this.view;
    const onScreen = (point) => ({ ...point, x: x + point.x * scale, y: y + point.y * scale });
    const [frame, zoom] = [this.svg, $(".zoom", this.svg.parentNode)].map((element) => element.getBoundingClientRect());
    const buttons = { x: zoom.x - frame.x + zoom.width / 2, y: zoom.y - frame.y + zoom.height / 2, width: zoom.width, height: zoom.height };
    const wanted = this.#labels.filter(({ minScale = 0 }) => scale >= minScale);
    const placed = placeLabels(wanted.map(onScreen), this.#dots.map(onScreen), this.#radius, frame, buttons);
    setChildren(this.#layer, placed.map((label) => h("text", { x: label.x, y: label.y, ...label.props }, label.text)));
  }
}
