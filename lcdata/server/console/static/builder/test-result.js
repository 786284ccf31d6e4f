// Draws a test: its answer or its error first, and then what each member did.

import { badge, formatDuration, h, truncate } from "../dom.js";

const STATUS_WORDS = { running: "working", completed: "done", failed: "failed", cancelled: "stopped" };

export function outcome(test) {
  const { record, cause } = test;
  if (record === null) return h("p.muted", {}, "Working…");
  if (record.status === "completed") return h("p.answer", {}, answerOf(test) || "It ended without an answer.");
  if (record.status === "cancelled") return h("p.warning", {}, "The test was stopped.");
  if (record.status !== "failed") return h("p.warning", {}, waitingText(record));
  return h("p.fault", { role: "alert" }, h("strong", {}, cause ? `${cause.member} failed\n` : "The test failed\n"), cause?.error ?? record.error);
}

// A validator that is tested alone gives no answer but its verdict.
function answerOf({ record, member }) {
  return record.output.response || (member !== null && summaryOf(record.output.results[member]));
}

function waitingText({ waiting }) {
  const prompt = waiting?.find((wait) => wait.prompt)?.prompt;
  return prompt ? `It is waiting for an answer: ${prompt}` : "It has not ended yet. Follow it in the details.";
}

function summaryOf(output) {
  if (output == null) return "";
  const fields = { ...output.json, ...output };
  if (typeof fields.valid === "boolean") return [fields.valid ? "Accepted" : "Rejected", fields.reason].filter(Boolean).join(": ");
  if ("intent" in fields) return fields.intent === null ? "No route fits" : `Chose ${fields.intent}`;
  const text = fields.response ?? fields.result ?? fields.text ?? fields;
  return typeof text === "string" ? text : JSON.stringify(text);
}

export function memberRows({ steps }) {
  return steps.map(({ id, status, text, output, error }) => {
    const mark = Object.assign(badge(status), { textContent: STATUS_WORDS[status] });
    const said = error ?? (output ? summaryOf(output) : text);
    return h("li", { "data-is": status }, h("div.row.spread", {}, h("strong", {}, id), mark), said && h("p", {}, truncate(said, 200)));
  });
}

export function detailsLink({ id, record }) {
  const took = record?.duration_ms != null && h("span.muted", {}, formatDuration(record.duration_ms));
  return [h("a", { href: `/runs?${new URLSearchParams({ run: id })}`, target: "_blank" }, "See the details"), took];
}
