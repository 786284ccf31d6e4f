// Says how a saved agent can be reached.

import { $, h, setChildren } from "../dom.js";
import { builder } from "./state.js";

const [section, toggle] = [$("#reach"), $("#use")];

// A conversation gives an agent its message and history, so one that needs any other input cannot simply be called.
function extraInputs(node) {
  return (node?.input_schema.required ?? []).filter((name) => !["message", "history"].includes(name));
}

function ways(name) {
  const extra = extraInputs(builder.nodes.find((node) => node.name === name)).map((input) => ` -i ${input}=…`).join("");
  const way = (title, ...how) => h("div", {}, h("strong", {}, title), h("div", {}, how));
  const command = (text) => h("code", {}, text);
  const page = h("a", { href: `/?${new URLSearchParams({ node: name })}` }, "Run it on the Nodes page");
  return [
    way("In this browser", page),
    way("Chat, in a terminal", command(`lcdata talk ${name} --text${extra}`)),
    way("Try a phone call, in a terminal", command(`lcdata talk ${name} --phone${extra}`)),
    way("From another program", command(`POST ${location.origin}/api/nodes/${name}/run`)),
  ];
}

export function showReach(isShown = true) {
  if (isShown) setChildren(section, ways(builder.file.name));
  section.hidden = !isShown;
  toggle.setAttribute("aria-expanded", isShown);
}

toggle.onclick = () => showReach(section.hidden);
builder.on("load", () => showReach(false));
builder.on("change", () => (toggle.hidden = !builder.file.name));
