// The fields that an executor's answer must have.

import { h } from "../dom.js";
import { at, codeArea, select, textInput } from "./panel-form.js";
import { JSON_OBJECT, JSON_VALUE } from "./panel-values.js";

const TYPES = [["string", "Text"], ["number", "Number"], ["integer", "Whole number"], ["boolean", "Yes or no"], ["[]string", "List of texts"]];

// The rule of executors/llm/structured.py. Rows cannot show all that a JSON Schema may say.
const isJsonSchema = (schema) => typeof schema.properties === "object" || schema.type === "object" || schema.type === "array";

export function outputSettings(form, config) {
  if (isJsonSchema(config.outputSchema ?? {})) {
    return form.field("Output fields", at(config, "outputSchema"), codeArea(), { ...JSON_OBJECT, hint: "A JSON Schema." });
  }
  const rows = Object.entries(config.outputSchema ?? {}).map(([name, spec]) => (typeof spec === "string" ? { name, type: spec } : { name, ...spec }));
  const store = () => {
    const entries = rows.map(({ name, ...spec }) => [name, Object.keys(spec).join() === "type" ? spec.type : spec]);
    at(config, "outputSchema").set(entries.length ? Object.fromEntries(entries) : undefined);
  };
  const add = () => {
    let number = rows.length + 1;
    while (rows.some(({ name }) => name === `field_${number}`)) number++;
    rows.push({ name: `field_${number}`, type: "string" });
    store();
  };
  return [
    rows.map((_, index) => outputRow(form, rows, index, store)),
    h("div.row", {}, form.addButton("Add an output field", `output ${rows.length} name`, add)),
  ];
}

function outputRow(form, rows, index, store) {
  const row = rows[index];
  const place = (key) => ({
    get: () => row[key],
    set(value) {
      at(row, key).set(value);
      store();
    },
  });
  const parseName = (text) => {
    const name = text.trim();
    if (!/^[\p{L}_][\p{L}\p{N}_]*$/u.test(name)) throw new Error("Type one name of letters, digits and _, such as title.");
    if (rows.some((other) => other !== row && other.name === name)) throw new Error("Another field has this name.");
    return name;
  };
  const remove = () => {
    rows.splice(index, 1);
    store();
  };
  const key = `output ${index}`;
  return form.item("output", index, `Field ${index + 1}`, remove,
    h("div.pair", {},
      form.field("Field name", place("name"), textInput(), { key: `${key} name`, parse: parseName, required: "A field needs a name." }),
      form.field("Holds", place("type"), select(TYPES), { key: `${key} type` })),
    form.field("What goes in it", place("description"), textInput(), { key: `${key} description` }),
    row.enum && form.field("One of", place("enum"), codeArea(), { ...JSON_VALUE, key: `${key} enum` }));
}
