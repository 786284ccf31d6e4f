// A form that sends one message at a time to a node, and can cancel its run.

import { runNode } from "../api.js";
import { $, h, onSubmit } from "../dom.js";
import { env } from "../shell.js";

const PLACE_IN_BATCH = /^step "[^"]*": operations\[\d+\]: /; // the user wrote a sentence, and never saw the batch

// `begin(values)` returns the `node` and `input` of the run, `onEvent(event)`, `onOutput(output)`, and `onFailure(element)`.
export function connectMessageForm(form, begin, refresh) {
  const [cancel, box] = [$(".cancel", form), form.elements.message];
  let running = null;

  function setRunning(controller) {
    running = controller;
    if (document.activeElement === cancel) box.focus();
    cancel.hidden = !running;
    $(".primary", form).ariaDisabled = Boolean(running);
  }

  cancel.onclick = () => running.abort();
  onSubmit(form, async (values) => {
    if (running || !values.message.trim()) return;
    const { node, input, onEvent, onOutput, onFailure } = begin(values);
    setRunning(new AbortController());
    box.value = "";
    try {
      onOutput(await runNode(node, { input, env: env() }, onEvent, running.signal));
    } catch (error) {
      box.value ||= values.message;
      onFailure(running.signal.aborted ? h("em", {}, "Cancelled.") : h("span.fault", {}, error.message.replace(PLACE_IN_BATCH, "")));
    }
    setRunning(null);
    await refresh();
  });
}
