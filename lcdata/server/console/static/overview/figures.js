// Formats the overview's figures, and links each to the runs or calls behind it.

import { formatDuration, h } from "../dom.js";
import { param } from "../url.js";

const rangeFormat = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

export const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);

export const formatCount = (count) => count.toLocaleString();

export const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatRange = ({ since, until }) => rangeFormat.formatRange(new Date(since), new Date(until));

export const formatStart = ({ since }) => rangeFormat.format(new Date(since));

export function formatDollars(dollars) {
  if (dollars > 0 && dollars < 0.0001) return "<$0.0001";
  const digits = dollars > 0 && dollars < 0.1 ? 4 : 2;
  return `$${dollars.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

export function formatKnownCost({ known, unknown_runs: unknownRuns }) {
  if (!unknownRuns) return formatDollars(known);
  return known ? `≥ ${formatDollars(known)}` : "Unknown";
}

// The URL of /runs or /calls for a period or a bucket, the chosen node, and more filters.
export function listingUrl(page, { since, until }, filters = {}) {
  const given = Object.entries({ since, until, node: param("node"), ...filters }).filter(([, value]) => value != null && value !== "");
  return `/${page}?${new URLSearchParams(given)}`;
}

// `place` tells apart links that lead to the same listing, so that each keeps its focus in a redraw.
export function listingLink(place, page, span, filters, ...children) {
  const key = JSON.stringify([place, filters], (name, value) => (name.startsWith("min_") ? "" : value));
  return h("a", { href: listingUrl(page, span, filters), "data-key": key }, children);
}

// `measure` is "duration" or "first_audio", and `rank` is "p50" or "p95".
export function percentileLink(place, stats, times, measure, rank, filters = {}) {
  const { ms, runs } = times[rank];
  const link = listingLink(`${place} ${rank}`, "runs", stats, { ...filters, [`min_${measure}_ms`]: ms }, formatDuration(ms));
  link.title = `${rank}: ${plural(runs, "run")} of ${formatCount(times.runs)} took at least this long`;
  return link;
}

export function unknownCostLink(place, stats, cost, filters = {}) {
  const label = `${formatCount(cost.unknown_runs)} unknown`;
  const link = listingLink(place, "runs", stats, { ...filters, unknown_cost: true }, label);
  link.title = `The cost of ${plural(cost.unknown_runs, "run")} is not fully known`;
  return link;
}
