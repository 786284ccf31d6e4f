import { get, route } from "./api.js";
import { Call } from "./voice-session.js";
import { $, duration, empty, fill, h, notify, onSubmit, option, parameter, say, setParameter } from "./dom.js";
import { env } from "./shell.js";

const log = $("#turns");
const replies = new Map(); // by run
let call, heard; // `heard` is the bubble of what the person is saying
let typed = "";

const setState = (text) => ($("#state").textContent = text);

function replyOf(id) {
  if (!replies.has(id)) {
    const reply = { text: h("p"), notes: h("div.stages") };
    replies.set(id, { ...reply, bubble: say(log, "theirs", reply.text, reply.notes) });
  }
  return replies.get(id);
}

// Each stage is the time since the one before it.
function stages({ transcript_ms, first_token_ms, first_audio_ms, run_id }) {
  const marks = [["transcript", transcript_ms], ["first token", first_token_ms], ["speech", first_audio_ms]].filter(([, ms]) => ms != null);
  return [
    first_audio_ms != null && h("strong", {}, `${duration(first_audio_ms)} to first audio`),
    marks.map(([name, ms], n) => h("span", {}, `${name} ${duration(Math.max(0, ms - (marks[n - 1]?.[1] ?? 0)))}`)),
    h("a", { href: route`/runs?run=${run_id}`, target: "_blank" }, "run"),
  ].flat().filter(Boolean);
}

const HANDLERS = {
  ready: () => setState("Connected"),
  speech_started: () => setState("Hearing you"),
  speech_ended: () => setState("Thinking"),
  error: (event) => notify(event.error, "fault"),
  transcript(event) {
    if (event.text && event.text !== typed) (heard ??= say(log, "mine")).textContent = event.text;
    if (event.final) [heard, typed] = [null, ""];
  },
  chunk(event) {
    if (event.kind !== "audio") return;
    const reply = replyOf(event.run_id);
    if (event.text && reply.said !== (reply.said = `${event.path} ${event.text_end}`)) reply.text.append(`${event.text} `);
    setState("Answering");
  },
  run_completed(event) {
    if (event.output?.response && !replies.has(event.run_id)) replyOf(event.run_id).text.append(event.output.response);
  },
  interrupted(event) {
    const reply = replies.get(event.run_id);
    if (reply) fill(reply.text, event.heard, h("em", {}, " — interrupted"));
  },
  turn_completed(event) {
    if (event.error) replyOf(event.run_id).text.append(h("span.fault", {}, event.error));
    replies.get(event.run_id)?.notes.append(...stages(event));
    setState(call.microphone ? "Listening" : "Connected");
  },
};

function drawControls() {
  $("#start").textContent = call?.microphone ? "End" : "Start talking";
  $("#interrupt").disabled = !call;
  $("#node").disabled = Boolean(call);
}

async function connect() {
  call ??= new Call($("#node").value, env(), {
    onEvent(event) {
      HANDLERS[event.event]?.(event);
      log.scrollTop = log.scrollHeight;
    },
    onLevel: (level) => ($("#level").value = level),
    onEnd() {
      call = heard = null;
      $("#level").value = 0;
      setState("Not connected");
      drawControls();
    },
  });
  drawControls();
  await call.opened;
}

$("#start").onclick = async () => {
  if (call?.microphone) return call.socket.close();
  $("#start").disabled = true;
  try {
    await connect();
    await call.listen();
    if (call) setState("Listening");
  } finally {
    $("#start").disabled = false;
    $("#start").focus();
    drawControls();
  }
};
$("#interrupt").onclick = () => call.send({ type: "interrupt" });
$("#node").onchange = () => setParameter("node", $("#node").value);
onSubmit($("#typed"), async ({ text }) => {
  await connect();
  call.send({ type: "text", text });
  say(log, "mine", (typed = text));
  $("#typed").reset();
});

const names = (await get("/api/nodes")).nodes.filter((node) => node.type === "pipeline" && "audio_url" in node.input).map((node) => node.name);
fill($("#node"), names.map((name) => option(name))).value = [parameter("node"), "voice_chat", names[0]].find((name) => names.includes(name));
if (!names.length) {
  fill(log, empty("No voice pipeline", "A pipeline with an audio_url input can hold a conversation. “lcdata init” adds two."));
  for (const control of $(".conversation").querySelectorAll("button, input, select")) control.disabled = true;
}
