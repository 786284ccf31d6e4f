// A list that is read from the server one page at a time, and says how much there is.

import { failure, h, loading, setChildren } from "../dom.js";

export const PAGE_SIZE = 20;

export class PagedList {
  #pager = h("div.pager.row.tight");
  #items = h("div.stack");
  element = h("div.paged", {}, this.#pager, this.#items);
  #count = h("small.gap");
  #buttons;
  #noun;
  #draw;
  #size;
  #source = {};
  #offset = 0;
  #total = 0;
  #latestRead = null;

  // `draw(page)` returns the elements of a page, which has a `total`.
  constructor(noun, draw, size = PAGE_SIZE) {
    [this.#noun, this.#draw, this.#size] = [noun, draw, size];
    const button = (word, text, pages) => h("button", { "aria-label": `${word} ${noun}`, "data-repeats": true, onclick: () => this.#step(pages) }, text);
    this.#buttons = [button("Previous", "‹", -1), button("Next", "›", 1)];
    setChildren(this.#pager, this.#count, this.#buttons);
  }

  // `read(offset)` resolves to a page. A new `subject` starts at its first page, and a new `version` reads the same page again.
  show(subject, version, read) {
    const before = this.#source;
    this.#source = { subject, version, read };
    if (subject !== before.subject) {
      this.#pager.hidden = true;
      setChildren(this.#items, loading(`Loading the ${this.#noun}…`));
      this.#turnTo(0);
    } else if (version !== before.version) this.#turnTo(this.#offset);
  }

  async #turnTo(offset) {
    const request = (this.#latestRead = {});
    this.#offset = offset;
    let page;
    try {
      page = await this.#source.read(offset);
    } catch (error) {
      if (request !== this.#latestRead) return;
      this.#source.version = null; // so that the next refresh tries again
      setChildren(this.#items, failure(error, () => this.#turnTo(offset)));
      return;
    }
    if (request !== this.#latestRead) return;
    if (offset > 0 && offset >= page.total) return this.#turnTo(0);
    this.#drawItems(page);
    this.#drawPager(offset, page.total);
  }

  // What the user has unfolded stays so, by its data-name.
  #drawItems(page) {
    const unfolded = new Set([...this.#items.querySelectorAll("details[open]")].map((it) => it.dataset.name));
    setChildren(this.#items, this.#draw(page));
    for (const it of this.#items.querySelectorAll("details")) it.open = unfolded.has(it.dataset.name);
  }

  #drawPager(offset, total) {
    const [noun, size, focused] = [this.#noun, this.#size, document.activeElement];
    const [previous, next] = this.#buttons;
    const range = `${offset + 1}–${Math.min(offset + size, total)} of ${total} ${noun}`;
    this.#total = total;
    this.#pager.hidden = total === 0;
    this.#count.textContent = total > size ? range : `${total} ${total === 1 ? noun.slice(0, -1) : noun}`;
    previous.hidden = next.hidden = total <= size;
    previous.disabled = offset === 0;
    next.disabled = offset + size >= total;
    if (this.#buttons.includes(focused) && focused.disabled) (focused === next ? previous : next).focus();
  }

  // Counts from the page that was last asked for, so that quick presses add up.
  #step(pages) {
    const offset = this.#offset + pages * this.#size;
    if (offset >= 0 && offset < this.#total) this.#turnTo(offset);
  }
}
