// The inputs that a member, or one of its tools, passes to a node.

import { builder } from "./state.js";
import { codeArea, textarea, within } from "./panel-form.js";
import { JSON_VALUE } from "./panel-values.js";

export const nodeNamed = (name) => builder.nodes.find((node) => node.name === name);

// Returns a field for each input that the node declares, or that the object at `place` has.
export function inputFields(form, node, place, keyPrefix, placeholder) {
  const declared = nodeNamed(node)?.input ?? {};
  return Object.keys({ ...declared, ...place.get() }).map((name) => {
    const value = within(place, name);
    const { required, description } = declared[name] ?? {};
    const options = { key: `${keyPrefix} ${name}`, hint: [required && "Needed.", description].filter(Boolean).join(" ") };
    if (value.get() != null && typeof value.get() !== "string") return form.field(name, value, codeArea(), { ...options, ...JSON_VALUE });
    return form.field(name, value, textarea(placeholder, 1), options);
  });
}
