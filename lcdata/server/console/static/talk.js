// The Talk page: a spoken or typed conversation with a voice pipeline.

import { get, route } from "./api.js";
import { $, appendMessage, emptyState, formatDuration, getQueryParam, h, notify, onSubmit, option, setChildren, setQueryParam } from "./dom.js";
import { env } from "./shell.js";
import { VoiceSession } from "./voice-session.js";

const log = $("#turns");
const replies = new Map(); // by run id
let session, transcriptBubble; // the bubble shows what the user is saying now
let lastTyped = "";

const setState = (text) => ($("#state").textContent = text);

function replyFor(id) {
  if (!replies.has(id)) {
    const reply = { text: h("p"), notes: h("div.stages") };
    replies.set(id, { ...reply, bubble: appendMessage(log, "theirs", reply.text, reply.notes) });
  }
  return replies.get(id);
}

// Returns the elements that show a turn's latency. Each stage is timed from the end of the previous one.
function latencyBreakdown({ transcript_ms, first_token_ms, first_audio_ms, run_id }) {
  const marks = [["transcript", transcript_ms], ["first token", first_token_ms], ["speech", first_audio_ms]].filter(([, ms]) => ms != null);
  return [
    first_audio_ms != null && h("strong", {}, `${formatDuration(first_audio_ms)} to first audio`),
    marks.map(([name, ms], n) => h("span", {}, `${name} ${formatDuration(Math.max(0, ms - (marks[n - 1]?.[1] ?? 0)))}`)),
    h("a", { href: route`/runs?run=${run_id}`, target: "_blank" }, "run"),
  ].flat().filter(Boolean);
}

const HANDLERS = {
  ready: () => setState("Connected"),
  speech_started: () => setState("Hearing you"),
  speech_ended: () => setState("Thinking"),
  error: (event) => notify(event.error, "fault"),
  transcript(event) {
    if (event.text && event.text !== lastTyped) (transcriptBubble ??= appendMessage(log, "mine")).textContent = event.text;
    if (event.final) [transcriptBubble, lastTyped] = [null, ""];
  },
  chunk(event) {
    if (event.kind !== "audio") return;
    const reply = replyFor(event.run_id);
    if (event.text && reply.lastSentence !== (reply.lastSentence = `${event.path} ${event.text_end}`)) reply.text.append(`${event.text} `);
    setState("Answering");
  },
  run_completed(event) {
    if (event.output?.response && !replies.has(event.run_id)) replyFor(event.run_id).text.append(event.output.response);
  },
  interrupted(event) {
    const reply = replies.get(event.run_id);
    if (reply) setChildren(reply.text, event.heard, h("em", {}, " — interrupted"));
  },
  turn_completed(event) {
    if (event.error) replyFor(event.run_id).text.append(h("span.fault", {}, event.error));
    replies.get(event.run_id)?.notes.append(...latencyBreakdown(event));
    setState(session.microphone ? "Listening" : "Connected");
  },
};

function drawControls() {
  $("#start").textContent = session?.microphone ? "End" : "Start talking";
  $("#interrupt").disabled = !session;
  $("#node").disabled = Boolean(session);
}

async function connect() {
  session ??= new VoiceSession($("#node").value, env(), {
    onEvent(event) {
      HANDLERS[event.event]?.(event);
      log.scrollTop = log.scrollHeight;
    },
    onLevel: (level) => ($("#level").value = level),
    onEnd() {
      session = transcriptBubble = null;
      $("#level").value = 0;
      setState("Not connected");
      drawControls();
    },
  });
  drawControls();
  await session.opened;
}

$("#start").onclick = async () => {
  if (session?.microphone) return session.socket.close();
  $("#start").disabled = true;
  try {
    await connect();
    await session.startMicrophone();
    if (session) setState("Listening");
  } finally {
    $("#start").disabled = false;
    $("#start").focus();
    drawControls();
  }
};
$("#interrupt").onclick = () => session.send({ type: "interrupt" });
$("#node").onchange = () => setQueryParam("node", $("#node").value);
onSubmit($("#typed"), async ({ text }) => {
  await connect();
  session.send({ type: "text", text });
  appendMessage(log, "mine", (lastTyped = text));
  $("#typed").reset();
});

const names = (await get("/api/nodes")).nodes.filter((node) => node.type === "pipeline" && "audio_url" in node.input).map((node) => node.name);
setChildren($("#node"), names.map((name) => option(name))).value = [getQueryParam("node"), "voice_chat", names[0]].find((name) => names.includes(name));
if (!names.length) {
  setChildren(log, emptyState("No voice pipeline", "A pipeline with an audio_url input can hold a conversation. “lcdata init” adds two."));
  for (const control of $(".conversation").querySelectorAll("button, input, select")) control.disabled = true;
}
