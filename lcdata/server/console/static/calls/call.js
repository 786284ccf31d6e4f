// The call that the URL names: its outcome and actions, its recording and transcript, and its input, state and on_end.

import { get, route } from "../api.js";
import { $, badge, emptyState, failure, formatCost, formatTime, h, loading, notify, once, setChildren, valueView } from "../dom.js";
import { info } from "../shell.js";
import { param, paramsLink, setParams } from "../url.js";
import { deleteCall, endCall, saveAsCase } from "./actions.js";
import { refreshList } from "./list.js";
import { Player } from "./player.js";
import { Transcript, runLink } from "./transcript.js";
import { formatClock, outcomeBadge, outcomeOf } from "./words.js";

const pane = $("#call");
let shownId; // null if the URL names no call
let view = null;
let latestRequest = 0;

function backLink() {
  const link = paramsLink({ call: null }, "← All calls");
  link.className = "back";
  return link;
}

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return top < innerHeight && bottom > 0;
}

function figures(call) {
  const values = {
    Length: call.duration_ms != null && formatClock(call.duration_ms),
    Cost: formatCost(call) || (call.cost == null ? "unknown" : "$0"),
    Turns: String(call.turn_count),
    Started: formatTime(call.started_at),
    Client: call.client,
    Environment: call.env !== "default" && call.env,
  };
  return Object.entries(values).map(([label, value]) => value && h("div", {}, h("small", {}, label), value));
}

function onEndCard({ node, status, run_id, error }) {
  return h("div.card.stack", {}, h("h2", {}, "After the call"),
    h("div.row", {}, h("code", {}, node), badge(status), run_id && runLink(run_id, "Open the run")),
    status === "suspended" && h("a", { href: "/approvals" }, "See what is waiting"),
    error && h("p.fault", {}, error));
}

function valueCard(title, value) {
  return h("div.card.stack", {}, h("h2", {}, title), Object.keys(value).length ? valueView(value, title.toLowerCase()) : h("p.muted", {}, "None"));
}

class CallView {
  #summary = h("div.stack");
  #actions = h("div.row");
  #recording = h("div.recording");
  #facts = h("div.stack.facts");
  #nothingSaid = h("p.muted", {}, "Nothing was said.");
  #transcript = new Transcript();
  #player = null;
  #drawn = new Map(); // by element: what it shows

  constructor(id) {
    this.id = id;
    const conversation = h("div.card.stack.spoken", {}, h("h2", {}, "Transcript"), this.#recording, this.#transcript.element, this.#nothingSaid);
    setChildren(pane, backLink(), this.#summary, this.#actions, h("div.columns", {}, conversation, this.#facts));
  }

  draw(call) {
    const { transcript, timeline, turns, input, state, on_end, ...summary } = call;
    this.#drawPart(this.#summary, summary, () => [
      h("div.row", {}, h("h1", {}, call.node), outcomeBadge(call), h("small", {}, call.conversation_id)),
      h("p", { role: "status" }, outcomeOf(call).sentence, call.status === "ending" && " Its last runs are finishing."),
      h("div.figures", {}, figures(call)),
    ]);
    this.#actions.classList.toggle("pinned", call.status === "active"); // following scrolls the page
    this.#drawPart(this.#actions, call.status, () => this.#buttons(call.status));
    this.#drawPart(this.#recording, [call.recording_url, call.status === "ended"], () => this.#recordingOf(call));
    this.#drawPart(this.#facts, [input, state, on_end], () => [valueCard("Input", input), valueCard("State", state), on_end && onEndCard(on_end)]);
    this.#drawTranscript(call);
  }

  #drawPart(element, value, draw) {
    const signature = JSON.stringify(value);
    if (this.#drawn.get(element) !== signature) setChildren(element, draw());
    this.#drawn.set(element, signature);
  }

  // A reader who is at the end of a live call stays there.
  #drawTranscript(call) {
    const list = this.#transcript.element;
    const last = list.lastChild;
    const isFollowing = call.status === "active" && last && isInView(last);
    this.#transcript.draw(call, this.#player && ((ms) => this.#player.playFrom(ms)));
    this.#nothingSaid.hidden = Boolean(list.lastChild) || call.status === "active";
    if (isFollowing && list.lastChild !== last) list.lastChild?.scrollIntoView({ block: "nearest" });
  }

  #recordingOf(call) {
    if (!call.recording_url) return null;
    if (call.status !== "ended") return h("p.muted", {}, "The recording can be played once the call has ended.");
    this.#player = new Player(this.id, (ms, isPlaying) => {
      const spoken = this.#transcript.mark(ms);
      if (spoken && isPlaying) spoken.scrollIntoView({ block: "nearest" });
    });
    return this.#player.element;
  }

  #buttons(status) {
    const button = (selector, label, act) => h(selector, { onclick: once(act), "data-key": label }, label);
    if (status === "active") return button("button.danger", "End the call", () => this.#end());
    return status === "ended" && [
      info.admin && button("button", "Save as a test case", () => saveAsCase(this.id)),
      button("button.danger", "Delete", () => this.#delete()),
    ];
  }

  async #end() {
    if (!(await endCall(this.id))) return;
    pane.focus({ preventScroll: true });
    await refreshCall();
  }

  async #delete() {
    if (!(await deleteCall(this.id))) return;
    notify("The call is deleted.");
    setParams({ call: null }, { replace: true });
    await refreshList();
  }
}

function open(id) {
  [shownId, view] = [id, null];
  $("main").classList.toggle("has-call", Boolean(id));
  if (id) setChildren(pane, backLink(), loading("Loading the call…"));
  else setChildren(pane, emptyState("No call is open", "Choose a call to read it, hear it, or follow it live."));
}

export async function refreshCall() {
  const [id, request] = [param("call"), ++latestRequest];
  if (id !== shownId) open(id);
  if (!id) return;
  let call;
  try {
    call = await get(route`/api/conversations/${id}`);
  } catch (error) {
    if (request !== latestRequest) return;
    if (view && !(error.status < 429)) throw error; // the call stays while the server is away
    view = null;
    setChildren(pane, backLink(), failure(error, error.status === 404 ? null : refreshCall));
    return;
  }
  if (request === latestRequest) (view ??= new CallView(id)).draw(call);
}

// On a phone the list and the call replace each other, so the focus has to move with them.
export async function showCall() {
  const before = shownId;
  if (param("call") === before) return;
  const loaded = refreshCall();
  if (!shownId) ($(`#list a[href*="${CSS.escape(before)}"]`) ?? $("main")).focus();
  else if (!$("#list").checkVisibility()) pane.focus();
  await loaded;
}
