// The cards of runs and of calls over time.

import { END_REASONS } from "../calls/words.js";
import { h } from "../dom.js";
import { param, paramsLink } from "../url.js";
import { barChart, barTable } from "./chart.js";
import { formatCount, listingLink, sum } from "./figures.js";

const RUNS = {
  title: "Runs",
  page: "runs",
  noun: "run",
  nameOf: (status) => status,
  total: (bucket) => sum(bucket.runs),
  faults: [{ label: "failed", filters: { status: "failed" }, count: (bucket) => bucket.runs.failed ?? 0 }],
};

const endedBy = (reason) => ({
  label: `ended by ${reason}`,
  filters: { end_reason: reason },
  count: (bucket) => bucket.calls.end_reasons[reason] ?? 0,
});

const CALLS = {
  title: "Calls",
  page: "calls",
  noun: "call",
  nameOf: (reason) => END_REASONS[reason]?.[0].toLowerCase() ?? reason,
  total: (bucket) => bucket.calls.total,
  faults: [endedBy("error"), endedBy("crash")],
};

// The period's count for each value of `filter`. Those that the chart hatches have its swatch.
function legend(chart, stats, filter, counts) {
  const entry = ([value, count]) => {
    const isFault = chart.faults.some((fault) => fault.filters[filter] === value);
    const label = [isFault && h("i.swatch"), h("strong", {}, formatCount(count)), ` ${chart.nameOf(value)}`];
    return h("li", {}, listingLink("legend", chart.page, stats, { [filter]: value }, label));
  };
  return h("ul.legend", {}, Object.entries(counts).sort((a, b) => b[1] - a[1]).map(entry));
}

function card(chart, stats, filter, counts) {
  const showsTable = param("table") === chart.page;
  const toggle = paramsLink({ table: showsTable ? null : chart.page }, showsTable ? "Show as a chart" : "Show as a table");
  toggle.dataset.key = `${chart.page} toggle`;
  const readout = h("small.readout", { "aria-hidden": "true" });
  const isEmpty = !chart.total(stats);
  const figures = () => [
    showsTable ? barTable(chart, stats) : barChart(chart, stats, readout),
    h("div.caption", {}, legend(chart, stats, filter, counts), readout),
  ];
  return h("section.card", { "aria-label": `${chart.title} over time`, "data-chart": chart.page },
    h("header", {}, h("h2", {}, chart.title), !isEmpty && toggle),
    isEmpty ? h("p.none", {}, `No ${chart.page} in this period.`) : figures());
}

export const runsChart = (stats) => card(RUNS, stats, "status", stats.runs);

export const callsChart = (stats) => card(CALLS, stats, "end_reason", stats.calls.end_reasons);
