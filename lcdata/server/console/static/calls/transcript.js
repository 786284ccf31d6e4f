// A call's messages, tool calls, hand-offs and turns, in order.

import { badge, focusByKey, h, truncate, valueView } from "../dom.js";
import { parseJson } from "../json.js";
import { formatClock, stageTimes } from "./words.js";

const SPEAKERS = { user: "Caller", assistant: "Agent", system: "System" };

export const runLink = (id, text) => h("a", { href: `/runs?${new URLSearchParams({ run: id })}`, "data-key": id }, text);

// Returns the rows to draw: {message, timing}, {turn}, both at once for a reply, or {handOff}.
// A record without a timeline does not say which turn a message belongs to, so its turns come after the messages.
function rowsOf({ transcript, timeline = [], turns, current_node }) {
  const positions = new Map(turns.map((turn, index) => [turn.run_id, index]));
  const rows = [];
  let next = 0; // the first turn that has no row yet

  function addTurn(reply = {}) {
    const turn = turns[next++];
    rows.push({ ...reply, turn });
    const answeredNextBy = turns[next]?.node ?? current_node;
    if (answeredNextBy !== turn.node) rows.push({ handOff: answeredNextBy });
  }

  transcript.forEach((message, index) => {
    const timing = timeline[index];
    const position = positions.get(timing?.run_id) ?? -1;
    while (next < position) addTurn();
    if (next === position && message.role === "assistant") addTurn({ message, timing });
    else rows.push({ message, timing });
  });
  const isTimed = timeline.length > 0 || !transcript.length;
  if (!isTimed && turns.length) rows.push({ heading: "Turns" });
  while (next < turns.length) addTurn({ isListed: !isTimed });
  return rows;
}

function resultOf({ result }) {
  try {
    return parseJson(result);
  } catch {
    return result ?? ""; // an error, or a result that was cut off
  }
}

// A message of the history that the caller gave may have anything as its `tool_calls`.
function callsOf(message) {
  const calls = message?.tool_calls;
  return Array.isArray(calls) ? calls.filter((call) => typeof call?.name === "string") : [];
}

function toolCall(call, index) {
  const brief = Object.keys(call.arguments ?? {}).length ? truncate(JSON.stringify(call.arguments), 80) : "";
  return h("details.tool", {},
    h("summary", { "data-key": `tool ${index}` }, h("code", {}, call.name), call.failed && badge("failed"), h("small", {}, brief)),
    h("small", {}, "Arguments"), valueView(call.arguments ?? {}, "arguments"),
    h("small", {}, "Result"), valueView(resultOf(call), "result"));
}

function turnFacts(turn, wasHeard) {
  const interruption = wasHeard ? "Interrupted here" : "Interrupted before a word was heard";
  return [
    turn.status === "failed" && h("p.fault", {}, turn.error ? `This turn failed: ${turn.error}` : "This turn failed."),
    h("div.stages", {},
      turn.interrupted && h("span.badge", { "data-is": "cancelled" }, interruption),
      ["pending", "running"].includes(turn.status) && badge("running"),
      stageTimes(turn.stages),
      runLink(turn.run_id, "Open the run")),
  ];
}

function timeOf(timing, seek) {
  const clock = formatClock(timing.start_ms);
  if (!seek) return h("small", {}, clock);
  return h("button.quiet", { "aria-label": `Play from ${clock}`, "data-key": "play", onclick: () => seek(timing.start_ms) }, `▶ ${clock}`);
}

function drawRow({ message, timing, turn, handOff, heading, isListed }, seek) {
  if (heading) return h("li.note", {}, h("h3", {}, heading));
  if (handOff) return h("li.note", {}, "Handed off to ", h("strong", {}, handOff));
  const text = typeof message?.content === "string" ? message.content : JSON.stringify(message?.content);
  const speaker = isListed ? `${turn.node}, ${turn.kind}` : (turn?.node ?? SPEAKERS[message.role] ?? message.role);
  const playFromHere = () => getSelection().isCollapsed && seek(timing.start_ms); // not when text is being selected
  const side = message?.role === "user" ? "mine" : "theirs";
  return h(`li.message.${side}`, {},
    h("div.row", {}, h("small", {}, speaker), timing && timeOf(timing, seek)),
    callsOf(message).map(toolCall),
    text && h(`p.bubble.${side}`, { onclick: seek && timing && playFromHere }, text),
    turn && turnFacts(turn, isListed || Boolean(text)));
}

export class Transcript {
  element = h("ol.transcript", { "aria-label": "Transcript" });
  #rows = [];
  #signatures = [];

  // With `seek`, choosing a message calls it with the message's time. Only a row that has changed is drawn again.
  draw(record, seek) {
    this.#rows = rowsOf(record);
    const signatures = this.#rows.map((row) => JSON.stringify([row, Boolean(seek)]));
    this.#rows.forEach((row, index) => signatures[index] === this.#signatures[index] || this.#put(index, drawRow(row, seek)));
    while (this.element.children.length > signatures.length) this.element.lastChild.remove();
    this.#signatures = signatures;
  }

  // Marks the message that is spoken at this time, and returns its element if that is a new one.
  mark(ms) {
    const index = this.#rows.findLastIndex(({ timing }) => timing && timing.start_ms <= ms && ms < timing.end_ms);
    const [before, now] = [this.element.querySelector("[aria-current]"), this.element.children[index] ?? null];
    if (before === now) return null;
    before?.removeAttribute("aria-current");
    now?.setAttribute("aria-current", "true");
    return now;
  }

  // A row that replaces another keeps its focus and its open tool calls.
  #put(index, row) {
    const old = this.element.children[index];
    if (!old) return this.element.append(row);
    const focused = old.contains(document.activeElement) && document.activeElement.dataset.key;
    const wereOpen = [...old.querySelectorAll("details")].map((details) => details.open);
    row.querySelectorAll("details").forEach((details, position) => (details.open = wereOpen[position] ?? false));
    old.replaceWith(row);
    if (focused) focusByKey(row, focused);
  }
}
