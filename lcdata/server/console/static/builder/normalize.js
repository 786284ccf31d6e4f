// An agent file has several equivalent forms. The builder edits the one in which every member states its type,
// every reference is an id, and every route is an edge. The rules are those of agents/graph.py.

import { cloneJson } from "../json.js";
import { conditionFor, conditionOf, labelsIn } from "./route-labels.js";

export const EDGE_TYPES = ["Delegates To", "Reports To", "Depends On", "Validates", "Fallback To"];
export const [DELEGATES, , , VALIDATES, FALLBACK] = EDGE_TYPES;
const REDSTRING_MODES = new Map([["merge", "merge"], ["llm", "synthesize"]]);

const letters = (text) => String(text ?? "").toLowerCase().replace(/\P{L}/gu, "").replace(/^agent/, "");
const hasKeys = (object) => Object.keys(object ?? {}).length > 0;

export const edgeType = (written) => EDGE_TYPES.find((type) => letters(type) === letters(written));
export const kindOf = (member) => member?.agentConfig.type;
export const isEnabled = (member) => member.agentConfig.enabled !== false;

export function normalized(original) {
  const config = { type: "agent", ...cloneJson(original) };
  const members = (config.nodes ??= []);
  for (const member of members) member.agentConfig ??= {};
  config.edges = (config.edges ?? []).map(withoutAliases);
  const validators = impliedValidators(config);
  for (const member of members) normalizeMember(member, validators.has(member.id));
  for (const edge of config.edges) Object.assign(edge, { source: idOf(members, edge.source), target: idOf(members, edge.target) });
  if (config.agentMeta?.entryPoint) config.agentMeta.entryPoint = idOf(members, config.agentMeta.entryPoint);
  for (const member of members.filter((member) => kindOf(member) === "router")) drawRoutes(config, member);
  return cloneJson(config);
}

function withoutAliases({ sourceId, destinationId, typeNodeId, ...edge }) {
  const type = edge.type ? edgeType(edge.type) ?? edge.type : edgeType(typeNodeId) ?? edgeType(edge.name) ?? DELEGATES;
  return { ...edge, source: edge.source || sourceId, target: edge.target || destinationId, type };
}

// A reference is an enabled member's id, or else the name of exactly one.
function idOf(members, reference) {
  const disabledIds = members.filter((member) => !isEnabled(member)).map(({ id }) => id); // the engine disables by id
  const enabled = members.filter(({ id }) => !disabledIds.includes(id));
  const named = enabled.filter((member) => reference && member.name === reference);
  return named.length === 1 && !enabled.some((member) => member.id === reference) ? named[0].id : reference;
}

function impliedKind({ agentConfig }) {
  if (hasKeys(agentConfig.routes)) return "router";
  return agentConfig.template != null || hasKeys(agentConfig.fieldMapping) ? "transformer" : "executor";
}

// Returns the ids of the sources of Validates edges, and of the model members that serve only as their fallbacks.
function impliedValidators({ nodes, edges }) {
  const ids = new Map([...nodes.map(({ id, name }) => [name, id]), ...nodes.map(({ id }) => [id, id])]);
  const links = edges.map(({ source, target, type }) => ({ source: ids.get(source), target: ids.get(target), type }));
  const found = new Set(links.filter((link) => link.type === VALIDATES).map((link) => link.source));
  const modelMembers = nodes.filter((member) => !member.node && !member.agentConfig.node && impliedKind(member) === "executor");
  const isOnlyFallback = ({ id }) => {
    const incoming = links.filter((link) => link.target === id);
    return !found.has(id) && incoming.length > 0 && incoming.every((link) => link.type === FALLBACK && found.has(link.source));
  };
  for (let next; (next = modelMembers.find(isOnlyFallback)); ) found.add(next.id);
  return found;
}

function normalizeMember(member, isValidator) {
  const { type: ownType, agentType, agentPrompt, node, input, ...rest } = member.agentConfig;
  const type = ownType ?? agentType ?? member.agentType ?? (isValidator ? "validator" : impliedKind(member));
  member.agentConfig = { type, ...rest, prompt: rest.prompt || agentPrompt || member.agentPrompt || undefined };
  if (type === "aggregator" && rest.aggregationStrategy) {
    member.agentConfig.mode ??= REDSTRING_MODES.get(rest.aggregationStrategy) ?? "list";
    delete member.agentConfig.aggregationStrategy;
  }
  member.node = member.node || node || member.node;
  member.input ??= input;
  delete member.agentType;
  delete member.agentPrompt;
}

// Replaces a router's `routes` with edges, and gives its default route an edge.
function drawRoutes(config, router) {
  const settings = router.agentConfig;
  const routes = new Map(Object.entries(settings.routes ?? {}).map(([label, target]) => [label, idOf(config.nodes, target)]));
  const edgeTo = (target, condition) => ({ source: router.id, target, type: DELEGATES, condition });
  const ownEdges = (target) => config.edges.filter((edge) => edge.source === router.id && edge.type === DELEGATES && edge.target === target);
  const validates = (source, target) => config.edges.some((edge) => edge.type === VALIDATES && edge.source === source && edge.target === target);
  // The engine ignores an edge that runs beside a Validates edge, so only `routes` can lead to the router's own validator.
  if ([...routes.values()].some((target) => validates(target, router.id))) return;
  settings.defaultRoute &&= routes.get(settings.defaultRoute) ?? idOf(config.nodes, settings.defaultRoute);
  delete settings.routes;
  const superseded = [...routes.values()].flatMap(ownEdges).filter((edge) => !conditionOf(edge));
  config.edges = config.edges.filter((edge) => !superseded.includes(edge));
  for (const [label, target] of routes) {
    if (ownEdges(target).some((edge) => labelsIn(conditionOf(edge)).includes(label))) continue;
    config.edges.push(edgeTo(target, conditionFor(label)));
  }
  if (settings.defaultRoute && !ownEdges(settings.defaultRoute).length) config.edges.push(edgeTo(settings.defaultRoute));
}
