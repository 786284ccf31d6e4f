// A form for a node's inputs.

import { field, h, option } from "./dom.js";

const SECRET_FIELDS = ["token", "password", "api_key"];

function control(name, { type = "any", enum: choices, default: defaultValue }) {
  const placeholder = defaultValue == null ? null : typeof defaultValue === "string" ? defaultValue : JSON.stringify(defaultValue);
  choices ??= type.startsWith("bool") ? [true, false] : null;
  if (choices) return h("select", {}, option("", placeholder ? `${placeholder} (default)` : ""), choices.map((choice) => option(choice)));
  if (["int", "integer", "number", "float"].includes(type)) return h("input", { type: "number", step: type.startsWith("int") ? 1 : "any", placeholder });
  if (SECRET_FIELDS.includes(name)) return h("input", { type: "password", autocomplete: "off" });
  if (type === "string" || type === "any") return h("textarea", { rows: 1, placeholder });
  return h("textarea.code", { rows: 1, placeholder: placeholder ?? (type === "object" ? "{ … }" : "[ … ]"), spellcheck: "false" });
}

const asDataUrl = (file) => new Promise((resolve, reject) => {
  const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
  reader.readAsDataURL(file);
});

// Values are sent as text: the server converts them, and names the field if it cannot.
export function inputForm(fields, action, onInput) {
  const controls = Object.entries(fields).map(([name, spec]) => {
    const element = name === "audio_url" ? h("input", { type: "file", accept: "audio/*" }) : control(name, spec);
    element.required = Boolean(spec.required) && spec.default == null;
    const label = [name, " ", h("small", {}, name === "audio_url" ? "audio" : spec.type, !element.required && ", optional")];
    return { name, element, row: field(label, element, spec.description) };
  });
  const errorLine = h("p.fault", { role: "alert", hidden: true });
  const values = async () => {
    const filledIn = controls.filter(({ element }) => element.value !== "");
    return Object.fromEntries(await Promise.all(filledIn.map(async ({ name, element }) => [name, element.files ? await asDataUrl(element.files[0]) : element.value])));
  };
  const form = h("form.stack", { onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit() },
    controls.map(({ row }) => row), errorLine, h("div.row", {}, h("button.primary", { title: "Ctrl+Enter" }, action)));
  form.submitWith = async (handle) => {
    if (!form.reportValidity()) return;
    errorLine.hidden = true;
    try {
      await handle(await values());
    } catch (error) {
      if (!error.status || error.status === 401) throw error;
      Object.assign(errorLine, { textContent: error.message, hidden: false });
    }
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    form.submitWith(onInput);
  };
  return form;
}
