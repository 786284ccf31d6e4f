// Talking to a Druid. It uses its own mind, which then opens, unless the user chooses the open one.

import { get } from "../api.js";
import { $, h, option, setChildren, truncate } from "../dom.js";
import { param } from "../url.js";
import { connectMessageForm } from "./message-form.js";
import { isMind } from "./mind.js";
import { openGraph } from "./place.js";

const [select, choice, status] = [$("#tell select"), $("#other-mind"), $("#thinking")];
let shown = {};

export async function listDruids() {
  const names = (await get("/api/nodes")).nodes.filter((node) => node.type === "druid").map((node) => node.name);
  const chosen = select.value;
  setChildren(select, names.map((name) => option(name)));
  select.value = [chosen, shown.name].find((name) => names.includes(name)) ?? names[0];
  select.hidden = names.length < 2;
  $("#tell").hidden = !names.length;
  offerMind(shown);
}

// Offers the open graph as the Druid's mind, if it is a mind of another name.
export function offerMind(graph) {
  if (graph.name !== shown.name) {
    $("input", choice).checked = false;
    if ([...select.options].some((it) => it.value === graph.name)) select.value = graph.name;
  }
  shown = graph;
  choice.hidden = $("input", choice).disabled = !select.value || !isMind(graph.mind) || graph.name === select.value;
  $("span", choice).textContent = `Use “${graph.name}” instead of its own mind`;
}

function begin({ message, druid, mind }) {
  const graph = param("graph");
  setChildren(status, "Thinking…");
  return {
    node: druid,
    input: mind ? { message, mind: graph } : { message },
    onEvent: (event) => event.event === "thought" && setChildren(status, `${event.kind}: ${truncate(event.text, 200)}`),
    onOutput(output) {
      setChildren(status, h("p.answer", { tabindex: 0 }, output.response));
      const hasStayed = param("graph") === graph && param("tab") === "mind";
      if (hasStayed && output.mind && output.mind !== graph) openGraph(output.mind, "mind");
    },
    onFailure: (element) => setChildren(status, element),
  };
}

export function connectDruid(refresh) {
  connectMessageForm($("#tell"), begin, refresh);
  select.onchange = () => offerMind(shown);
}
