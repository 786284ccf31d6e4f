// A bar chart over time, and the same figures as a table.
//
// A chart is {page, noun, total, faults}. `total(bucket)` is a bar's height. Each fault, {label, filters, count(bucket)}, is a
// hatched part at the bar's foot, so that it shows without colour. Widths are in percent, so text keeps its size on any screen.

import { h } from "../dom.js";
import { formatCount, formatRange, listingLink, listingUrl, plural } from "./figures.js";

const [TOP, BASELINE, HEIGHT] = [8, 148, 170];
const MIN_BAR_HEIGHT = 2;
const compact = new Intl.NumberFormat(undefined, { notation: "compact" });
const TICK_FORMATS = { day: { hour: "numeric" }, week: { weekday: "short" }, month: { month: "short", day: "numeric" } };

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

// A round number that is at least `highest`, and whose half is whole.
function axisTop(highest) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].map((step) => step * magnitude).find((top) => top >= highest && top % 2 === 0);
}

function gridLine(value, y) {
  return svg("g", { "aria-hidden": true },
    svg("line", { x1: 0, x2: "100%", y1: y + 0.5, y2: y + 0.5 }),
    svg("text", { x: -8, y: y + 4, "text-anchor": "end" }, compact.format(value)));
}

// An hour is marked at the start of its bar. A day is named for its bar's middle, since buckets begin by UTC's clock.
function ticks({ period, buckets }) {
  const minute = period === "day" && new Date(buckets[0].since).getMinutes() ? "2-digit" : undefined;
  const format = new Intl.DateTimeFormat(undefined, { ...TICK_FORMATS[period], minute });
  const offset = period === "day" ? 0 : 0.5;
  const timeOf = (bucket) => new Date(Date.parse(bucket.since) + offset * (Date.parse(bucket.until) - Date.parse(bucket.since)));
  const isMarked = {
    day: (time) => time.getHours() % 6 === 0,
    week: (time) => time.getHours() >= 9 && time.getHours() < 15,
    month: (time, index) => index % 7 === 0,
  }[period];
  return buckets.map((bucket, index) => {
    const position = { x: `${((index + offset) * 100) / buckets.length}%`, y: HEIGHT - 4, "text-anchor": "middle", "aria-hidden": true };
    return isMarked(timeOf(bucket), index) && svg("text", position, format.format(timeOf(bucket)));
  });
}

function describe(chart, bucket) {
  const faults = chart.faults.filter((fault) => fault.count(bucket)).map((fault) => `${formatCount(fault.count(bucket))} ${fault.label}`);
  return `${formatRange(bucket)}: ${[plural(chart.total(bucket), chart.noun), ...faults].join(", ")}`;
}

function bar(chart, bucket, left, width, top) {
  const heightOf = (count) => Math.max(MIN_BAR_HEIGHT, (count / top) * (BASELINE - TOP));
  const rect = (name, y, height) => svg("rect", { class: name, x: `${left + width * 0.16}%`, width: `${width * 0.68}%`, y, height, rx: 2 });
  const link = (filters, label, ...shapes) => {
    const href = listingUrl(chart.page, bucket, filters);
    return svg("a", { href, tabindex: -1, "aria-label": label, "data-key": href }, svg("title", {}, label), shapes);
  };
  const height = heightOf(chart.total(bucket));
  const whole = link({}, describe(chart, bucket),
    svg("rect", { class: "slot", x: `${left}%`, width: `${width}%`, y: 0, height: BASELINE, rx: 4 }),
    rect("whole", BASELINE - height, height));
  let y = BASELINE;
  const parts = chart.faults.filter((fault) => fault.count(bucket)).map((fault) => {
    const partHeight = heightOf(fault.count(bucket));
    y -= partHeight;
    const shape = rect("part", y, partHeight);
    shape.setAttribute("fill", `url(#hatch-${chart.page})`);
    return link(fault.filters, `${formatRange(bucket)}: ${formatCount(fault.count(bucket))} ${fault.label}`, shape);
  });
  return [whole, ...parts];
}

// The chart is one tab stop, within which the arrow keys move.
function addKeys(links) {
  links.at(-1)?.setAttribute("tabindex", 0);
  for (const [index, link] of links.entries()) {
    link.onfocus = () => links.forEach((other) => other.setAttribute("tabindex", other === link ? 0 : -1));
    link.onkeydown = (event) => {
      const target = links[{ ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: links.length - 1 }[event.key]];
      if (!target || event.altKey || event.metaKey) return;
      event.preventDefault();
      target.focus();
    };
  }
}

// `readout` is an element that shows the figures of the bar under the pointer or the focus.
export function barChart(chart, stats, readout) {
  const top = axisTop(Math.max(...stats.buckets.map(chart.total)));
  const width = 100 / stats.buckets.length;
  const links = stats.buckets.flatMap((bucket, index) => (chart.total(bucket) ? bar(chart, bucket, index * width, width, top) : []));
  const hatch = svg("pattern", { id: `hatch-${chart.page}`, width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" },
    svg("rect", { class: "hatch-ground", width: 5, height: 5 }),
    svg("rect", { class: "hatch-line", width: 1.5, height: 5 }));
  const label = `Bar chart of ${chart.page} over time. The arrow keys move between bars.`;
  const grid = [gridLine(0, BASELINE), gridLine(top / 2, (TOP + BASELINE) / 2), gridLine(top, TOP)];
  const element = h("div.plot", {}, svg("svg", { height: HEIGHT, role: "group", "aria-label": label }, svg("defs", {}, hatch), grid, ticks(stats), links));
  addKeys(links);
  const show = (event) => (readout.textContent = event.target.closest("a")?.ariaLabel ?? "");
  for (const name of ["pointerover", "focusin"]) element.addEventListener(name, show);
  for (const name of ["pointerleave", "focusout"]) element.addEventListener(name, () => (readout.textContent = ""));
  return element;
}

export function barTable(chart, stats) {
  const cell = (bucket, filters, count) => h("td", {}, count ? listingLink(`${chart.page} ${bucket.since}`, chart.page, bucket, filters, formatCount(count)) : 0);
  const row = (bucket) => h("tr", {},
    h("th", { scope: "row" }, formatRange(bucket)),
    cell(bucket, {}, chart.total(bucket)),
    chart.faults.map((fault) => cell(bucket, fault.filters, fault.count(bucket))));
  const headings = ["time", chart.page, ...chart.faults.map((fault) => fault.label)];
  return h("table", { "aria-label": `${chart.page} over time` },
    h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)))),
    h("tbody", {}, stats.buckets.toReversed().map(row)));
}
