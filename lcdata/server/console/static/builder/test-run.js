// One test of the draft: starts its run, and gathers what its members do.

import { get, post, postOnLeaving, route } from "../api.js";
import { cloneJson } from "../json.js";
import { followRun } from "../live.js";
import { env } from "../shell.js";
import { RouteTracker } from "./route.js";

export class TestRun {
  id = null;
  record = null; // set once the run has ended, or waits for something
  steps = []; // each time that a member ran: its id, path, status, and text, output or error
  failures = []; // the member_failed events
  route = new RouteTracker();
  #following = new AbortController();
  #started = null;

  // `member` is the id of the member that is tested alone, if any.
  constructor(name, config, member = null) {
    Object.assign(this, { name, config: cloneJson(config), member });
  }

  // Returns when the run has ended. Throws an AbortError once it is discarded.
  async run(input, onChange) {
    const { signal } = this.#following;
    this.route.reset();
    this.#started = post(route`/api/nodes/${this.name}/draft/run`, { config: this.config, input, env: env() });
    this.id = (await this.#started).run_id;
    signal.throwIfAborted();
    onChange();
    const cancelOnLeaving = () => postOnLeaving(route`/api/runs/${this.id}/cancel`);
    addEventListener("pagehide", cancelOnLeaving); // the run is detached, so that it outlasts a lost connection
    try {
      for await (const event of followRun(this.id, { signal })) {
        if (!this.#isOfStub(event)) this.#apply(event);
        onChange();
      }
    } finally {
      removeEventListener("pagehide", cancelOnLeaving);
    }
    this.record = await get(route`/api/runs/${this.id}`, signal);
    onChange();
  }

  async cancel() {
    const started = await this.#started.catch(() => null);
    if (!started || ["completed", "failed", "cancelled"].includes(this.record?.status)) return;
    try {
      await post(route`/api/runs/${started.run_id}/cancel`);
    } catch (error) {
      if (error.status !== 409) throw error; // it has ended meanwhile
    }
  }

  // Stops following the run, and cancels it.
  discard() {
    this.#following.abort();
    return this.cancel();
  }

  // The failure that ended the run. It is repeated by each member that was waiting for the one that failed.
  get cause() {
    const last = this.failures.at(-1);
    return last && this.record?.error?.includes(last.error) ? this.failures.find(({ error }) => error === last.error) : undefined;
  }

  #isOfStub(event) {
    if (this.member === null) return false;
    return event.type === "Depends On" || (this.route.isMemberStep(event) && event.step_id !== this.member);
  }

  #apply(event) {
    this.route.apply(event);
    if (event.event === "member_failed" && this.route.isAgentStep(event)) this.#addFailure(event);
    if (!this.route.isMemberStep(event)) return;
    if (event.event === "step_started") this.steps.push({ id: event.step_id, path: event.path, status: "running", text: "" });
    const step = this.steps.find(({ path }) => path === event.path);
    if (event.kind === "text") step.text += event.data;
    if (event.event.startsWith("step_") && event.duration_ms != null) {
      Object.assign(step, { status: event.event.slice("step_".length), output: event.output, error: event.error });
    }
  }

  // A member can fail after its step has completed, or before it has one.
  #addFailure(event) {
    this.failures.push(event);
    const failure = { id: event.member, status: "failed", error: event.error };
    const step = this.steps.findLast(({ id }) => id === event.member);
    if (step) Object.assign(step, failure);
    else this.steps.push(failure);
  }
}
