// A form for a node's inputs.

import { field, h, once, option } from "./dom.js";
import { parseJson } from "./json.js";

const SECRET_NAMES = ["token", "password", "api_key"];
const NUMBER_TYPES = ["int", "integer", "number", "float"];
const MASK = "***"; // what a record has in place of a secret

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function jsonOrText(text) {
  try {
    return parseJson(text);
  } catch {
    return text;
  }
}

const asDataUrl = (file) => new Promise((resolve, reject) => {
  const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
  reader.readAsDataURL(file);
});

// Each kind of control is an `element`, and `read()`, which returns its value, or undefined if it was left empty.

function audioControl(given) {
  const element = h("input", { type: "file", accept: "audio/*" });
  const hint = given && "Choose no file to use the same audio again.";
  return { element, hint, read: () => (element.files.length ? asDataUrl(element.files[0]) : given) };
}

function choiceControl(choices, placeholder, given) {
  const blank = option("", placeholder ? `${placeholder} (default)` : "");
  const element = h("select", {}, blank, choices.map((choice) => option(asText(choice))));
  if (given !== undefined) element.selectedIndex = choices.map(asText).indexOf(asText(given)) + 1;
  return { element, read: () => choices[element.selectedIndex - 1] };
}

function textElement(type, isSecret, placeholder) {
  if (isSecret) return h("input", { type: "password", autocomplete: "off" });
  if (NUMBER_TYPES.includes(type)) return h("input", { type: "number", step: type.startsWith("int") ? 1 : "any", placeholder });
  if (type === "string") return h("textarea", { rows: 1, placeholder });
  if (type === "any") return h("textarea", { rows: 1, placeholder: placeholder ?? "Text or JSON" });
  return h("textarea.code", { rows: 1, placeholder: placeholder ?? (type === "object" ? "{ … }" : "[ … ]"), spellcheck: "false" });
}

// A field that has a type is sent as text: the server converts it, and names the field if it cannot.
function textControl(type, isSecret, placeholder, given) {
  const element = textElement(type, isSecret, placeholder);
  const parse = type === "any" ? jsonOrText : (text) => text;
  const needsQuotes = typeof given === "string" && parse(given) !== given; // such as the string "12"
  if (given !== undefined) element.value = needsQuotes ? JSON.stringify(given) : asText(given);
  const empty = given === "" ? "" : undefined;
  return { element, read: () => (element.value === "" ? empty : parse(element.value)) };
}

function control(name, { type = "any", enum: choices, default: defaultValue, secret }, given) {
  const placeholder = defaultValue == null ? null : asText(defaultValue);
  const isSecret = secret ?? SECRET_NAMES.includes(name);
  if (name === "audio_url") return audioControl(given);
  choices ??= type.startsWith("bool") ? [true, false] : null;
  if (choices) return choiceControl(choices, placeholder, given);
  return textControl(type, isSecret, placeholder, isSecret && given === MASK ? undefined : given);
}

function formRow(name, spec, given) {
  const { element, read, hint } = control(name, spec, given);
  const isRequired = Boolean(spec.required) && spec.default == null;
  element.required = isRequired && !hint;
  element.dataset.key = `input ${name}`;
  const label = [name, " ", h("small", {}, name === "audio_url" ? "audio" : (spec.type ?? "any"), !isRequired && ", optional")];
  return { name, read, element: field(label, element, hint || spec.description) };
}

// `values` fills the form in, and one that is not among `fields` gets a field too.
// The form ignores a submit until `onInput` has settled, unless that `restarts` its work when it is called again.
export function inputForm(fields, action, onInput, { values = {}, restarts = false } = {}) {
  const given = new Map(Object.entries(values ?? {}));
  const specs = new Map(Object.entries(fields));
  const names = new Set([...specs.keys(), ...given.keys()]);
  const rows = [...names].map((name) => formRow(name, specs.get(name) ?? {}, given.get(name) ?? undefined));
  const errorLine = h("p.fault", { role: "alert", hidden: true });
  const button = h("button.primary", { title: "Ctrl+Enter", "data-key": `submit ${action}` }, action);
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit(button);
  const form = h("form.stack", { onkeydown }, rows.map((row) => row.element), errorLine, h("div.row", {}, button));

  form.readValues = async () => {
    const entries = await Promise.all(rows.map(async (row) => [row.name, await row.read()]));
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  };
  form.submitWith = async (handle) => {
    if (!form.reportValidity()) return;
    errorLine.hidden = true;
    try {
      await handle(await form.readValues());
    } catch (error) {
      if (!error.status || error.status === 401) throw error;
      Object.assign(errorLine, { textContent: error.message, hidden: false });
    }
  };
  const submit = (event) => {
    event.preventDefault();
    return form.submitWith(onInput);
  };
  form.onsubmit = restarts ? submit : once(submit);
  return form;
}
