// The cards of failures, speed and cost.

import { h } from "../dom.js";
import { param, paramsLink } from "../url.js";
import { formatCount, formatDollars, formatKnownCost, listingLink, percentileLink, plural, unknownCostLink } from "./figures.js";

const SHORT_LENGTHS = { failures: 6, speed: 6, cost: 3 };

// `content(cut)` passes each of its lists through `cut`, which shortens it unless the URL asks for all of this card.
function card(name, title, lists, content) {
  const showsAll = param("all") === name;
  const toggle = paramsLink({ all: showsAll ? null : name }, showsAll ? "Show fewer" : "Show all");
  toggle.dataset.key = `${name} toggle`;
  const isLong = lists.some((list) => list.length > SHORT_LENGTHS[name]);
  const cut = (list) => (showsAll ? list : list.slice(0, SHORT_LENGTHS[name]));
  return h("section.card", { "aria-label": title }, h("header", {}, h("h2", {}, title), isLong && toggle), content(cut));
}

// The parts of a ranked row, whose bar is `share` of the longest.
function rankedParts(label, share, figure) {
  const bar = h("i.share");
  bar.style.setProperty("--share", `${share * 100}%`);
  return [h("span.label", {}, label), bar, h("strong", {}, figure)];
}

export function failuresCard(stats) {
  const { failures } = stats;
  const row = ({ node, error_code: code, runs }) => h("li", {},
    listingLink("failures", "runs", stats, { status: "failed", node, error_code: code },
      rankedParts([node, " ", h("small", {}, code)], runs / failures[0].runs, formatCount(runs))));
  return card("failures", "Failures", [failures], (cut) => {
    if (!failures.length) return h("p.none", {}, "No run failed in this period.");
    return [h("h3", {}, "By node and cause"), h("ul.ranked.failures", {}, cut(failures).map(row))];
  });
}

export function speedCard(stats) {
  const nodes = stats.nodes.filter((node) => node.duration);
  const measures = stats.first_audio ? [["first_audio", "First audio"], ["duration", "Run time"]] : [["duration", "Run time"]];
  const ranks = ["p50", "p95"];
  const cells = (entry, measure) => ranks.map((rank) =>
    h("td", {}, entry[measure] ? percentileLink("speed", stats, entry[measure], measure, rank, { node: entry.node }) : h("span.muted", {}, "–")));
  const row = (entry) => h("tr", {},
    h("th", { scope: "row" }, listingLink("speed", "runs", stats, { node: entry.node }, entry.node)),
    measures.map(([measure]) => cells(entry, measure)));
  return card("speed", "Speed", [nodes], (cut) => {
    if (!nodes.length) return h("p.none", {}, "No run has ended in this period.");
    return h("table.speed", {},
      h("thead", {},
        h("tr", {}, h("th", { scope: "col", rowspan: 2 }, "Node"), measures.map(([, label]) => h("th", { scope: "colgroup", colspan: 2 }, label))),
        h("tr", {}, measures.map(() => ranks.map((rank) => h("th.rank", { scope: "col" }, rank))))),
      h("tbody", {}, cut(nodes).map(row)));
  });
}

// `filter` is "node" or "provider", and is also the key of each entry's name.
function costList(stats, filter, entries) {
  const row = ({ [filter]: name, cost }) => {
    const share = cost.known && cost.known / entries[0].cost.known;
    const link = listingLink("cost", "runs", stats, { [filter]: name }, rankedParts(name, share, formatKnownCost(cost)));
    link.title = plural(cost.runs, "run");
    const unknown = cost.unknown_runs > 0 && unknownCostLink("cost", stats, cost, { [filter]: name });
    return h("li", {}, link, unknown && h("small", {}, unknown));
  };
  return entries.length > 0 && [h("h3", {}, `By ${filter}`), h("ul.ranked", {}, entries.map(row))];
}

export function costCard(stats) {
  const nodes = stats.nodes.filter(({ cost }) => cost.known || cost.unknown_runs).sort((a, b) => b.cost.known - a.cost.known);
  return card("cost", "Cost", [nodes, stats.providers], (cut) => {
    if (!nodes.length && !stats.providers.length) return h("p.none", {}, "No run used a provider in this period.");
    const rest = stats.unattributed_cost >= 0.0001 && h("small", {}, `${formatDollars(stats.unattributed_cost)} more has no provider on record.`);
    return [costList(stats, "node", cut(nodes)), costList(stats, "provider", cut(stats.providers)), rest];
  });
}
