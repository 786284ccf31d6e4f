// The list's filters. Each is a parameter of the URL, and one that has no control of its own is shown as a chip.

import { get } from "../api.js";
import { ask } from "../ask.js";
import { $, field, formatDuration, formatTime, h, option, setChildren } from "../dom.js";
import { info } from "../shell.js";
import { param, setParams } from "../url.js";

const TYPING_PAUSE_MS = 300;
const HOURS = { "Last hour": 1, "Last 24 hours": 24, "Last 7 days": 7 * 24, "Last 30 days": 30 * 24 };
const CHIP_LABELS = {
  since: (time) => `Since ${timeLabel(time)}`,
  until: (time) => `Before ${timeLabel(time)}`,
  error_code: (code) => `Error code: ${code}`,
  provider: (name) => `Provider: ${name}`,
  min_duration_ms: (ms) => `Took ${formatDuration(Number(ms))} or more`,
  min_first_audio_ms: (ms) => `First audio after ${formatDuration(Number(ms))} or more`,
  unknown_cost: (value) => `Unknown cost: ${value}`,
};

const controls = $("#filters").elements;
const typedFilters = info.admin ? ["search", "client"] : ["search"];
const withoutChip = ["run", "step", "cursor", "summary", "node", "status", ...typedFilters];
let nodeNames = [];
let typingTimer = null;

const timeLabel = (time) => (Number.isNaN(Date.parse(time)) ? time : formatTime(time));

const setFilters = (filters, options) => setParams({ ...filters, cursor: null }, options);

export async function loadNodeNames() {
  nodeNames = (await get("/api/nodes")).nodes.map((node) => node.name);
  drawNodeChoices();
}

// The history may have runs of a node that is gone.
function drawNodeChoices() {
  const names = new Set([...nodeNames, param("node")].filter(Boolean));
  setChildren(controls.node, option("", "All nodes"), [...names].map((name) => option(name)));
  controls.node.value = param("node") ?? "";
}

export function drawFilters() {
  drawNodeChoices();
  controls.status.value = param("status") ?? "";
  controls.time.value = param("since") || param("until") ? "chosen" : "";
  for (const name of typingTimer ? [] : typedFilters) {
    if (controls[name].value.trim() !== (param(name) ?? "")) controls[name].value = param(name) ?? "";
  }
  const others = [...new URLSearchParams(location.search)].filter(([name, value]) => value && !withoutChip.includes(name));
  setChildren($("#chips"), others.map(chip));
}

function chip([name, value]) {
  const label = Object.hasOwn(CHIP_LABELS, name) ? CHIP_LABELS[name](value) : `${name}: ${value}`;
  const onclick = () => {
    setFilters({ [name]: null });
    ($("#chips button") ?? controls.time).focus();
  };
  return h("button.filter-chip", { onclick, "data-key": name, "aria-label": `Remove the filter: ${label}` }, `${label} ✕`);
}

// Refining a search adds no entry to the browser's history.
function applyTyped() {
  clearTimeout(typingTimer);
  typingTimer = null;
  const changed = typedFilters.filter((name) => controls[name].value.trim() !== (param(name) ?? ""));
  const filters = Object.fromEntries(changed.map((name) => [name, controls[name].value.trim() || null]));
  if (changed.length) setFilters(filters, { replace: changed.every((name) => param(name) && filters[name]) });
}

async function askForPeriod() {
  const [since, until] = [h("input", { type: "datetime-local" }), h("input", { type: "datetime-local" })];
  const isoOf = ({ value }) => (value ? new Date(value).toISOString() : null);
  const act = () => setFilters({ since: isoOf(since), until: isoOf(until) });
  await ask({ title: "Runs that started", content: [field("From", since), field("Before", until)], choices: ["Show"], act });
  drawFilters();
}

function chooseTime() {
  const { value } = controls.time;
  if (value === "between") return askForPeriod();
  setFilters({ since: value ? new Date(Date.now() - HOURS[value] * 3_600_000).toISOString() : null, until: null });
}

setChildren(controls.time, option("", "Any time"), Object.keys(HOURS).map((label) => option(label)), option("between", "Between…"),
  h("option", { value: "chosen", hidden: true, disabled: true }, "Chosen time"));
controls.time.onchange = chooseTime;
controls.client.hidden = !info.admin;
for (const name of ["node", "status"]) controls[name].onchange = () => setFilters({ [name]: controls[name].value || null });
for (const name of typedFilters) {
  controls[name].oninput = () => {
    clearTimeout(typingTimer);
    typingTimer = setTimeout(applyTyped, TYPING_PAUSE_MS);
  };
}
$("#filters").onsubmit = (event) => {
  event.preventDefault();
  applyTyped();
};
