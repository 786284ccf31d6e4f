// One page of calls, newest first.

import { get } from "../api.js";
import { $, emptyState, failure, formatCost, formatTime, h, loading, setChildren } from "../dom.js";
import { param, paramsLink } from "../url.js";
import { FILTERS } from "./filters.js";
import { formatClock, outcomeBadge } from "./words.js";

const PAGE_SIZE = 30;
const PAGING = ["cursor", "offset"];

let shown = { query: null, page: null };
let latestRequest = 0;

function queryOfUrl() {
  const query = new URLSearchParams({ limit: PAGE_SIZE });
  for (const name of [...FILTERS, ...PAGING, "limit"]) if (param(name)) query.set(name, param(name));
  return query.toString();
}

const without = (names) => Object.fromEntries(names.map((name) => [name, null]));

function entry(call) {
  const length = call.duration_ms != null && formatClock(call.duration_ms);
  const turns = `${call.turn_count} ${call.turn_count === 1 ? "turn" : "turns"}`;
  return paramsLink({ call: call.conversation_id },
    h("span.row.spread.tight", {}, h("strong", {}, call.node), outcomeBadge(call)),
    h("small", {}, [formatTime(call.started_at), call.client].filter(Boolean).join(" · ")),
    h("small", {}, [length, turns, call.known_cost > 0 && formatCost(call)].filter(Boolean).join(" · ")));
}

function draw() {
  const { conversations, next_cursor } = shown.page;
  const [isFiltered, isLaterPage] = [FILTERS.some(param), PAGING.some(param)];
  const empty = isFiltered || isLaterPage
    ? emptyState("No calls match", "Try other filters.")
    : emptyState("No calls yet", "Each conversation, by phone or on the Talk page, appears here as it happens.");
  setChildren($("#list"), conversations.length ? conversations.map(entry) : empty);
  const older = next_cursor && paramsLink({ cursor: next_cursor, offset: null }, "Older");
  if (older) older.dataset.key = "older";
  setChildren($("#pages"), isLaterPage && paramsLink(without(PAGING), "Newest"), isFiltered && clearLink(), older);
}

const clearLink = () => paramsLink(without([...FILTERS, ...PAGING]), "Clear the filters");

export async function refreshList() {
  const [query, request] = [queryOfUrl(), ++latestRequest];
  if (query !== shown.query) {
    shown = { query, page: null };
    setChildren($("#list"), loading("Loading the calls…"));
  }
  try {
    const page = await get(`/api/conversations?${query}`);
    if (request !== latestRequest) return;
    const hasChanged = JSON.stringify(page) !== JSON.stringify(shown.page);
    shown.page = page;
    if (hasChanged) draw();
  } catch (error) {
    if (request !== latestRequest) return;
    if (shown.page && !(error.status < 429)) throw error; // the list stays while the server is away
    shown.page = null;
    setChildren($("#list"), failure(error, refreshList));
    setChildren($("#pages"), FILTERS.some(param) || PAGING.some(param) ? clearLink() : null);
  }
}

export async function showList() {
  if (queryOfUrl() !== shown.query) await refreshList();
  else if (shown.page) draw();
}
