// The names that an agent may be given, and those that are taken.

import { get } from "../api.js";
import { builder, nodeName } from "./state.js";

let brokenNames = [];

export async function refreshNodes() {
  const { nodes, problems } = await get("/api/nodes");
  builder.nodes = nodes;
  brokenNames = problems.map((problem) => problem.node);
}

// Many file systems ignore letter case, so a name is taken in every case.
function holderOf(name, apartFrom) {
  const names = [...builder.nodes.map((node) => node.name), ...brokenNames];
  return names.find((other) => other !== apartFrom && other.toLowerCase() === name.toLowerCase());
}

export function freeName(wanted) {
  let name = wanted;
  for (let number = 2; holderOf(name); number++) name = `${wanted}_${number}`;
  return name;
}

// Returns what was typed as a name, with "_" for its spaces. Throws if it cannot be one.
export function readName(typed) {
  const name = typed.trim().replace(/\s+/g, "_");
  if (!name) throw new Error("Give the agent a name.");
  if (name === nodeName(name)) return name;
  const [wrong] = name.match(/[^\p{L}\p{N}_.-]/u) ?? [];
  if (wrong) throw new Error(`A name cannot contain “${wrong}”. Use letters, digits, “_” and “-”.`);
  throw new Error(name.length > 100 ? "A name can have up to 100 characters." : "Start the name with a letter or a digit.");
}

export async function requireFreeName(name, apartFrom) {
  await refreshNodes();
  const holder = holderOf(name, apartFrom);
  if (holder) throw new Error(`The name “${holder}” is taken. Choose another one.`);
}
