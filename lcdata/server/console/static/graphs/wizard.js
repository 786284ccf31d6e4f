// The chat with the Wizard, which works on the open graph.

import { $, appendMessage, h, setChildren } from "../dom.js";
import { param } from "../url.js";
import { connectMessageForm } from "./message-form.js";

const DRAFT_ADVICE = "That asks for a node. Describe it in the builder, or to “lcdata wizard”.";
const log = $("#chat");

function scrollToEnd() {
  log.scrollTop = log.scrollHeight;
}

function begin({ message, task_kind }) {
  appendMessage(log, "mine", message);
  const reply = appendMessage(log, "theirs", h("em", {}, "Thinking…"));
  function show(content) {
    setChildren(reply, content);
    scrollToEnd();
  }
  return {
    node: "wizard",
    input: { message, graph: param("graph"), task_kind: task_kind || null },
    onEvent: (event) => event.event === "step_started" && show(h("em", {}, `${event.path.replaceAll("/", " › ")}…`)),
    onOutput: (output) => show(output.draft ? DRAFT_ADVICE : output.response),
    onFailure: show,
  };
}

export function connectWizard(refresh) {
  connectMessageForm($("#ask"), begin, refresh);
  new ResizeObserver(scrollToEnd).observe(log); // also when its tab comes back
}
