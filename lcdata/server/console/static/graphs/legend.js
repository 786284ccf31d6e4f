// The colour of each type of node, and the legend that explains them.

import { $, h, setChildren, truncate } from "../dom.js";

const MIND_HUES = { goal: "amber", belief: "good", observation: "teal", thought: "violet", action: "bad" };
const HUES = ["accent", "amber", "good", "teal", "violet", "bad"];
const OTHER_HUE = "muted";

// Gives a Druid's types their own colours, and the commonest other types those that are left.
function chooseHues(counts) {
  const types = [...counts.keys()].filter(Boolean).sort((a, b) => counts.get(b) - counts.get(a));
  const hues = new Map(Object.entries(MIND_HUES).filter(([type]) => counts.has(type)));
  const free = HUES.filter((hue) => ![...hues.values()].includes(hue));
  const others = types.filter((type) => !hues.has(type)).slice(0, free.length);
  others.sort().forEach((type, index) => hues.set(type, free[index]));
  return hues;
}

// Draws the legend of these nodes, and returns a function from a node to its hue.
export function drawLegend(nodes) {
  const counts = new Map();
  for (const { type } of nodes) counts.set(type, (counts.get(type) ?? 0) + 1);
  const hues = chooseHues(counts);
  const rest = nodes.filter((node) => !hues.has(node.type));
  const restHue = hues.size ? OTHER_HUE : HUES[0];
  const entry = (text, hue, count) => h("li", { "data-hue": hue }, `${truncate(text, 24)} `, h("small", {}, count));
  setChildren($("#legend"),
    [...hues].map(([type, hue]) => entry(type, hue, counts.get(type))),
    rest.length > 0 && entry(rest.some((node) => node.type) ? "other" : "no type", restHue, rest.length));
  return (node) => hues.get(node.type) ?? restHue;
}
