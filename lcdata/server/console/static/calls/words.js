// How the console words a call's end, length and latency.

import { formatDuration, h } from "../dom.js";

export const STATUSES = { active: "Live", ending: "Ending", ended: "Ended" };
const STAGES = { silence_ms: "wait for silence", stt_ms: "transcription", llm_ms: "model", tts_ms: "speech" };

// By end reason: a label, a sentence without its full stop, and the status whose colour it has.
export const END_REASONS = {
  hang_up: ["Hung up", "The agent hung up", "completed"],
  transfer: ["Transferred", "The caller was transferred", "completed"],
  stop: ["Caller ended", "The caller ended the call", "ended"],
  disconnect: ["Disconnected", "The caller hung up, or lost the connection", "ended"],
  silence: ["Silence", "The caller stayed silent after being prompted", "cancelled"],
  idle: ["Idle", "Nothing was said for too long", "cancelled"],
  max_duration: ["Time limit", "The call reached its longest allowed length", "cancelled"],
  busy: ["Busy", "The line was busy", "cancelled"],
  no_answer: ["No answer", "Nobody answered", "cancelled"],
  voicemail: ["Voicemail", "The call reached voicemail", "cancelled"],
  shutdown: ["Shutdown", "The server shut down during the call", "cancelled"],
  error: ["Error", "An error ended the call", "failed"],
  crash: ["Crash", "The server crashed during the call", "failed"],
};

export function outcomeOf(call) {
  if (call.status === "active") return { label: "Live", sentence: "The call is going on.", tone: "running" };
  const [label, sentence, tone] = END_REASONS[call.end_reason] ?? [call.end_reason, `It ended with ${call.end_reason}`, "ended"];
  if (call.ended_by == null) return { label, sentence: `${sentence}.`, tone };
  return { label, sentence: `${call.ended_by || "An operator"} ended the call.`, tone: "cancelled" };
}

export function outcomeBadge(call) {
  const { label, tone } = outcomeOf(call);
  return h(call.status === "active" ? "span.badge.live" : "span.badge", { "data-is": tone }, label);
}

// As a player shows it: 0:07, 12:30 or 1:02:03.
export function formatClock(ms) {
  const seconds = Math.floor(ms / 1000);
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  const twoDigits = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${twoDigits(minutes)}` : minutes}:${twoDigits(seconds % 60)}`;
}

// Each stage of a turn has its own time. They overlap the wait for silence, so they need not add up to the first audio.
export const stageTimes = (stages) =>
  Object.entries(STAGES).map(([key, name]) => stages[key] != null && h("span", {}, `${name} ${formatDuration(stages[key])}`));
