// The Overview page: what happened in a period, what went wrong, what it cost, and what waits for the user.

import { get } from "./api.js";
import { $, emptyState, failure, h, loading, option, setChildren } from "./dom.js";
import { watch } from "./live.js";
import { callsChart, runsChart } from "./overview/activity.js";
import { formatStart, sum } from "./overview/figures.js";
import { headlines } from "./overview/headlines.js";
import { costCard, failuresCard, speedCard } from "./overview/tables.js";
import "./shell.js";
import { onUrlChange, param, paramsLink, setParams } from "./url.js";

const PERIODS = { day: "24 hours", week: "7 days", month: "30 days" };
const MAX_WAITS_COUNTED = 20;

const period = () => (Object.hasOwn(PERIODS, param("period")) ? param("period") : "day");
const nodeNames = new Set();
let newestRequest = 0;
let drawn = { query: null, signature: null };
let pointerReleased = Promise.resolve();

function drawControls() {
  setChildren($("#periods"), Object.entries(PERIODS).map(([name, label]) => {
    const link = paramsLink({ period: name }, label);
    link.ariaCurrent = name === period() ? "true" : null;
    return link;
  }));
  offerNodes(param("node") ? [param("node")] : []);
  $("#node").value = param("node") ?? "";
}

// Only ever adds names, and leaves the menu alone otherwise, since it may be open.
function offerNodes(names) {
  if (names.every((name) => nodeNames.has(name))) return;
  for (const name of names) nodeNames.add(name);
  setChildren($("#node"), option("", "All nodes"), [...nodeNames].sort().map((name) => option(name)));
  $("#node").value = param("node") ?? "";
}

function report(stats) {
  if (!sum(stats.runs) && !stats.calls.total) {
    const title = `No runs or calls in the last ${PERIODS[stats.period]}`;
    const advice = param("node") ? "Choose another node, or a longer period." : ["Choose a longer period, or ", h("a", { href: "/" }, "run a node"), "."];
    return h("div.card", {}, emptyState(title, advice));
  }
  return [
    headlines(stats),
    h("div.charts", {}, runsChart(stats), callsChart(stats)),
    h("div.breakdowns", {}, failuresCard(stats), speedCard(stats), costCard(stats)),
  ];
}

async function refresh() {
  const request = ++newestRequest;
  const query = String(new URLSearchParams({ period: period(), node: param("node") ?? "" }));
  if (query !== drawn.query) {
    drawn = { query, signature: null };
    setChildren($("#report"));
    setChildren($("#state"), loading("Loading the overview"));
  }
  try {
    const stats = await get(`/api/stats?${query}`);
    await pointerReleased;
    if (request === newestRequest) draw(stats);
  } catch (error) {
    if (error.status === 401) throw error;
    if (request === newestRequest) setChildren($("#state"), failure(error, refresh));
  }
}

function draw(stats) {
  setChildren($("#state"));
  const signature = location.search + JSON.stringify(stats);
  if (signature === drawn.signature) return;
  drawn.signature = signature;
  $("#range").textContent = `Since ${formatStart(stats)} · ${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
  offerNodes(stats.nodes.map(({ node }) => node));
  setChildren($("#report"), report(stats));
}

async function refreshWaits() {
  const { count, next_cursor: hasMore } = await get(`/api/waits?limit=${MAX_WAITS_COUNTED}`);
  const text = count ? `${count}${hasMore ? "+" : ""} waiting for you` : "Nothing waits for you";
  Object.assign($("#waiting"), { textContent: text, hidden: false });
  $("#waiting").classList.toggle("pending", count > 0);
}

// A link that is redrawn between press and release would lose its click.
$("#report").onpointerdown = () => {
  pointerReleased = new Promise((resolve) => {
    for (const name of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(name, () => setTimeout(resolve), { once: true });
  });
};
$("#node").onchange = () => setParams({ node: $("#node").value || null });
onUrlChange(() => {
  drawControls();
  return refresh();
});
setInterval(refresh, 300_000); // the period moves on, even when nothing runs

drawControls();
watch(["runs", "conversations"], refresh);
watch("waits", refreshWaits);
watch("nodes", async () => offerNodes((await get("/api/nodes")).nodes.map((node) => node.name)));
