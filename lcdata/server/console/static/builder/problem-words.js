// Says the server's problems in the words of the canvas, which shows no keys or paths.

const REWORDINGS = [
  [/^a router needs "routes".*/, "has no routes yet. Press “Add a route”, or drag the dot under it to another member."],
  [/^the entry is unclear.*/s, "has no START. Select the member that should go first, and press “Start here”."],
  [/^".*" is not enabled$/, "starts at a member that is switched off. Select another, and press “Start here”."],
  [/^nothing leads from (".*") to ".*"; add an edge$/, "cannot be reached from $1. Drag the dot under another member to it."],
  [/^a transformer has either.*/, "has both a template and a field mapping. Empty one of them."],
  [/^the result never has (".*?")/, "can never hold, because the result never has $1"],
  [/^is no valid condition: /, "cannot be read: "],
  [/^is not used: it needs "examples" and a "defaultRoute"/, "is not used: it needs examples, and a member under “If no route fits”"],
  [/^is the input of a "node", and the member names none/, "is not used until a node is chosen"],
];
const FIELD_NAMES = {
  agentConfig: "settings",
  entryPoint: "START",
  defaultRoute: "“If no route fits”",
  minConfidence: "least confidence",
  outputSchema: "output fields",
  maxTokens: "most tokens",
  max_steps: "most turns",
  max_revisions: "most revisions",
};
const STARTS_WITH_VERB = /^(is|has|must|needs|can|cannot|starts) /;

export const titleOf = (draft, id) => draft.member(id)?.name || id;

// Returns the problem with its `member` (an id) or `edge` (an index), the `subject` to show, and its `text`.
export function onCanvas({ path, severity, message }, draft) {
  const [, part, index, rest] = path.match(/^\$(?:\.(nodes|edges)\[(\d+)\])?(.*)/s);
  const member = part === "nodes" ? draft.config.nodes[index]?.id : undefined;
  const edge = part === "edges" ? draft.config.edges[index] : undefined;
  const subject = edge ? `${titleOf(draft, edge.source)} → ${titleOf(draft, edge.target)}` : titleOf(draft, member) ?? "The agent";
  const own = member != null && message.startsWith(`"${member}" `) ? message.slice(member.length + 3) : message;
  const text = withTitles(REWORDINGS.reduce((text, [pattern, words]) => text.replace(pattern, words), own), draft);
  return { severity, member, edge: edge && Number(index), subject, text: aboutField(rest, text) };
}

const withTitles = (text, draft) => text.replace(/"([^"]*)"/g, (_, quoted) => `“${titleOf(draft, quoted)}”`);

// Many messages are the rest of a sentence whose subject is the last key of their path.
function aboutField(path, text) {
  const key = path.replace(/^\.(agentConfig|agentMeta|conversation)(?=\.)/, "").match(/^\.(\w+)/)?.[1];
  const continues = STARTS_WITH_VERB.test(text);
  if (!key || (key === "entryPoint" && continues)) return continues ? ` ${text}` : `: ${text}`;
  const field = FIELD_NAMES[key] ?? key.replace(/_|(?=[A-Z])/g, " ").toLowerCase();
  return continues ? `: the ${field} ${text}` : `, ${field}: ${text}`;
}
