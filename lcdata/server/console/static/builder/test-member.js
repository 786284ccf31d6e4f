// Makes an agent for testing one member alone. The members that it needs are replaced by stubs.

import { DELEGATES, kindOf } from "./normalize.js";

const DEPENDS = "Depends On";
const RESULTS = /\.results\b(?:\.([\p{L}\p{N}_]+)|\s+\\"([^"\\]+)\\")?/gu; // in JSON text, so quotes are escaped

// `results` has the last test's result of each member that ran.
export function isolateMember(config, id, results) {
  const member = config.nodes.find((other) => other.id === id);
  const others = config.nodes.filter((other) => other !== member);
  const isRoute = (edge) => kindOf(member) === "router" && edge.source === id && edge.type === DELEGATES;
  const routes = config.edges.filter((edge) => isRoute(edge) && edge.target !== id);
  const targets = others.filter((other) => routes.some((edge) => edge.target === other.id));
  const read = resultsReadBy(member, config.edges);
  const sources = others.filter((other) => read.has(other.id) && !targets.includes(other));
  return {
    ...config,
    output: undefined,
    agentMeta: { entryPoint: id },
    nodes: [enabled(member), ...targets.map(routeStub), ...sources.map((other) => resultStub(other, results))],
    edges: [...routes, ...sources.map((other) => ({ source: id, target: other.id, type: DEPENDS }))],
  };
}

const enabled = (member) => ({ ...member, agentConfig: { ...member.agentConfig, enabled: true } });

// Returns the ids that the member's templates name. A template that reads all results gets those that edges deliver.
function resultsReadBy(member, edges) {
  const sendsTo = (edge) => edge.target === member.id && edge.type !== DEPENDS;
  const isNeeded = (edge) => edge.source === member.id && [DEPENDS, "Validates"].includes(edge.type);
  const delivered = [...edges.filter(sendsTo).map((edge) => edge.source), ...edges.filter(isNeeded).map((edge) => edge.target)];
  const reads = [...JSON.stringify(member).matchAll(RESULTS)];
  return new Set(reads.flatMap(([, field, quoted]) => field ?? quoted ?? delivered));
}

// The router is told the same about the stub as about the member.
function routeStub({ id, name, description, node, agentConfig }) {
  const prompt = agentConfig.prompt?.replace(/\{\{[^{}]*\}\}/g, " ") || (node ? " " : undefined);
  const own = { template: `It would go to ${id}.`, prompt, enabled: agentConfig.enabled };
  return { id, name, description: prompt && description, agentConfig: own };
}

function resultStub({ id }, results) {
  const result = results.get(id) ?? { response: `(the answer of ${id})` };
  // Two braces in a string would start a template's action.
  return { id, agentConfig: { template: JSON.stringify(result).replace(/\{(?=\{)/g, "\\u007b") } };
}
