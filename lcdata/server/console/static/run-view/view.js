// One run, kept current: its outcome, its steps on a time line, and the chosen step's details.

import { get, post, route } from "../api.js";
import { emptyState, failure, h, loading, setChildren } from "../dom.js";
import { followRun, watch } from "../live.js";
import { PcmPlayer } from "../pcm-player.js";
import { RunHeader } from "./header.js";
import { runAgain } from "./run-again.js";
import { saveCase } from "./save-case.js";
import { StepDetails } from "./step-details.js";
import { isActive, isUnfinished, Steps } from "./steps.js";
import { StepTree } from "./tree.js";

const DRAW_MS = 150;
const RECHECK_MS = 10_000;
const openRuns = new Set();

// The tree scrolls to the failed step, which it can do only once it has its styles.
const stylesLoaded = new Promise((resolve) => {
  document.head.append(h("link", { rel: "stylesheet", href: "/console/run-view/view.css", onload: resolve, onerror: resolve }));
});

// This does not wait for them, since a refresh lasts as long as its run is active.
async function refreshOpenRuns() {
  for (const run of openRuns) run.refresh();
}

// A run that goes from one wait to the next changes only the waits. No topic has a sleep, or a wait for somebody else.
watch(["runs", "waits"], refreshOpenRuns);
setInterval(() => document.hidden || refreshOpenRuns(), RECHECK_MS);

export class RunView {
  #run;

  // `onStartRun` gets the id of a retry or a new run. A page that keeps the step in its URL gives `onChooseStep`, and calls `choose`.
  constructor(container, { onChooseStep, onStartRun }) {
    this.container = container;
    this.options = {
      isEmbedded: !onChooseStep,
      onChooseStep: onChooseStep ?? ((path) => this.choose(path)),
      onStartRun,
    };
  }

  show(id, path = null) {
    this.stop();
    this.#run = new OpenRun(id, path, this.options);
    setChildren(this.container, this.#run.element);
    return this.#run.refresh();
  }

  choose(path) {
    this.#run?.choose(path);
  }

  stop() {
    this.#run?.close();
  }
}

class OpenRun {
  element = h("div.run-view.stack", {}, loading("Loading the run…"));
  #steps = new Steps();
  #closing = new AbortController();
  #record;
  #values;
  #chosenPath;
  #firstToStream;
  #lastSeq = 0;
  #clockSkewMs = 0; // how far the server's clock is ahead of ours
  #isUpdating = false;
  #isStale = false;
  #player;

  constructor(id, path, { isEmbedded, onChooseStep, onStartRun }) {
    this.id = id;
    this.#chosenPath = path;
    const actions = {
      cancel: (path) => this.#cancel(path),
      retry: async (from) => onStartRun(await retry(id, from)),
      runAgain: async () => runAgain({ ...this.#record, ...(await this.#wholeValues()) }, onStartRun),
      saveCase: () => saveCase(this.#record, [...this.#steps.byPath.values()]),
      playSpeech: (isOn) => this.#playSpeech(isOn),
      wholeValues: () => this.#wholeValues(),
    };
    this.header = new RunHeader(actions, isEmbedded);
    this.tree = new StepTree(this.#steps, { onChoose: onChooseStep, onCancel: actions.cancel });
    this.details = new StepDetails(actions, this.#closing.signal);
    openRuns.add(this);
  }

  close() {
    openRuns.delete(this);
    this.#closing.abort();
    this.#playSpeech(false);
  }

  choose(path) {
    this.#chosenPath = path;
    if (this.#record) this.#draw();
  }

  // Loads the run, and follows it for as long as it is active. A run that has ended does not change.
  async refresh() {
    if (this.#record && !isUnfinished(this.#record)) return;
    this.#isStale = true;
    if (this.#isUpdating) return;
    this.#isUpdating = true;
    try {
      while (this.#isStale) {
        this.#isStale = false;
        await this.#load();
        if (isActive(this.#record) && (await this.#follow())) this.#isStale = true;
      }
    } catch (error) {
      this.#fail(error);
    } finally {
      this.#isUpdating = false;
    }
  }

  #fail(error) {
    if (this.#closing.signal.aborted) return;
    if (error instanceof TypeError || error instanceof ReferenceError) throw error;
    if (this.#record && !error.status) return; // the page says that it is reconnecting, and then refreshes this
    this.#record = null;
    const missing = emptyState("No such run", `The run “${this.id}” is not in the history, or it belongs to another client.`);
    setChildren(this.element, error.status === 404 ? missing : failure(error, () => this.refresh()));
  }

  async #load() {
    const [{ steps, ...record }] = await Promise.all([get(route`/api/runs/${this.id}/outline`, this.#closing.signal), stylesLoaded]);
    if (!this.#record) setChildren(this.element, this.header.element, h("div.run-steps", {}, this.tree.element, this.details.element));
    [this.#record, this.#values] = [record, null];
    this.#steps.load(record, steps);
    this.#draw();
  }

  // Returns whether there were any events, once there are no more.
  async #follow() {
    const after = this.#lastSeq;
    const timer = setInterval(() => document.hidden || this.#draw(), DRAW_MS);
    try {
      for await (const event of followRun(this.id, { after, signal: this.#closing.signal })) this.#apply(event);
    } finally {
      clearInterval(timer);
    }
    return this.#lastSeq > after;
  }

  #apply(event) {
    this.#lastSeq = event.seq;
    this.#clockSkewMs = Math.max(this.#clockSkewMs, Date.parse(event.timestamp) - Date.now());
    if (event.event === "run_started") this.#record.status = "running";
    const step = this.#steps.apply(event);
    if (step?.streamed && isActive(step)) this.#firstToStream ??= step;
    if (event.kind === "audio" && event.data && this.#player) {
      this.#player.add(Uint8Array.from(atob(event.data), (char) => char.charCodeAt(0)).buffer, event.sample_rate);
    }
  }

  #draw() {
    const record = this.#record;
    const chosen = this.#chosenPath ? this.#steps.byPath.get(this.#chosenPath) : this.#stepToOpenAt();
    const start = Date.parse(record.started_at);
    const elapsed = isActive(record) ? Math.max(0, Date.now() + this.#clockSkewMs - start) : record.duration_ms;
    this.header.draw(record, elapsed);
    this.tree.draw(chosen, { start, total: Math.max(elapsed ?? this.#lastKnownTime() - start, 0.001) });
    this.details.draw(record, chosen, this.#chosenPath);
  }

  // A run that passes a limit of its own, such as its timeout, has no failed step: it cancels those that are active.
  #stepToOpenAt() {
    const [{ status, failed_step, waiting }, { byPath, roots }] = [this.#record, this.#steps];
    const stopped = () => (status === "failed" ? [...byPath.values()].findLast((step) => step.status === "cancelled") : null);
    return byPath.get(failed_step ?? waiting[0]?.path) ?? this.#firstToStream ?? stopped() ?? roots[0];
  }

  // A run that is suspended, or was lost to a crash, has no duration.
  #lastKnownTime() {
    return [...this.#steps.byPath.values()].reduce((last, step) => Math.max(last, Date.parse(step.started_at) + (step.duration_ms ?? 0)), 0);
  }

  // The outline leaves out a large input or output.
  async #wholeValues() {
    const { input, output, omitted } = this.#record;
    if (!Object.keys(omitted).length) return { input, output };
    return (this.#values ??= await get(route`/api/runs/${this.id}/values`, this.#closing.signal));
  }

  async #cancel(path) {
    await post(route`/api/runs/${this.id}/cancel`, { path });
    this.refresh();
  }

  #playSpeech(isOn) {
    this.#player?.context.close();
    this.#player = isOn ? new PcmPlayer() : null;
  }
}

// Returns the new run's id. The server refuses a request that comes twice, since it has the same id.
async function retry(id, from) {
  const run_id = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
  return (await post(route`/api/runs/${id}/retry`, { from, run_id, detach: true })).run_id;
}
