// A node's abstraction chains, each as a ladder from its most general step down to its specific kinds.

import { get, route } from "../api.js";
import { focusByKey, h, setChildren } from "../dom.js";

export class Ladder {
  element = h("div.ladders");
  #shown = {};
  #choose;
  #focus = null; // the key of the step that was chosen

  // `choose(name)` selects that node, and resolves to false if the step is only a type. Then only the ladder moves.
  constructor(choose) {
    this.#choose = choose;
  }

  // Fills the element once the chains have been read.
  show(graph, node) {
    const { name, version } = graph;
    if (this.#shown.version !== version || this.#shown.node !== node) {
      if (this.#shown.name !== name || this.#shown.node !== node) setChildren(this.element);
      this.#shown = { name, version, node };
      this.#load(node);
    }
  }

  async #load(step) {
    const request = (this.#shown = { ...this.#shown });
    const { chains } = await get(route`/api/graphs/${request.name}/chains?node=${step}`);
    if (request !== this.#shown) return;
    setChildren(this.element, chains.map((chain) => this.#ladder(chain, step)));
    if (this.#focus) focusByKey(this.element, this.#focus);
    this.#focus = null;
  }

  #ladder({ dimension, general, specific }, current) {
    const button = (name) => {
      const key = `${dimension}/${name}`;
      return h("button", { "data-key": key, "aria-current": name === current && "step", onclick: () => this.#go(name, key) }, name);
    };
    const steps = [...general.toReversed(), current].map((name) => h("li", {}, button(name)));
    return h("nav.ladder", { "aria-label": dimension },
      h("small", {}, `${dimension}: general to specific`),
      h("ol", {}, steps, specific.length > 0 && h("li", {}, specific.map(button))));
  }

  async #go(name, key) {
    const isCurrent = name === this.#shown.node;
    this.#focus = key;
    if (isCurrent || !(await this.#choose(name))) await this.#load(name);
  }
}
