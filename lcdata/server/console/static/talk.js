// The Talk page: a spoken or typed conversation with an agent or a voice pipeline.

import { get, route } from "./api.js";
import { stageTimes } from "./calls/words.js";
import { Chat } from "./chat.js";
import { $, emptyState, failure, formatDuration, h, loading, notify, option, setChildren } from "./dom.js";
import { watch } from "./live.js";
import { VoiceError } from "./microphone.js";
import { onUrlChange, param, setParams } from "./url.js";

const WHAT_CAN_TALK = "An agent, a node with a conversation key, or a pipeline with an audio_url input can hold a conversation.";

const choice = $("#node");
let nodes = null; // those that can talk, once they are loaded
let chosen = null;
let shownName = null; // the name that the log is for
let defaultName; // it is chosen once, so that a new node does not take over the page
let isInCall = false;

const canTalk = (node) => node.conversation || node.type === "agent" || (node.type === "pipeline" && "audio_url" in node.input);

const latencies = ({ first_audio_ms, stages, run_id }) => [
  first_audio_ms != null && h("strong", {}, `${formatDuration(first_audio_ms)} to first audio`),
  stageTimes(stages),
  h("a", { href: route`/runs?run=${run_id}`, target: "_blank" }, "run"),
];

const chat = new Chat($("#chat"), {
  intro: emptyState("Say something", "Start, and speak or type. Speak over a reply to interrupt it."),
  request: () => ({ node: chosen.name, speak: chosen.type === "agent" || undefined, run_events: ["sentence", "run_completed"] }),
  fields: () => chosen.input,
  footer: latencies,
  onError(error) {
    if (error instanceof VoiceError) chat.showNote(error.message, "fault");
    else notify(error.message, "fault");
  },
  onChange(inCall) {
    choice.disabled = isInCall = inCall;
  },
});

// Shows `element` in place of the conversation, or with null the conversation.
function showInstead(element) {
  setChildren($("#instead"), element).hidden = !element;
  $("#chat").hidden = Boolean(element);
}

function wantedName() {
  const names = nodes.map((node) => node.name);
  defaultName ??= names.includes("voice_chat") ? "voice_chat" : names[0];
  return param("node") || defaultName;
}

function draw() {
  if (nodes === null) return;
  const name = wantedName();
  if (name !== shownName) chat.clear();
  shownName = name;
  // A call goes on with the version that it began with, even if the node has been deleted since.
  chosen = nodes.find((node) => node.name === name) ?? (isInCall ? chosen : null);
  setChildren(choice, nodes.map((node) => option(node.name))).value = name ?? "";
  choice.hidden = !nodes.length;
  if (chosen) showInstead(null);
  else if (name) showInstead(emptyState(`There is no voice agent “${name}”`, WHAT_CAN_TALK));
  else showInstead(emptyState("No voice agent", `${WHAT_CAN_TALK} “lcdata init” adds some.`));
}

async function refresh() {
  try {
    nodes = (await get("/api/nodes")).nodes.filter(canTalk);
  } catch (error) {
    if (nodes !== null || error.status === 401) throw error;
    return showInstead(failure(error, refresh));
  }
  draw();
}

choice.onchange = () => setParams({ node: choice.value });
onUrlChange(draw);
showInstead(loading("Loading the agents"));
await watch("nodes", refresh);
