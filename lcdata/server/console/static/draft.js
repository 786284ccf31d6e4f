// The agent that is being drawn: its file, the edits that keep it whole, and undo.

import { BOX, flowOf, GAP, layout } from "./layout.js";

export const EDGE_TYPES = ["Delegates To", "Reports To", "Depends On", "Validates", "Fallback To"];

const letters = (text) => (text ?? "").toLowerCase().replace(/[^a-z]/g, "").replace(/^agent/, "");
const edgeType = (written) => EDGE_TYPES.find((type) => letters(type) === letters(written));

export const kindOf = (member) => member.agentConfig.type ?? "executor";

// A file can say one thing in several ways. The builder edits one of them, in which every route is an edge.
function normalized(written) {
  const config = { type: "agent", ...structuredClone(written) };
  const members = (config.nodes ??= []);
  const idOf = (name) => (members.find((member) => member.id === name) ?? members.find((member) => name && member.name === name))?.id ?? name;
  config.edges = (config.edges ?? []).map(({ sourceId, destinationId, typeNodeId, ...edge }) => ({
    ...edge,
    source: idOf(edge.source ?? sourceId),
    target: idOf(edge.target ?? destinationId),
    type: edge.type ? edgeType(edge.type) ?? edge.type : edgeType(typeNodeId) ?? edgeType(edge.name) ?? EDGE_TYPES[0],
  }));
  if (config.agentMeta?.entryPoint) config.agentMeta.entryPoint = idOf(config.agentMeta.entryPoint);
  for (const member of members) {
    const { routes = {}, agentType, agentPrompt, node, input, ...own } = member.agentConfig ?? {};
    const validates = config.edges.some((edge) => edge.source === member.id && edge.type === "Validates");
    const implied = Object.keys(routes).length ? "router" : own.template != null || own.fieldMapping ? "transformer" : "executor";
    const type = own.type ?? agentType ?? member.agentType ?? (validates ? "validator" : implied);
    Object.assign(member, { agentType: undefined, node: member.node ?? node, input: member.input ?? input });
    member.agentConfig = { type, ...own, prompt: own.prompt || agentPrompt || member.agentPrompt };
    delete member.agentPrompt;
    if (own.defaultRoute) member.agentConfig.defaultRoute = idOf(routes[own.defaultRoute] ?? own.defaultRoute);
    if (type !== "router") continue;
    const isRoute = (edge) => edge.source === member.id && edge.type === EDGE_TYPES[0];
    const targets = [...Object.values(routes).map(idOf), member.agentConfig.defaultRoute];
    config.edges = config.edges.filter((edge) => !isRoute(edge) || edge.condition || !targets.includes(edge.target));
    for (const [label, name] of Object.entries(routes)) {
      const names = (edge) => edge.condition === label || [`'${label}'`, `"${label}"`].some((quoted) => edge.condition?.includes(quoted));
      if (config.edges.some((edge) => isRoute(edge) && edge.target === idOf(name) && names(edge))) continue;
      const condition = /^\w[\w /-]*$/.test(label) && !["true", "false", "null"].includes(label) ? label : `intent === '${label.replace(/['\\]/g, "\\$&")}'`;
      config.edges.push({ source: member.id, target: idOf(name), type: EDGE_TYPES[0], condition });
    }
  }
  return JSON.parse(JSON.stringify(config));
}

export class Draft {
  #past = [];
  #future = [];
  #run = null;

  constructor(written, onChange) {
    this.config = normalized(written);
    if (this.config.nodes.some((member) => member.x == null || member.y == null)) this.tidy();
    this.onChange = onChange;
    this.saved = this.text;
  }

  get text() { return JSON.stringify(this.config); }
  get canUndo() { return this.#past.length > 0; }
  get canRedo() { return this.#future.length > 0; }
  get entry() { return this.config.agentMeta?.entryPoint; }
  set entry(id) { this.config.agentMeta = { ...this.config.agentMeta, entryPoint: id }; }

  member(id) {
    return this.config.nodes.find((member) => member.id === id);
  }

  // Edits in a row with the same `run`, such as the letters typed into one field, are undone together.
  edit(change, run = null) {
    const before = this.text;
    change(this.config);
    if (this.text === before) return;
    if (run === null || run !== this.#run) this.#past.push(before);
    [this.#run, this.#future] = [run, []];
    this.onChange();
  }

  undo() { this.#move(this.#past, this.#future); }
  redo() { this.#move(this.#future, this.#past); }

  #move(from, to) {
    if (!from.length) return;
    to.push(this.text);
    [this.config, this.#run] = [JSON.parse(from.pop()), null];
    this.onChange();
  }

  // The edges as they are drawn. A router's default joins its edge to the same member, or else comes last.
  get arrows() {
    const arrows = this.config.edges.map((edge) => ({ ...edge }));
    for (const { id, agentConfig } of this.config.nodes.filter((member) => kindOf(member) === "router" && member.agentConfig.defaultRoute)) {
      const own = { source: id, target: agentConfig.defaultRoute, type: EDGE_TYPES[0] };
      const same = arrows.find((edge) => Object.keys(own).every((key) => edge[key] === own[key])) ?? arrows[arrows.push(own) - 1];
      same.condition = same.condition ? `${same.condition}, otherwise` : "otherwise";
    }
    return arrows;
  }

  tidy() {
    const ids = this.config.nodes.map((member) => member.id).sort((a, b) => (b === this.entry) - (a === this.entry));
    const places = layout(ids, this.arrows.map(flowOf));
    for (const member of this.config.nodes) Object.assign(member, places.get(member.id));
  }

  // Below `near`, or else the last member, where there is room.
  add(kind, entry, near = this.config.nodes.at(-1)) {
    let [id, n] = [kind, 1];
    while (this.member(id)) id = `${kind}_${++n}`;
    const place = { x: near?.x ?? 0, y: near ? near.y + BOX.height + GAP.y : 0 };
    while (this.config.nodes.some((m) => Math.abs(m.x - place.x) < BOX.width + 20 && Math.abs(m.y - place.y) < BOX.height + 20)) place.x += BOX.width + GAP.x;
    const agentConfig = { type: kind === "node" ? "executor" : kind, template: kind === "transformer" ? "{{.task}}" : undefined };
    this.edit(({ nodes }) => {
      nodes.push({ id, ...place, agentConfig, node: kind === "node" ? "" : undefined });
      this.entry ??= this.member(entry)?.id ?? nodes[0].id; // or a member with no edge yet would make it unclear
    });
    return id;
  }

  connect(source, target) {
    // An edge from a validator that nothing leads to is most likely its check.
    const free = !this.config.edges.some((edge) => edge.target === source);
    const checks = free && kindOf(this.member(source)) === "validator";
    this.edit(({ edges }) => {
      edges.push({ source, target, type: checks ? "Validates" : EDGE_TYPES[0] });
      if (free && this.entry === (checks ? source : target)) this.entry = checks ? target : source;
    });
    return this.config.edges.length - 1;
  }

  // With no new id, the member and its edges are removed.
  rename(id, to, run = null) {
    this.edit((config) => {
      const moved = (name) => (name === id ? to : name);
      for (const member of config.nodes) {
        member.id = moved(member.id);
        member.agentConfig.defaultRoute &&= moved(member.agentConfig.defaultRoute);
      }
      for (const edge of config.edges) Object.assign(edge, { source: moved(edge.source), target: moved(edge.target) });
      if (this.entry) this.entry = moved(this.entry);
      config.nodes = config.nodes.filter((member) => member.id !== undefined);
      config.edges = config.edges.filter((edge) => edge.source !== undefined && edge.target !== undefined);
    }, run);
  }

  // An agent of one member, whose routes lead to stand-ins.
  only(id) {
    const member = this.member(id);
    const arrows = kindOf(member) === "router" ? this.arrows.filter((edge) => edge.source === id && edge.type === EDGE_TYPES[0]) : [];
    const targets = this.config.nodes.filter((other) => other !== member && arrows.some((edge) => edge.target === other.id));
    const standIn = (other) => ({ id: other.id, name: other.name, agentConfig: { template: `It would go to ${other.id}.` } });
    const edges = this.config.edges.filter((edge) => arrows.length && edge.source === id && edge.type === EDGE_TYPES[0]);
    return { ...this.config, agentMeta: { entryPoint: id }, nodes: [member, ...targets.map(standIn)], edges };
  }
}
