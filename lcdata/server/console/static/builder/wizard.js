// The Wizard in the builder: the start dialog's form drafts an agent, and the chat changes the open draft.

import { runNode } from "../api.js";
import { $, appendMessage, h, onSubmit, setChildren } from "../dom.js";
import { env } from "../shell.js";
import { loadDraft } from "./files.js";
import { builder } from "./state.js";

const OLD_WIZARD = "This project's Wizard is an older one, which drafts whole agents and cannot change one. "
  + "Choose “New or open…” and describe the agent there.";
const TOO_LATE = "The draft changed while I was working, so I left it as it is. Send the request again if you still want it.";

const log = h("div.chat", { role: "log", "aria-label": "Chat with the Wizard", tabindex: 0 });
const field = h("input", { name: "message", "aria-label": "Message to the Wizard", placeholder: "Add a reviewer", autocomplete: "off" });
const sendButton = h("button.primary", {}, "Send");
const cancelButton = h("button", { type: "button", hidden: true, onclick: () => pending?.abort() }, "Cancel");
const form = h("form.row.tight", {}, field, sendButton, cancelButton);
let pending = null; // the AbortController of the chat's request

function askWizard(input, signal) {
  return runNode("wizard", { input: { ...input, task_kind: "agent" }, env: env() }, undefined, signal);
}

function clearChat() {
  pending?.abort();
  const hint = "Say what to change, such as “add a reviewer”, “add a route for refunds” or “make the writer more formal”.";
  setChildren(log, h("div.empty", {}, h("h2", {}, "Ask the Wizard"), h("p", {}, hint)));
}

function setPending(controller) {
  const hadFocus = form.contains(document.activeElement);
  pending = controller;
  sendButton.hidden = controller !== null;
  cancelButton.hidden = controller === null;
  if (hadFocus) field.focus();
}

// Moving a member does not count as an edit, because `replace` keeps each member where it is.
function withoutPlaces(config) {
  return JSON.stringify({ ...config, nodes: config.nodes.map(({ x, y, ...member }) => member) });
}

// Has the Wizard change the draft, and returns what to tell the user.
async function changeDraft(message, signal) {
  const { draft } = builder;
  const wizard = builder.nodes.find((node) => node.name === "wizard");
  if (!wizard) return "This project has no Wizard. The command “lcdata init” adds it.";
  const canChange = Object.hasOwn(wizard.input, "draft");
  if (!canChange && draft.config.nodes.length) return OLD_WIZARD;
  builder.requireValidFields();
  const before = withoutPlaces(draft.config);
  const output = await askWizard(canChange ? { message, draft: builder.config } : { message }, signal);
  if (builder.draft !== draft || withoutPlaces(draft.config) !== before || builder.invalidFields.size) return TOO_LATE;
  const changed = { ...output.draft, name: draft.config.name };
  if (withoutPlaces({ ...draft.config, ...changed }) === before) return output.response;
  draft.replace(changed);
  builder.editor.select({});
  builder.editor.canvas.fit();
  return `${output.response} Undo takes this back.`;
}

onSubmit(form, async ({ message }) => {
  if (pending || !message.trim()) return;
  const controller = new AbortController();
  setPending(controller);
  field.value = "";
  appendMessage(log, "mine", message);
  const reply = appendMessage(log, "theirs", h("em", {}, "Thinking…"));
  try {
    setChildren(reply, await changeDraft(message, controller.signal));
  } catch (error) {
    setChildren(reply, controller.signal.aborted ? "Cancelled. Nothing was changed." : h("span.fault", {}, error.message));
  }
  setPending(null);
  log.scrollTop = log.scrollHeight;
});

onSubmit($("#describe"), async ({ message }) => {
  const [button, status] = [$("#describe button"), $("#describe [role=status]")];
  const controller = new AbortController();
  $("#start-dialog").onclose = () => controller.abort();
  [button.disabled, status.textContent] = [true, "The Wizard is drafting…"];
  try {
    const output = await askWizard({ message }, controller.signal);
    status.textContent = "";
    if (!loadDraft(output.draft, output.draft.name)) return;
    builder.draft.saved = null;
    builder.emit("change");
    appendMessage(log, "mine", message);
    appendMessage(log, "theirs", output.response);
  } catch (error) {
    status.textContent = controller.signal.aborted ? "" : error.message;
  } finally {
    button.disabled = false;
  }
});

setChildren($("#wizard-tab"), log, form);
builder.on("load", clearChat);
clearChat();
