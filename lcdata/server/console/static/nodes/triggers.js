// A node's triggers, each with its last and next firing.

import { route } from "../api.js";
import { formatTime, h } from "../dom.js";

const figure = (label, value) => h("div", {}, h("small", {}, label), value);
const time = (iso) => h("time", { datetime: iso }, formatTime(iso));

function lastFiring({ last_firing, last_run_id }, index) {
  if (!last_firing) return "Never";
  if (!last_run_id) return time(last_firing);
  return h("a", { href: route`/runs?run=${last_run_id}`, "data-key": `trigger ${index}` }, time(last_firing));
}

function triggerRow(trigger, index) {
  const isSchedule = trigger.kind === "schedule";
  const label = isSchedule ? `Schedule, ${trigger.timezone}` : `Webhook, ${trigger.scheme}`;
  const next = trigger.next_firing ? time(trigger.next_firing) : "Never";
  return [
    h("div.figures", {},
      figure(label, h("code", {}, isSchedule ? trigger.schedule : `POST ${trigger.path}`)),
      figure("Last firing", lastFiring(trigger, index)),
      figure("Next firing", isSchedule ? next : "At the next delivery")),
    trigger.problem && h("p.warning", {}, trigger.problem),
  ];
}

export function triggersCard(triggers) {
  return triggers.length > 0 && h("section.card.stack", { "aria-label": "Triggers" }, h("h2", {}, "Triggers"), triggers.map(triggerRow));
}
