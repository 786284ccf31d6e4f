// The forms that answer a wait. Each calls `send(answer, outcome)`, where `outcome` tells the user what they did.

import { failure, field, formatTime, h, loading, once, setChildren, valueView } from "../dom.js";
import { inputForm } from "../input-form.js";
import { isObject, parseJson } from "../json.js";

const isBoolean = (spec) => ["bool", "boolean"].includes(spec.type);

// The field that two buttons answer: `approved`, or a boolean that is the only field.
function decisionField(fields) {
  const names = Object.keys(fields);
  return names.find((name) => isBoolean(fields[name]) && (name === "approved" || names.length === 1));
}

export function answerForm(fields, send) {
  const decision = decisionField(fields);
  if (decision) return decisionForm(decision, fields, send);
  const action = Object.keys(fields).length ? "Send answer" : "Continue";
  return inputForm(fields, action, (input) => send({ input }, "You answered."));
}

function decisionForm(name, fields, send) {
  const { [name]: spec, ...others } = fields;
  // "Approve" would mislead for a field such as `is_fraud`.
  const isApproval = /^(approved?|ok|accept(ed)?|confirm(ed)?|allow(ed)?)$/i.test(name);
  const [yes, no] = isApproval ? [["Approve", "You approved."], ["Reject", "You rejected."]] : [["Yes", "You said yes."], ["No", "You said no."]];
  const form = inputForm(others, "", () => {}); // Enter in a field chooses neither button
  const button = (selector, value, [label, outcome]) => {
    const decide = () => form.submitWith((input) => send({ input: { ...input, [name]: value } }, outcome));
    return h(selector, { type: "button", onclick: once(decide) }, label);
  };
  const meaning = spec.description || (!isApproval && name);
  const submit = form.querySelector("button.primary");
  submit.hidden = true;
  submit.after(h("div.row", {}, meaning && h("strong", {}, meaning), button("button.primary", true, yes), button("button.danger", false, no)));
  return form;
}

export function doubtForm(readStep, send) {
  return h("div.stack", {},
    h("p", {}, "Nobody knows whether this write took effect. Look at the system that it writes to, and then choose."),
    knownFacts(readStep),
    h("div.choices", {}, repeatChoice(send), outputChoice(send)));
}

function knownFacts(readStep) {
  const element = h("div.stack");
  async function load() {
    setChildren(element, loading("Loading the step"));
    try {
      const step = await readStep();
      if (!step) setChildren(element, h("p.muted", {}, "The step's input is not in the run's record."));
      else setChildren(element, h("h3", {}, `Input of ${step.node}, begun ${formatTime(step.started_at)}`), valueView(step.input ?? {}, "input.json"));
    } catch (error) {
      setChildren(element, failure(error, load));
    }
  }
  load();
  return element;
}

function repeatChoice(send) {
  const repeat = () => send({ action: "repeat" }, "You chose to run the step again.");
  return h("div.stack", {},
    h("strong", {}, "It did not happen"),
    h("p.muted", {}, "The step runs again with this input. If the write did happen after all, it happens twice."),
    h("div.row", {}, h("button", { type: "button", onclick: once(repeat) }, "Run it again")));
}

function parseObject(text) {
  try {
    const value = parseJson(text);
    return isObject(value) ? value : null;
  } catch {
    return null;
  }
}

function outputChoice(send) {
  const text = h("textarea.code", { rows: 1, value: "{}", spellcheck: "false", oninput: () => text.setCustomValidity("") });
  async function skip() {
    const output = parseObject(text.value);
    text.setCustomValidity(output ? "" : 'Give a JSON object, such as {"id": 17}.');
    if (text.reportValidity()) await send({ output }, "You marked the step as done.");
  }
  return h("div.stack", {},
    h("strong", {}, "It did happen"),
    h("p.muted", {}, "The step does not run again. Later steps get the output that you give here."),
    field("Output, as JSON", text),
    h("div.row", {}, h("button", { type: "button", onclick: once(skip) }, "Mark as done")));
}
