// Decides which of a run's steps are drawn. A small run is drawn whole. Of a large one, the first few under each parent are,
// with every failed step and the chosen one; a gap stands for each stretch of the others.

import { isUnfinished, lineage } from "./steps.js";

const SMALL_RUN = 200;
const FEW_SIBLINGS = 20;
const FIRST_OF_MANY = 3;
const MAX_UNFINISHED = 50;
const MAX_MATCHES = 100;
export const GAP_STEP = 100;

export class Outline {
  search = "";
  #opened = new Map(); // what the user has opened or closed
  #revealed = new Set();

  constructor(steps) {
    this.steps = steps;
  }

  get isLarge() {
    return this.steps.byPath.size > SMALL_RUN;
  }

  setOpen(step, isOpen) {
    this.#opened.set(step, isOpen);
  }

  openAround(step) {
    for (const parent of lineage(step.parent)) this.#opened.delete(parent);
  }

  reveal(gap) {
    for (const step of gap.slice(0, GAP_STEP)) this.#revealed.add(step);
  }

  // Returns the rows in order, each {step, isOpen} or {gap}, which is a list of steps.
  rows(chosen) {
    const needed = new Set(this.#wanted(chosen).flatMap(lineage));
    const showsAll = !this.isLarge && !this.search;
    const rows = [];
    const addLevel = (siblings) => {
      const first = this.search ? 0 : siblings.length <= FEW_SIBLINGS ? FEW_SIBLINGS : FIRST_OF_MANY;
      let gap = null;
      for (const [index, step] of siblings.entries()) {
        if (showsAll || needed.has(step) || this.#revealed.has(step) || index < first) {
          const opensItself = showsAll || step.children.some((child) => needed.has(child)) || (!step.parent && !this.search);
          const isOpen = step.children.length > 0 && (this.#opened.get(step) ?? opensItself);
          rows.push({ step, isOpen });
          if (isOpen) addLevel(step.children);
          gap = null;
        } else if (gap) gap.push(step);
        else rows.push({ gap: (gap = [step]) });
      }
    };
    addLevel(this.steps.roots);
    return rows;
  }

  #wanted(chosen) {
    const all = [...this.steps.byPath.values()];
    if (this.search) return all.filter((step) => matches(step, this.search)).slice(0, MAX_MATCHES);
    return [chosen, ...all.filter((step) => step.status === "failed"), ...all.filter(isUnfinished).slice(0, MAX_UNFINISHED)];
  }
}

const matches = (step, search) => `${step.path} ${step.node ?? ""} ${step.error ?? ""}`.toLowerCase().includes(search.toLowerCase());
