// The row of headline figures.

import { h } from "../dom.js";
import { formatCount, formatDollars, formatKnownCost, listingLink, percentileLink, sum, unknownCostLink } from "./figures.js";

const percent = new Intl.NumberFormat(undefined, { style: "percent", maximumSignificantDigits: 2 });

const tile = (name, value, ...note) => h("div.tile", {}, h("dt", {}, name), h("dd.value", {}, value), h("dd.note", {}, note));

function timesTile(name, stats, measure) {
  const times = stats[measure];
  if (!times) return tile(name, h("span.muted", {}, "–"), "None measured");
  const link = (rank) => percentileLink("headline", stats, times, measure, rank);
  return tile(name, [link("p50"), h("small", {}, " p50")], link("p95"), " p95");
}

export function headlines(stats) {
  const { calls, cost } = stats;
  const [total, completed, failed] = [sum(stats.runs), stats.runs.completed ?? 0, stats.runs.failed ?? 0];
  const link = (page, filters, text) => listingLink(`headline ${page}`, page, stats, filters, text);
  const failedTile = tile("Failed", link("runs", { status: "failed" }, formatCount(failed)), failed ? `${percent.format(failed / total)} of runs` : "No failures");
  failedTile.classList.toggle("bad", failed > 0);
  const costNote = cost.unknown_runs ? unknownCostLink("headline", stats, cost) : total > 0 && `${formatDollars(cost.known / total)} a run`;
  return h("dl.headlines.card", {},
    tile("Runs", link("runs", {}, formatCount(total)), link("runs", { status: "completed" }, `${formatCount(completed)} completed`)),
    failedTile,
    tile("Calls", link("calls", {}, formatCount(calls.total)),
      calls.active ? link("calls", { status: "active" }, `${formatCount(calls.active)} in progress`) : "None in progress"),
    timesTile("First audio", stats, "first_audio"),
    timesTile("Run time", stats, "duration"),
    tile("Cost", listingLink("headline cost", "runs", stats, {}, formatKnownCost(cost)), costNote));
}
