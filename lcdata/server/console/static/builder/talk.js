// The Talk tab: a conversation with the draft, which lights each turn's route on the canvas.

import { route } from "../api.js";
import { Chat } from "../chat.js";
import { $, emptyState, h } from "../dom.js";
import { cloneJson } from "../json.js";
import { info } from "../shell.js";
import { RouteTracker } from "./route.js";
import { showTab } from "./side-tabs.js";
import { builder } from "./state.js";

const tab = $("#talk-tab");
const tracker = new RouteTracker();
const runs = new Map(); // by id, until each ends: its events, and the button that shows its route if it is a turn of the draft
let talkingTo = null; // the draft's name and meaning when the call began
let litRun = null;

// The draft without its members' places, since moving one changes no answer.
function meaning() {
  const { config } = builder;
  return JSON.stringify([builder.name, { ...config, nodes: config.nodes?.map(({ x, y, ...member }) => member) }]);
}

function request(isSpoken) {
  builder.requireValidFields();
  if (!info.admin) throw new Error("Talking to a draft needs an admin token. “lcdata generate-jwt --admin” makes one.");
  if (!builder.draft.config.nodes?.length) throw new Error("There is nobody to talk to yet. Add a member to the canvas first.");
  talkingTo = { name: builder.name, meaning: meaning() };
  runs.clear();
  return { node: builder.name, config: cloneJson(builder.config), speak: isSpoken, on_silence: isSpoken };
}

// Lights a turn's route as far as it has got. After a hand-off another node answers, and nothing is lit.
function light(run) {
  litRun?.button?.setAttribute("aria-pressed", false);
  litRun = run;
  run.button?.setAttribute("aria-pressed", true);
  tracker.reset();
  if (run.button) for (const event of run.events) tracker.apply(event);
}

// The server sends nothing of a speculative turn that it discards. A greeting or an apology has no transcript, and leaves the canvas alone.
function follow(event) {
  if (event.event === "run_started") runs.set(event.run_id, { node: event.node, events: [] });
  const run = runs.get(event.run_id);
  if (!run || event.event === "chunk") return;
  run.events.push(event);
  if (event.event === "transcript" && event.final) {
    if (run.node === talkingTo.name) run.button = h("button.quiet.show-route", { onclick: () => light(run) }, "Show route");
    light(run);
  } else if (run === litRun && run.button) tracker.apply(event);
}

function footer({ run_id }) {
  const button = runs.get(run_id)?.button;
  runs.delete(run_id);
  return button && [button, h("a", { href: route`/runs?run=${run_id}`, target: "_blank" }, "Details")];
}

const changed = h("div.draft-changed.row.spread", { role: "status", hidden: true },
  h("span", {}, "You have changed the agent. This conversation is with the earlier version."),
  h("button", { onclick: startAgain }, "Start again"));

function drawChanged() {
  changed.hidden = talkingTo === null || talkingTo.meaning === meaning();
}

function showError({ message }) {
  const isDraftRefused = message.startsWith(`${builder.name}.json: `);
  chat.showNote(isDraftRefused ? "The agent cannot answer yet. Fix the problems that are listed under the canvas." : message, "fault");
}

function startAgain() {
  builder.requireValidFields();
  tracker.reset();
  chat.focus();
  return chat.restart();
}

tab.append(changed);
const chat = new Chat(tab, {
  intro: emptyState("Talk to your agent", "Speak or type; there is no need to save first. The canvas shows the route of each answer."),
  request,
  fields: () => builder.draft.inputs,
  footer,
  onEvent: follow,
  onError: showError,
  onChange(isInCall) {
    if (!isInCall) talkingTo = null;
    drawChanged();
  },
});

tab.addEventListener("click", ({ target }) => {
  if (!target.closest("a, button")) target.closest(".bubble")?.querySelector(".show-route")?.click();
});
$("#save").before(h("button", { onclick: openTab }, "Talk to it"));

function openTab() {
  showTab("talk-tab");
  chat.focus();
}

builder.on("change", drawChanged);
builder.on("load", () => chat.clear());
