// One page of run summaries. The page's URL has the parameters of the API's listing.

import { get } from "../api.js";
import { $, badge, emptyState, failure, formatCost, formatDuration, formatTime, h, loading, setChildren, truncate } from "../dom.js";
import { statusOf } from "../run-view/steps.js";
import { param, paramsButton, paramsLink } from "../url.js";

const PAGE_SIZE = 30;
let loaded = {}; // a `query`, and its `page` or `error`
let requests = 0;

function currentQuery() {
  const query = new URLSearchParams(location.search);
  query.delete("run");
  query.delete("step");
  query.set("summary", true);
  if (!query.get("limit")) query.set("limit", PAGE_SIZE);
  return query.toString();
}

export const isListCurrent = () => loaded.query === currentQuery();

export const newestRunId = () => (isListCurrent() ? loaded.page?.runs[0]?.run_id : undefined);

export async function loadList() {
  const [query, request] = [currentQuery(), ++requests];
  const result = await get(`/api/runs?${query}`).then((page) => ({ page }), (error) => ({ error }));
  if (request !== requests) return;
  // While the server is away the list stays as it was, and the page says that it is reconnecting.
  const keepsPage = result.error && !result.error.status && isListCurrent() && loaded.page;
  const isSame = result.page && JSON.stringify({ query, ...result }) === JSON.stringify(loaded);
  if (keepsPage || isSame) return;
  loaded = { query, ...result };
  drawList();
  if (result.error?.status === 401) throw result.error;
}

export function drawList() {
  const { page, error } = isListCurrent() ? loaded : {};
  if (error) setChildren($("#list"), failure(error, loadList));
  else if (!page) setChildren($("#list"), loading("Loading the runs…"));
  else setChildren($("#list"), page.runs.length ? page.runs.map(entry) : noRuns(), damagedNotice(page));
  setChildren($("#pages"),
    param("cursor") && paramsButton({ cursor: null }, "Newest runs"),
    page?.next_cursor && paramsButton({ cursor: page.next_cursor }, "Older runs"));
}

function noRuns() {
  const isFiltered = [...new URLSearchParams(loaded.query).keys()].some((name) => name !== "summary" && name !== "limit");
  return isFiltered ? h("p.muted", {}, "No runs match.") : emptyState("No runs yet", "Run a node, and it appears here as it happens.");
}

function damagedNotice({ damaged = [] }) {
  return damaged.length > 0 && h("p.warning", {}, `These runs cannot be read: ${damaged.join(", ")}`);
}

function entry(run) {
  const facts = [formatTime(run.started_at), formatDuration(run.duration_ms), run.cost > 0 && formatCost(run), run.client];
  const link = paramsLink({ run: run.run_id, step: null },
    h("span.row.spread.tight", {}, h("strong", {}, run.node), badge(statusOf(run))),
    h("small", {}, facts.filter(Boolean).join(" · ")),
    run.error && h("small.run-error", {}, truncate(run.error, 120)));
  link.dataset.key = run.run_id;
  link.ariaCurrent = run.run_id === param("run") ? "true" : null;
  return link;
}
