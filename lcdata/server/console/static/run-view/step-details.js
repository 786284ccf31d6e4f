// The chosen step: its input and output, and what happened on the way.

import { get, route } from "../api.js";
import { badge, failure, formatCost, formatDuration, h, loading, once, setChildren, valueView } from "../dom.js";
import { audioPlayer } from "./audio.js";
import { actionButton, canRetry, figure, tokensOf } from "./parts.js";
import { promptsView, toolCallView } from "./prompts.js";
import { isActive, statusOf } from "./steps.js";

export class StepDetails {
  #title = h("div.row");
  #streamed = h("pre.step-stream", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Streamed text", hidden: true });
  #body = h("div.stack");
  #step;
  #drawn;
  #requests = 0;

  constructor(actions, signal) {
    Object.assign(this, { actions, signal });
    this.element = h("section.card.stack.step-details", { "aria-label": "The chosen step" }, this.#title, this.#streamed, this.#body);
  }

  // `askedPath` is what was chosen, which may name no step.
  draw(record, step, askedPath) {
    this.#drawStream(step);
    const state = JSON.stringify([record.status, step?.path ?? askedPath, step?.status, step?.retries, step?.provider]);
    if (state === this.#drawn) return;
    const isOtherStep = step !== this.#step;
    [this.#drawn, this.#step] = [state, step];
    if (!step) return this.#drawNoStep(record, askedPath);
    setChildren(this.#title, h("h2", {}, step.path), badge(statusOf(step)), h("span.gap"),
      isActive(step) && h("button.danger", { onclick: once(() => this.actions.cancel(step.path)), "data-key": "cancel" }, "Cancel step"),
      canRetry(record) && actionButton("Retry from here", () => this.actions.retry(step.path)));
    if (step.isLost) return this.#drawNote("This step was not stored before the server stopped. A reload will not show it as it is here.");
    if (isOtherStep) setChildren(this.#body, loading("Loading the step…"));
    this.#load(record.run_id, step.path);
  }

  #drawNoStep(record, askedPath) {
    const none = askedPath ? `This run has no step “${askedPath}”` : "No step has started";
    setChildren(this.#title);
    this.#drawNote(`${none}${isActive(record) ? " yet" : ""}.`);
  }

  #drawNote(text) {
    this.#requests++;
    setChildren(this.#body, h("p.muted", {}, text));
  }

  // A completed step's output has the same text.
  #drawStream(step) {
    const [box, text] = [this.#streamed, (step?.status !== "completed" && step?.streamed) || ""];
    box.hidden = !text;
    if (box.textContent === text) return;
    const isAtEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
    box.textContent = text;
    if (isAtEnd) box.scrollTop = box.scrollHeight;
  }

  async #load(runId, path) {
    const request = ++this.#requests;
    const content = await get(route`/api/runs/${runId}/step?path=${path}`, this.signal).then(
      (step) => detailsOf(step, runId),
      (error) => failure(error, () => this.#load(runId, path)));
    if (request === this.#requests) setChildren(this.#body, content);
  }
}

const section = (title, content) => content && h("section.stack.step-part", {}, h("h3", {}, title), content);

const listOf = (items, view) => items.length > 0 && h("ol.step-events", {}, items.map((item, index) => h("li", {}, view(item, index))));

function detailsOf(step, runId) {
  const valueOf = (name) => step[name] != null && [valueView(step[name], `${runId}-${step.id}-${name}.json`), audioPlayer(step[name])];
  const modelWasAsked = step.usage?.input_tokens > 0 && step.provider;
  return [
    step.error && h("p.fault.run-outcome", { tabindex: 0 }, step.error),
    step.write === "begun" && !isActive(step) && h("p.warning", {}, "This step began a write, which may or may not have happened."),
    figuresOf(step),
    section("Attempts", listOf(step.attempts, (attempt, index) => attemptView(attempt, index === step.attempts.length - 1 && step))),
    section("Fail-overs", listOf(step.failovers, failoverView)),
    section("Input", valueOf("input")),
    section("Output", valueOf("output")),
    section("Tool calls", listOf(step.tool_calls, toolCallView)),
    section("Prompt", step.prompts ? promptsView(step.prompts) : modelWasAsked && h("p.muted", {}, "Prompts need an admin token that allows this node.")),
  ];
}

function figuresOf(step) {
  const { input_tokens, output_tokens, ...otherUsage } = step.usage ?? {};
  return h("div.figures", {},
    figure("Node", step.node),
    figure("Time", formatDuration(step.duration_ms)),
    figure("First chunk", formatDuration(step.first_chunk_ms)),
    figure("Model", step.provider && modelOf(step)),
    figure("Tokens", tokensOf(step)),
    Object.entries(otherUsage).map(([name, amount]) => figure(sentenceCase(name), amount > 0 && amount.toLocaleString("en"))),
    figure("Cost", formatCost(step)),
    figure("Error code", step.error_code !== "failed" && step.error_code),
    figure("Write", step.write),
    figure("Answered by", step.answered_by),
    figure("Reused from", step.reused_from));
}

const sentenceCase = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

const modelOf = ({ provider, model }) => (model ? `${provider}/${model}` : provider);

// The last attempt ends as its step does.
function attemptView({ duration_ms, error }, stepIfLast) {
  const outcome = error ? h("span.fault", {}, error) : stepIfLast && statusOf(stepIfLast);
  return [outcome, " ", h("small", {}, formatDuration(duration_ms))];
}

function failoverView(failover) {
  const { skipped, error, error_code } = failover;
  const what = skipped ? ` was skipped, since ${error}${error_code && ` (${error_code})`}` : [" failed: ", h("span.fault", {}, error)];
  return [h("strong", {}, modelOf(failover)), what];
}
