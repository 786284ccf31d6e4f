// The Approvals page: what waits for this user, oldest first, and the triggers.

import { get } from "./api.js";
import { WaitCard, keyOf, openWaitsOf } from "./approvals/card.js";
import { showTriggers } from "./approvals/triggers.js";
import { $, emptyState, failure, h, loading, setChildren } from "./dom.js";
import { watch } from "./live.js";
import "./shell.js";
import { onUrlChange, param, paramsButton } from "./url.js";

const PAGE_SIZE = 20;

// A card is never redrawn, so what was typed in it stays. One that is finished keeps its place until the user leaves or
// clears it: otherwise the next card's Approve would slide under the pointer.
const cards = new Map();
let listedKeys = new Set();
let newestRequest = 0;

async function fetchPage() {
  if (!param("run")) return get(`/api/waits?${new URLSearchParams({ limit: PAGE_SIZE, cursor: param("cursor") ?? "" })}`);
  const waits = await openWaitsOf(param("run"));
  return { waits: waits.filter((wait) => !param("step") || wait.path === param("step")).slice(0, PAGE_SIZE) };
}

async function refresh() {
  const request = ++newestRequest;
  try {
    const page = await fetchPage();
    if (request !== newestRequest) return;
    draw(page);
    await Promise.all(shownCards().map((card) => card.update(listedKeys.has(card.key))));
  } catch (error) {
    if (error.status === 401) throw error;
    if (request === newestRequest) setChildren($("#state"), failure(error, refresh));
  }
}

const shownCards = () => [...cards.values()].filter((card) => card.element.isConnected);

function draw({ waits, next_cursor: nextCursor }) {
  listedKeys = new Set(waits.map(keyOf));
  for (const wait of waits) {
    if (!cards.has(keyOf(wait))) cards.set(keyOf(wait), new WaitCard(wait, () => ($("#clear").hidden = false)));
    const { element } = cards.get(keyOf(wait));
    if (!element.isConnected) $("#waits").append(element);
  }
  const summary = describe(waits.length, nextCursor);
  if ($("#summary").textContent !== summary) $("#summary").textContent = summary;
  setChildren($("#state"), !shownCards().length && h("div.card", {}, nothingWaits()));
  setChildren($("#paging"),
    (param("run") || param("cursor")) && pageLink(null, param("run") ? "All approvals" : "First page"),
    nextCursor && pageLink(nextCursor, "Next page"));
}

function describe(count, hasMore) {
  if (param("run")) return `In the run ${param("run")}`;
  if (param("cursor")) return `${count} on this page, oldest first`;
  if (hasMore) return `More than ${count} wait for you, oldest first`;
  return count > 1 ? `${count} wait for you, oldest first` : count ? "1 waits for you" : "You are up to date";
}

function nothingWaits() {
  if (param("run")) return emptyState("This does not wait for you", "It has been answered, it has ended, or it is for somebody else to answer.");
  if (param("cursor")) return emptyState("Nothing more waits", "Everything on this page has been answered or has ended.");
  return emptyState("Nothing waits for you", "When a run asks you a question, or a tool needs your approval, it appears here.");
}

function pageLink(cursor, label) {
  return paramsButton({ cursor, run: null, step: null }, label);
}

function clearFinished() {
  for (const card of cards.values()) {
    if (!card.isFinished) continue;
    card.element.remove();
    cards.delete(card.key);
  }
  $("#clear").hidden = true;
  $("#main").focus();
}

$("#clear").onclick = () => {
  clearFinished();
  return refresh();
};
onUrlChange(() => {
  clearFinished();
  setChildren($("#waits"));
  setChildren($("#paging"));
  setChildren($("#state"), loading("Loading approvals"));
  $("#main").scrollIntoView();
  $("#main").scrollTop = 0;
  return refresh();
});
setInterval(() => shownCards().forEach((card) => card.drawDeadline()), 30_000);

setChildren($("#state"), loading("Loading approvals"));
// How a wait ended shows in its run's record, which may change after the wait has gone.
watch(["waits", "runs"], refresh);
showTriggers($("#triggers"));
