// The list's filters. Each is a parameter of the URL, and of GET /api/conversations.

import { get } from "../api.js";
import { $, option, setChildren } from "../dom.js";
import { param, setParams } from "../url.js";
import { END_REASONS, STATUSES } from "./words.js";

export const FILTERS = ["search", "status", "end_reason", "node", "client", "since", "until"];
const IN_DETAILS = ["node", "client", "since", "until"];

const form = $("#filters");
const isTime = (control) => control.type === "datetime-local";
let drawn = {};

// The API takes a time without an offset as UTC, and the field shows local time.
function toLocalTime(iso) {
  const time = new Date(/T[\d:.]+$/.test(iso) ? `${iso}Z` : iso);
  if (Number.isNaN(time.getTime())) return "";
  return new Date(time - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

// Only a filter that has changed is drawn, so that what is being typed stays.
export function drawFilters() {
  for (const name of FILTERS.filter((name) => param(name) !== drawn[name])) {
    const [control, value] = [form.elements[name], param(name) ?? ""];
    control.value = isTime(control) ? toLocalTime(value) : value;
    if (value && IN_DETAILS.includes(name)) $("details", form).open = true;
  }
  drawn = Object.fromEntries(FILTERS.map((name) => [name, param(name)]));
}

export async function suggestNodes() {
  const { nodes } = await get("/api/nodes");
  setChildren($("#node-names"), nodes.map((node) => option(node.name)));
}

function apply(control) {
  const value = isTime(control) && control.value ? new Date(control.value).toISOString() : control.value.trim();
  drawn[control.name] = value || null;
  setParams({ [control.name]: value, cursor: null, offset: null });
}

setChildren(form.elements.status, option("", "Any status"), Object.entries(STATUSES).map(([status, label]) => option(status, label)));
setChildren(form.elements.end_reason, option("", "Any end"), Object.entries(END_REASONS).map(([reason, [label]]) => option(reason, label)));
form.addEventListener("change", (event) => apply(event.target));
form.addEventListener("submit", (event) => event.preventDefault());
form.elements.search.addEventListener("input", (event) => event.target.value || apply(event.target));
