// What a step sent to a model, and the tools that the model called.

import { h, valueView } from "../dom.js";

export function toolCallView({ name, arguments: given, result, failed }) {
  return h("div.stack.step-part", {},
    h("p", {}, h("strong", {}, name), failed && h("span.fault", {}, " failed")),
    valueView(given, `${name}-arguments.json`),
    result != null && [h("small", {}, "gave"), valueView(result, `${name}-result.txt`)]);
}

// Each request is stored as the messages that it adds to the first `repeats` of the one before.
export function promptsView(prompts) {
  let messages = [];
  const requests = prompts.map((prompt) => {
    messages = [...messages.slice(0, prompt.repeats), ...prompt.messages];
    return { ...prompt, messages };
  });
  return requests.length > 0 && requests.map((request, index) => requestView(request, index, requests.length));
}

function requestView({ provider, model, system, tools, messages, cut }, index, count) {
  const title = `Request ${index + 1} of ${count}, to ${[provider, model].filter(Boolean).join("/")}`;
  const content = () => h("div.stack.step-part", {},
    cut && h("p.warning", {}, "Some of this prompt was too long to keep."),
    system && messageView({ role: "system", content: system }),
    messages.map(messageView),
    tools?.length > 0 && h("p.muted", {}, `Tools offered: ${tools.join(", ")}`));
  const details = h("details", { open: index === count - 1 }, h("summary", {}, title));
  details.addEventListener("toggle", () => details.append(content()), { once: true });
  return details;
}

function messageView({ role, content, tool_calls }) {
  return h("div.stack.step-part.prompt-message", {},
    h("small", {}, role), content && valueView(content, `${role}-message.txt`), tool_calls?.map(toolCallView));
}
