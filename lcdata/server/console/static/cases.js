// What the pages share to save a run, a call or the builder's test as a case for `lcdata test`.

import { post, route } from "./api.js";

function mockOf({ status, output, error }) {
  if (status !== "completed") return { $fail: error ?? "It was stopped." };
  const fields = output ?? {};
  return Object.keys(fields).length === 1 && typeof fields.response === "string" ? fields.response : fields;
}

// Returns a case's `mocks`, which repeat how `steps` ended, or undefined if there are none. Steps with the same key make a list.
export function mocksOf(steps, keyOf) {
  const entries = [...Map.groupBy(steps, keyOf)].map(([key, same]) => [key, same.length === 1 ? mockOf(same[0]) : same.map(mockOf)]);
  return entries.length ? Object.fromEntries(entries) : undefined;
}

// Adds a case to a node's tests.json, and returns what to tell the user. `name` is how that names the node.
export async function addCase(node, made, name = node) {
  const { added, count, secrets } = await post(route`/api/nodes/${node}/cases`, { case: made });
  const saved = `${added ? "The case is saved" : "This case was saved already"}. ${name} has ${count} ${count === 1 ? "case" : "cases"}.`;
  return secrets.length ? `${saved} These inputs are secret, so their values were not saved: ${secrets.join(", ")}.` : saved;
}
