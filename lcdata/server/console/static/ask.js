// A question in a dialog of its own.

import { h } from "./dom.js";

// Resolves with the label of the chosen button, or "" if the dialog is cancelled. Enter chooses the first.
// `act` is called with that label first. If it throws, the dialog shows why and stays open.
export function ask({ title, content, choices, act = () => {} }) {
  const fault = h("p.fault", { role: "alert", hidden: true });
  const buttons = choices.map((label, index) => h(index ? "button" : "button.primary", { value: label }, label));
  const cancel = h("button.quiet", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h("form.stack", { onsubmit }, h("h2", {}, title), content, fault, h("div.row", {}, buttons, cancel));
  const dialog = h("dialog", { "aria-label": title, oncancel: (event) => isBusy && event.preventDefault() }, form);
  let isBusy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    isBusy = cancel.disabled = true;
    try {
      await act(event.submitter.value);
      dialog.close(event.submitter.value);
    } catch (error) {
      Object.assign(fault, { textContent: error.message, hidden: false });
    } finally {
      isBusy = cancel.disabled = false;
    }
  }

  document.body.append(dialog);
  dialog.showModal();
  form.querySelector("input")?.select();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue);
  }));
}
