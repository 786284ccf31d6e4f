// Every trigger, with its last and next firing.

import { get, token } from "../api.js";
import { failure, formatTime, h, loading, setChildren } from "../dom.js";
import { watch } from "../live.js";
import { info } from "../shell.js";

function describe(trigger) {
  if (trigger.kind === "webhook") return [h("code", {}, `POST ${trigger.path}`), h("small", {}, ` ${trigger.scheme}`)];
  return [h("code", {}, trigger.schedule), h("small", {}, ` ${trigger.timezone}`)];
}

function row(node, trigger, index) {
  const client = `trigger:${node.name}`;
  const mayReadRuns = info.admin || info.client === client || !token(); // a server that needs no token shows every run
  const link = (query, label, key) => h("a", { href: `/runs?${new URLSearchParams(query)}`, "data-key": `${node.name} ${index} ${key}` }, label);
  let last = trigger.last_firing ? formatTime(trigger.last_firing) : "Never";
  if (mayReadRuns && trigger.last_run_id) last = link({ run: trigger.last_run_id }, last, "last");
  const next = trigger.kind === "webhook" ? "At the next delivery" : trigger.next_firing ? formatTime(trigger.next_firing) : "Never";
  return h("li", {},
    h("div", {}, h("strong", {}, node.name), h("p", {}, describe(trigger))),
    h("dl.facts", {},
      h("div", {}, h("dt", {}, "Last fired"), h("dd", {}, last)),
      h("div", {}, h("dt", {}, "Next"), h("dd", {}, next))),
    mayReadRuns && link({ client, node: node.name }, "Its runs", "runs"),
    trigger.problem && h("p.warning", {}, trigger.problem));
}

export function showTriggers(element) {
  let hasTriggers = false;
  async function refresh() {
    try {
      const { nodes } = await get("/api/nodes");
      const rows = nodes.flatMap((node) => node.triggers.map((trigger, index) => row(node, trigger, index)));
      hasTriggers = rows.length > 0;
      const none = h("p.muted", {}, "No node has a trigger. A node's ", h("code", {}, "triggers"), " start it by webhook or on a schedule.");
      setChildren(element, hasTriggers ? h("ul.triggers", {}, rows) : none);
    } catch (error) {
      if (error.status === 401) throw error;
      setChildren(element, failure(error, refresh));
    }
  }
  setChildren(element, loading("Loading triggers"));
  watch("nodes", refresh);
  watch("runs", async () => hasTriggers && refresh());
}
