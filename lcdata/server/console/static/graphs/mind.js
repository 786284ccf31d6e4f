// The Graphs page's view of a Druid's mind.

import { get, route } from "../api.js";
import { $, badge, emptyState, h, setChildren } from "../dom.js";
import { paramsLink } from "../url.js";
import { PAGE_SIZE, PagedList } from "./paged-list.js";

const GOALS_PAGE_SIZE = 5;

export const isMind = (mind) => Boolean(mind?.goals.length || mind?.lasting_goals.length);

const goalRow = (goal) => h("div.row.spread.tight", {}, h("span", {}, goal.goal), badge(goal.status));
const labelled = (label, text) => text && h("small", {}, h("strong", {}, `${label} `), text);

function lastingGoal(goal) {
  return h("li", {},
    goalRow(goal),
    goal.reason && h("small", {}, goal.reason),
    goal.call && h("small", {}, `Waiting for ${goal.call.tool} to finish.`),
    goal.subgoals.length > 0 && h("ol.goals", {}, goal.subgoals.map(lastingGoal)));
}

function belief(it) {
  const meter = h("meter", { value: it.confidence ?? 0, "aria-label": "Confidence" });
  return h("details.belief", { "data-name": it.belief },
    h("summary", { "data-key": it.belief }, h("span", {}, it.belief), meter, h("small", {}, `${Math.round(it.confidence * 100)}%`)),
    it.evidence.map((seen) => h("p.muted", {}, h("strong", {}, seen.supports ? "For: " : "Against: "), seen.observation)),
    h("p", {}, paramsLink({ node: it.belief, view: "near" }, "All of its evidence, in the graph")));
}

function thought(it) {
  const count = it.recalled.length;
  const name = JSON.stringify([it.observation, it.thought, it.outcome]);
  return h("div.thought", {},
    it.goal !== it.observation && labelled("Goal", it.goal),
    labelled("Saw", it.observation),
    count > 0 && h("details", { "data-name": name },
      h("summary", { "data-key": name }, `Recalled ${count} ${count === 1 ? "memory" : "memories"}`),
      it.recalled.map((memory) => h("p.muted", {}, memory))),
    it.thought && h("p", {}, it.thought),
    h("small", {}, h("strong", {}, `${it.action} `), it.outcome),
    labelled("Got", it.result));
}

// Each list has the key of its items in a mind, and of their number in its `totals`.
const sections = [
  { title: "Lasting goals", key: "lasting_goals", total: "closed_lasting_goals", noun: "closed goals" },
  { title: "Goals", key: "goals", draw: goalRow, size: GOALS_PAGE_SIZE },
  { title: "Beliefs", key: "beliefs", draw: belief },
  { title: "Thoughts", key: "thoughts", draw: thought },
].map(({ title, key, total = key, noun = key, draw, size = PAGE_SIZE }) => {
  const drawItems = (items) => (draw ? items.map(draw) : h("ul.goals", {}, items.map(lastingGoal)));
  const list = new PagedList(noun, ({ items }) => drawItems(items), size);
  return { key, total, size, list, element: h("div.stack", {}, h("h2", {}, title), list.element) };
});
const longTerm = h("small");

async function readPage(graph, { key, total, size }, offset) {
  if (offset === 0 && size === PAGE_SIZE) return { items: graph.mind[key], total: graph.mind.totals[total] };
  const mind = await get(route`/api/minds/${graph.name}?limit=${size}&offset=${offset}`);
  return { items: mind[key], total: mind.totals[total] };
}

export function showMind(graph) {
  const { mind } = graph;
  if (!isMind(mind) && !mind?.beliefs.length) {
    setChildren($("#state"), emptyState("No mind here", "Tell a Druid something, and its own mind opens, with its goals, beliefs and thoughts."));
    return;
  }
  if (!longTerm.isConnected) setChildren($("#state"), sections.map((section) => section.element), longTerm);
  for (const section of sections) {
    section.element.hidden = !mind[section.key].length;
    section.list.show(graph.name, graph.version, (offset) => readPage(graph, section, offset));
  }
  const stored = mind.long_term;
  setChildren(longTerm, stored && `${stored.nodes} older memories are in the graph “${stored.name}”.`);
}
