// The top of a run: what it is, what can be done with it, and its error or answer.

import { route } from "../api.js";
import { badge, failure, formatCost, formatDuration, formatTime, h, loading, once, setChildren, valueView } from "../dom.js";
import { info } from "../shell.js";
import { audioPlayer } from "./audio.js";
import { actionButton, canRetry, figure, tokensOf } from "./parts.js";
import { isActive, isUnfinished, lostItsSteps, statusOf } from "./steps.js";

const MAX_ANSWER_CHARS = 20_000;
const LOST_STEPS = "Only the start of this run was stored. It may have gone further than its steps show, and written or spent more.";

export class RunHeader {
  element = h("div.stack.run-header");
  #clock = h("span");
  #drawn;

  constructor(actions, isEmbedded) {
    Object.assign(this, { actions, isEmbedded });
    const box = h("input", { type: "checkbox", "data-key": "speech", onchange: () => actions.playSpeech(box.checked) });
    this.speech = h("label.check", {}, box, "Play speech");
  }

  draw(record, elapsedMs) {
    this.#clock.textContent = formatDuration(elapsedMs) || (record.status === "suspended" ? "waiting" : "unknown");
    const state = JSON.stringify([record.status, record.waiting]);
    if (state === this.#drawn) return;
    this.#drawn = state;
    setChildren(this.element,
      h("div.row", {}, h(this.isEmbedded ? "h2" : "h1", {}, record.node), badge(statusOf(record)), h("span.gap"), this.#buttons(record)),
      record.error && h("p.fault.run-outcome", { role: "alert", tabindex: 0 }, record.error),
      lostItsSteps(record) && h("p.warning", {}, LOST_STEPS),
      record.waiting.map(waitNotice),
      record.status === "completed" && this.#value(record, "output", (output) => outputView(output, record.run_id)),
      this.#figures(record),
      this.#links(record),
      h("div.row.run-folds", {}, this.#input(record), warningsView(record.warnings)));
  }

  #buttons(record) {
    const { actions } = this;
    if (isUnfinished(record)) {
      const cancel = h("button.danger", { onclick: once(() => actions.cancel()), "data-key": "cancel" }, "Cancel run");
      return [isActive(record) && this.speech, cancel];
    }
    const canBeCase = info.admin && record.status !== "cancelled" && record.error_code !== "interrupted" && !record.conversation_id;
    return [
      canRetry(record) && actionButton("Retry", () => actions.retry()),
      actionButton("Run again…", actions.runAgain),
      canBeCase && actionButton("Save as a test case…", actions.saveCase),
    ];
  }

  #figures(record) {
    return h("div.figures", {},
      figure("Started", formatTime(record.started_at)),
      figure("Time", this.#clock),
      Object.entries(record.first_chunk_ms).map(([kind, ms]) => figure(`First ${kind}`, formatDuration(ms))),
      figure("Tokens", tokensOf(record)),
      figure("Cost", formatCost(record)),
      figure("Error code", record.error_code !== "failed" && record.error_code),
      figure("Environment", record.env !== "default" && record.env));
  }

  #links({ run_id, conversation_id, retry_of, status }) {
    return h("div.row.run-links", {}, h("code", { title: "The run's id" }, run_id),
      this.isEmbedded && h("a", { href: route`/runs?run=${run_id}` }, "Open in Runs"),
      conversation_id && h("a", { href: route`/calls?call=${conversation_id}` }, "Its call"),
      retry_of && h("a", { href: route`/runs?run=${retry_of}` }, "The run that it retries"),
      status === "suspended" && h("a", { href: "/approvals" }, "Go to Approvals"));
  }

  #input(record) {
    const view = (input) => [valueView(input, `${record.run_id}-input.json`), audioPlayer(input)];
    const details = h("details", {}, h("summary", { "data-key": "input" }, "The run's input"));
    details.addEventListener("toggle", () => details.append(this.#value(record, "input", view)), { once: true });
    return details;
  }

  // Shows the run's input or output, which is fetched first if it is large.
  #value(record, name, view) {
    const element = h("div.stack", {}, record.omitted[name] ? loading(`Loading the ${name}…`) : view(record[name]));
    const load = () => this.actions.wholeValues().then(
      (values) => setChildren(element, view(values[name])),
      (error) => setChildren(element, failure(error, load)));
    if (record.omitted[name]) load();
    return element;
  }
}

function outputView(output, runId) {
  const answer = typeof output?.response === "string" && output.response.length <= MAX_ANSWER_CHARS && output.response;
  return [
    answer && h("p.answer.run-outcome", { tabindex: 0 }, answer),
    audioPlayer(output),
    h("details", { open: !answer }, h("summary", {}, "The run's output"), valueView(output, `${runId}-output.json`)),
  ];
}

function warningsView(warnings) {
  const title = h("summary", {}, warnings.length === 1 ? "1 warning" : `${warnings.length} warnings`);
  return warnings.length > 0 && h("details", {}, title, h("div.stack", {}, warnings.map((warning) => h("p.warning", {}, warning))));
}

function waitNotice({ path, reason, prompt, deadline }) {
  const until = deadline && reason !== "restart" ? `, until ${formatTime(deadline)}` : "";
  return h("p.warning.run-outcome", { tabindex: 0 }, path && h("code", {}, path), ` ${reason.replace("_", " ")}${until}${prompt ? `: ${prompt}` : ""}`);
}
