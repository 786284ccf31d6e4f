// Follows a run's events, and lights the members that ran and the edges that were followed.

import { builder } from "./state.js";

const STATUSES = { step_started: "running", step_completed: "completed", step_failed: "failed", step_cancelled: "cancelled" };

export class RouteTracker {
  members = new Map(); // id → the status of its last step
  edges = [];
  #runNode = null;
  #agent = null; // the event that started the agent's step

  reset() {
    this.#clear(null);
  }

  // Each time that the agent starts, as in a new turn, its route replaces the last one.
  apply(event) {
    if (event.event === "run_started") this.#runNode = event.node;
    if (this.#startsAgent(event)) this.#clear(event);
    else if (this.#update(event)) this.#show();
  }

  // Whether the event is of a member's own step, and not of one inside it, such as a nested agent's.
  isMemberStep({ run_id, path = "" }) {
    return run_id === this.#agent?.run_id && path.split("/").length === 2 && path.startsWith(`${this.#agent.path}/`);
  }

  isAgentStep({ run_id, path }) {
    return this.#agent !== null && run_id === this.#agent.run_id && path === this.#agent.path;
  }

  // A spoken turn is named after the agent, and has steps for speech beside the agent's.
  #startsAgent({ event, path, node }) {
    return event === "step_started" && !path.includes("/") && node === (this.#runNode ?? node);
  }

  // Returns whether the route has changed.
  #update(event) {
    if (event.event in STATUSES && this.isMemberStep(event)) this.members.set(event.step_id, STATUSES[event.event]);
    else if (event.event === "member_failed" && this.isAgentStep(event)) this.members.set(event.member, "failed");
    else if (event.event === "edge_followed" && this.isAgentStep(event)) this.edges.push({ source: event.source, target: event.target, type: event.type });
    else return false;
    return true;
  }

  #clear(agent) {
    [this.#agent, this.members, this.edges] = [agent, new Map(), []];
    this.#show();
  }

  #show() {
    builder.editor.showRoute({ members: this.members, edges: this.edges });
  }
}
