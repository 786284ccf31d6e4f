// One wait: its question, its form, and what became of it.

import { get, post, route } from "../api.js";
import { formatTime, h, setChildren } from "../dom.js";
import { paramsLink } from "../url.js";
import { answerForm, doubtForm } from "./forms.js";
import { relativeTime } from "./time.js";

const KINDS = { wait: "question", approval: "tool call", in_doubt: "in doubt" };
const URGENT_MS = 3_600_000;

export const keyOf = (wait) => JSON.stringify([wait.run_id, wait.path, wait.since]);

export async function openWaitsOf(runId) {
  const waits = [];
  let cursor = "";
  do {
    const page = await get(`/api/waits?${new URLSearchParams({ run_id: runId, limit: 1000, cursor })}`);
    waits.push(...page.waits);
    cursor = page.next_cursor;
  } while (cursor);
  return waits;
}

// Returns null if the user may not read the run, or it is no longer stored.
async function readStep(wait) {
  if (!wait.may_read_run) return null;
  try {
    return await get(route`/api/runs/${wait.run_id}/step?path=${wait.path}`);
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}

function describeEnd(step) {
  if (step?.answered_by) return `It was answered by ${step.answered_by}.`;
  if (step?.error_code === "timeout") return "Its deadline passed.";
  if (step?.status === "cancelled") return "It was cancelled.";
  return "It has been answered or cancelled, or its deadline has passed.";
}

const fact = (name, ...value) => h("div", {}, h("dt", {}, name), h("dd", {}, value));

export class WaitCard {
  isFinished = false;
  #wait;
  #onFinish;
  #isSending = false;
  #isReplyLost = false;
  #unexplained = null; // the notice of a wait that ended elsewhere, while its run's record does not yet say how
  #deadline = h("span");
  #notice = h("p", { role: "status", tabindex: -1 });
  #controls = h("fieldset", { "aria-label": "Your answer" });

  constructor(wait, onFinish) {
    this.#wait = wait;
    this.#onFinish = onFinish;
    this.key = keyOf(wait);
    const send = (answer, outcome) => this.#send(answer, outcome);
    this.#controls.append(wait.reason === "in_doubt" ? doubtForm(() => readStep(wait), send) : answerForm(wait.input, send));
    const runUrl = `/runs?${new URLSearchParams({ run: wait.run_id, step: wait.path })}`;
    this.element = h("article.wait.card.stack", { "data-reason": wait.reason },
      h("header.row", {},
        h("h2", {}, paramsLink({ run: wait.run_id, step: wait.path, cursor: null }, wait.node, h("span.muted", {}, ` / ${wait.path}`))),
        h("span.badge", { "data-is": wait.reason === "in_doubt" ? "unmet" : "suspended" }, KINDS[wait.reason]),
        h("span.gap"),
        wait.may_read_run && h("a", { href: runUrl }, "Open the run")),
      h("p.prompt", {}, wait.prompt || "This step waits for your answer."),
      h("dl.facts", {},
        fact("Started by", wait.client || "anonymous"),
        fact("Waiting since", formatTime(wait.since)),
        fact("Deadline", this.#deadline),
        wait.env !== "default" && fact("Environment", wait.env),
        wait.approvers.length > 0 && fact("Approvers", wait.approvers.join(", "))),
      this.#controls,
      this.#notice);
    this.drawDeadline();
  }

  drawDeadline() {
    const { deadline } = this.#wait;
    const remaining = deadline && !this.isFinished ? `, ${relativeTime(deadline)}` : "";
    this.#deadline.textContent = deadline ? formatTime(deadline) + remaining : "None";
    this.#deadline.classList.toggle("urgent", Boolean(remaining) && new Date(deadline) - Date.now() < URGENT_MS);
  }

  // Called after each listing, with whether it held this wait.
  async update(isListed) {
    if (this.#unexplained) return this.#explain(this.#unexplained);
    if (this.isFinished || this.#isSending || (isListed && !this.#isReplyLost)) return;
    const isOpen = (await openWaitsOf(this.#wait.run_id)).some((wait) => keyOf(wait) === this.key);
    if (this.isFinished || this.#isSending) return;
    if (!isOpen) {
      await this.#endedElsewhere(this.#isReplyLost ? "The reply to your answer was lost, but this no longer waits." : "This no longer waits.");
    } else if (this.#isReplyLost) {
      this.#isReplyLost = false;
      this.#tell("warning", "Your answer has not arrived, and this still waits. Send it again.");
    }
  }

  async #send(answer, outcome) {
    if (this.#isSending || this.isFinished) return;
    this.#isSending = true;
    this.#tell("muted", "Sending…");
    try {
      await post(route`/api/runs/${this.#wait.run_id}/resume`, { ...answer, path: this.#wait.path, detach: true });
      this.#finish("good", `${outcome} The run goes on.`);
    } catch (error) {
      await this.#report(error);
    } finally {
      this.#isSending = false;
    }
    if (this.#isReplyLost) await this.update(true).catch(() => {}); // if the server is away, the next listing asks again
  }

  async #report(error) {
    if (error.status === 409) {
      const verdict = this.#isReplyLost ? "This answer was not used; the one that you sent before may have been." : "Your answer was not used.";
      await this.#endedElsewhere(verdict);
    } else if (error.status < 500) {
      this.#tell("fault", `Your answer was refused: ${error.message}`);
      if (error.status === 401) throw error;
    } else {
      this.#isReplyLost = true;
      this.#tell("warning", "No reply came, so your answer may or may not have arrived. It is safe to send it again: only the first counts.");
    }
  }

  async #endedElsewhere(verdict) {
    this.#finish("warning", `${verdict} ${describeEnd(null)}`);
    this.#unexplained = verdict;
    await this.#explain(verdict);
  }

  async #explain(verdict) {
    const step = await readStep(this.#wait);
    if (!step || step.answered_by || ["completed", "failed", "cancelled"].includes(step.status)) this.#unexplained = null;
    this.#tell("warning", `${verdict} ${describeEnd(step)}`);
  }

  #finish(tone, text) {
    const hadFocus = this.#controls.contains(document.activeElement);
    this.isFinished = this.#controls.disabled = true;
    this.element.classList.add("finished");
    this.drawDeadline();
    this.#tell(tone, text);
    if (hadFocus) this.#notice.focus();
    this.#onFinish();
  }

  #tell(tone, text) {
    this.#notice.className = `outcome ${tone}`;
    if (this.#notice.textContent !== text) setChildren(this.#notice, text);
  }
}
