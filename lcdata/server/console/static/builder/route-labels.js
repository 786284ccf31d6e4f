// A route's label, as it is written in an edge's condition. The syntax is that of agents/conditions.py.

const QUOTED = String.raw`'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"`;
const TOKEN = new RegExp(String.raw`${QUOTED}|[\p{L}\p{N}_.]+|[=!]==?|\S`, "gu");
const BARE_LABEL = /^[\p{L}\p{N}_][\p{L}\p{N}_ /-]*$/u;
const KEYWORDS = ["true", "false", "null", "undefined"];

const isQuoted = (token = "") => token.length > 1 && `'"`.includes(token[0]);
const isIntent = (token) => token === "intent" || token === "result.intent";
const unquoted = (token) => token.slice(1, -1).replace(/\\(.)/g, "$1");

export const conditionOf = (edge) => String(edge.condition ?? "").trim();

// Returns the condition that holds for exactly this label. Braces are escaped, or it would be read as a template.
export const conditionFor = (label) => `intent === '${label.replace(/['\\{]/g, "\\$&")}'`;

// Returns the labels that a condition names.
export function labelsIn(condition) {
  if (condition.includes("{{") || KEYWORDS.includes(condition)) return [];
  if (BARE_LABEL.test(condition)) return [condition];
  const tokens = condition.match(TOKEN) ?? [];
  return tokens.flatMap((token, index) => {
    const sides = [tokens[index - 1], tokens[index + 1]];
    const comparesIntent = (token === "===" || token === "==") && sides.some(isIntent) && tokens[index - 2] !== "!";
    return comparesIntent ? sides.filter(isQuoted).map(unquoted) : [];
  });
}

// Returns the label that is the whole of a condition, or null.
export function soleLabel(condition) {
  const [label = null] = labelsIn(condition);
  return label === condition || condition.match(TOKEN)?.length === 3 ? label : null;
}
