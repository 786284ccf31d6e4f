// A form for a node's inputs.

import { field, h, option } from "./dom.js";

const SECRETS = ["token", "password", "api_key"];

function control(name, { type = "any", enum: choices, default: usual }) {
  const placeholder = usual == null ? null : typeof usual === "string" ? usual : JSON.stringify(usual);
  choices ??= type.startsWith("bool") ? [true, false] : null;
  if (choices) return h("select", {}, option("", placeholder ? `${placeholder} (default)` : ""), choices.map((choice) => option(choice)));
  if (["int", "integer", "number", "float"].includes(type)) return h("input", { type: "number", step: type.startsWith("int") ? 1 : "any", placeholder });
  if (SECRETS.includes(name)) return h("input", { type: "password", autocomplete: "off" });
  if (type === "string" || type === "any") return h("textarea", { rows: 1, placeholder });
  return h("textarea.code", { rows: 1, placeholder: placeholder ?? (type === "object" ? "{ … }" : "[ … ]"), spellcheck: "false" });
}

const asDataUrl = (file) => new Promise((resolve, reject) => {
  const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
  reader.readAsDataURL(file);
});

// Values go as text: the server converts them, and names the field if it cannot.
export function inputForm(fields, action, onInput) {
  const controls = Object.entries(fields).map(([name, about]) => {
    const element = name === "audio_url" ? h("input", { type: "file", accept: "audio/*" }) : control(name, about);
    element.required = Boolean(about.required) && about.default == null;
    const label = [name, " ", h("small", {}, name === "audio_url" ? "audio" : about.type, !element.required && ", optional")];
    return { name, element, row: field(label, element, about.description) };
  });
  const fault = h("p.fault", { role: "alert", hidden: true });
  const values = async () => {
    const given = controls.filter(({ element }) => element.value !== "");
    return Object.fromEntries(await Promise.all(given.map(async ({ name, element }) => [name, element.files ? await asDataUrl(element.files[0]) : element.value])));
  };
  const form = h("form.stack", { onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit() },
    controls.map(({ row }) => row), fault, h("div.row", {}, h("button.primary", { title: "Ctrl+Enter" }, action)));
  form.submitTo = async (handle) => {
    if (!form.reportValidity()) return;
    fault.hidden = true;
    try {
      await handle(await values());
    } catch (error) {
      if (!error.status || error.status === 401) throw error;
      Object.assign(fault, { textContent: error.message, hidden: false });
    }
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    form.submitTo(onInput);
  };
  return form;
}
