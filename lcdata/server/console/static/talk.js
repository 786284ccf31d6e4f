// The Talk page: a spoken or typed conversation with a voice agent or a voice pipeline.

import { get, route, token } from "./api.js";
import { $, appendMessage, emptyState, formatDuration, getQueryParam, h, notify, onSubmit, option, setChildren, setQueryParam } from "./dom.js";
import { env } from "./shell.js";
import { VoiceCall } from "./voice-call.js";

const STAGES = { silence_ms: "wait for silence", stt_ms: "transcription", llm_ms: "model", tts_ms: "speech" };
const STATES = { connecting: "Connecting", listening: "Listening", thinking: "Thinking", speaking: "Answering" };
const ENDINGS = {
  hang_up: "The agent hung up",
  transfer: "The call ended in a transfer",
  stop: "You ended the call",
  silence: "The call ended after a silence",
  idle: "The call ended because nothing was said",
  max_duration: "The call reached its max_duration",
  shutdown: "The server is stopping",
  error: "The call ended in an error",
};

const log = $("#turns");
const bubbles = new Map(); // by the caption's id, which for a reply is its run's
const spokenRuns = new Set();
let call;

function bubbleFor(id, sender = "theirs") {
  if (!bubbles.has(id)) {
    const [text, fault, stages] = [h("p"), h("span.fault"), h("div.stages")];
    bubbles.set(id, { text, fault, stages, element: appendMessage(log, sender, text, fault, sender === "theirs" && stages) });
  }
  return bubbles.get(id);
}

function showCaption({ id, speaker, text, interrupted }) {
  const bubble = bubbleFor(id, speaker === "caller" ? "mine" : "theirs");
  setChildren(bubble.text, text, interrupted && h("em", {}, " — interrupted"));
  if (!text && !interrupted) bubble.element.remove();
  log.scrollTop = log.scrollHeight;
}

function showNote(text) {
  $(".empty", log)?.remove();
  log.append(h("p.note", {}, text));
  log.scrollTop = log.scrollHeight;
}

// Each stage has its own time. They overlap the wait for silence, so they need not add up to the first audio.
const latencies = ({ first_audio_ms, stages, run_id }) => [
  first_audio_ms != null && h("strong", {}, `${formatDuration(first_audio_ms)} to first audio`),
  Object.entries(STAGES).map(([key, name]) => stages[key] != null && h("span", {}, `${name} ${formatDuration(stages[key])}`)),
  h("a", { href: route`/runs?run=${run_id}`, target: "_blank" }, "run"),
];

const HANDLERS = {
  handed_off: (event) => showNote(`Handed off to ${event.node}`),
  transfer: (event) => showNote(`Transfer to ${event.to}`),
  chunk: (event) => event.kind === "audio" && spokenRuns.add(event.run_id),
  run_completed({ run_id, output }) {
    if (typeof output?.response === "string" && output.response && !spokenRuns.has(run_id)) setChildren(bubbleFor(run_id).text, output.response);
  },
  turn_completed(event) {
    if (event.status === "failed") setChildren(bubbleFor(event.run_id).fault, event.error);
    if (spokenRuns.delete(event.run_id) || bubbles.has(event.run_id)) setChildren(bubbleFor(event.run_id).stages, latencies(event));
    log.scrollTop = log.scrollHeight;
  },
};

function drawControls() {
  const isTyping = call?.state === "listening" && !call.hasMicrophone;
  $("#state").textContent = !call ? "Not connected" : isTyping ? "Connected" : STATES[call.state];
  $("#start").textContent = call?.hasMicrophone ? "End" : "Start talking";
  $("#end").hidden = !call || call.hasMicrophone;
  $("#interrupt").disabled = !call;
  $("#node").disabled = Boolean(call);
}

const currentCall = () => (call ??= new VoiceCall({
  onEvent: (event) => HANDLERS[event.event]?.(event),
  onCaption: showCaption,
  onState: drawControls,
  onLevel: (level) => ($("#level").value = level),
  onError: (error) => notify(error.message, "fault"),
  onEnd(reason) {
    if (call.wasReady) showNote(ENDINGS[reason] ?? "The call ended");
    call = null;
    bubbles.clear();
    spokenRuns.clear();
    drawControls();
  },
}));

const request = () => ({ node: $("#node").value, token: token(), env: env(), run_events: ["sentence", "run_completed"] });

$("#start").onclick = async () => {
  if (call?.hasMicrophone) return call.stop();
  const own = currentCall();
  const opening = own.openMicrophone();
  drawControls();
  try {
    await opening;
    await own.connect(request());
  } catch (error) {
    if (!own.wasReady) own.stop();
    notify(`${error.message} You can still type.`, "fault");
  }
  drawControls();
};
$("#end").onclick = () => {
  call.stop();
  $("#start").focus();
};
$("#interrupt").onclick = () => call.send({ type: "interrupt" });
$("#node").onchange = () => setQueryParam("node", $("#node").value);
onSubmit($("#typed"), async ({ text }) => {
  const own = currentCall();
  drawControls();
  await own.connect(request());
  if (own.state === "ended") return;
  own.send({ type: "text", text });
  $("#typed").reset();
});

const canTalk = (node) => node.conversation || (node.type === "pipeline" && "audio_url" in node.input);
const names = (await get("/api/nodes")).nodes.filter(canTalk).map((node) => node.name);
setChildren($("#node"), names.map((name) => option(name))).value = [getQueryParam("node"), "voice_chat", names[0]].find((name) => names.includes(name));
if (!names.length) {
  setChildren(log, emptyState("No voice agent", "A node with a conversation key, or a pipeline with an audio_url input, can hold a conversation. “lcdata init” adds some."));
  for (const control of $(".conversation").querySelectorAll("button, input, select")) control.disabled = true;
}
