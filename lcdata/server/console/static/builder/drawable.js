// Makes the config of a broken agent into one that the builder can draw. A valid config is returned unchanged.

import { cloneJson, isObject } from "../json.js";

const objectsIn = (list) => (Array.isArray(list) ? list.filter(isObject) : []);

function dropNonObjects(owner, ...keys) {
  for (const key of keys) if (owner[key] != null && !isObject(owner[key])) delete owner[key];
}

function makeText(owner, ...keys) {
  for (const key of keys) if (owner[key] != null && typeof owner[key] !== "string") owner[key] = JSON.stringify(owner[key]);
}

export function drawable(original) {
  const config = cloneJson(original);
  dropNonObjects(config, "agentMeta", "input", "output", "conversation");
  if (config.nodes != null) config.nodes = objectsIn(config.nodes);
  if (config.edges != null) config.edges = objectsIn(config.edges).filter((edge) => (edge.source || edge.sourceId) && (edge.target || edge.destinationId));
  for (const edge of config.edges ?? []) makeText(edge, "source", "target", "type", "condition", "name");
  for (const [index, member] of (config.nodes ?? []).entries()) {
    member.id ??= `member_${index + 1}`;
    makeText(member, "id", "name", "description", "node", "agentPrompt");
    dropNonObjects(member, "agentConfig", "input");
    const settings = member.agentConfig ?? {};
    makeText(settings, "type", "prompt", "agentPrompt", "template", "node", "defaultRoute");
    dropNonObjects(settings, "routes", "examples");
    if (settings.tools != null && !Array.isArray(settings.tools)) settings.tools = [String(settings.tools)];
  }
  return config;
}
