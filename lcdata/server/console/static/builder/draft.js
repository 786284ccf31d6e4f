// The config of the agent that is being edited, with its edit operations and undo history.

import { parseJson } from "../json.js";
import { BOX, GAP, layout, layoutDirection } from "../layout.js";
import { DELEGATES, edgeType, kindOf, normalized, VALIDATES } from "./normalize.js";
import { conditionFor, conditionOf, labelsIn, soleLabel } from "./route-labels.js";

export class Draft {
  #undoStack = [];
  #redoStack = [];
  #undoGroup = null;

  constructor(original, onChange) {
    this.config = normalized(original);
    this.#placeNewMembers();
    this.onChange = onChange;
    this.saved = this.text;
  }

  get text() { return JSON.stringify(this.config); }
  get canUndo() { return this.#undoStack.length > 0; }
  get canRedo() { return this.#redoStack.length > 0; }
  get entry() { return this.config.agentMeta?.entryPoint; }
  set entry(id) { this.config.agentMeta = { ...this.config.agentMeta, entryPoint: id }; }

  // The agent's declared inputs, each as an object even if the file gives only its type.
  get inputs() {
    const declared = Object.entries(this.config.input ?? {});
    return Object.fromEntries(declared.map(([name, spec]) => [name, typeof spec === "string" ? { type: spec } : spec]));
  }

  member(id) {
    return this.config.nodes.find((member) => member.id === id);
  }

  // Applies `change` to the config. Consecutive edits in one `undoGroup`, such as typing in a field, are undone together.
  edit(change, undoGroup = null) {
    const before = this.text;
    change(this.config);
    if (this.text === before) return;
    this.#dropUndrawnDefaults();
    if (undoGroup === null || undoGroup !== this.#undoGroup) this.#undoStack.push(before);
    [this.#undoGroup, this.#redoStack] = [undoGroup, []];
    this.onChange();
  }

  // Replaces the whole config as one undo step. Members that stay keep their places.
  replace(config) {
    const places = new Map(this.config.nodes.map(({ id, x, y }) => [id, { x, y }]));
    this.edit(() => {
      this.config = normalized(config);
      for (const member of this.config.nodes) Object.assign(member, places.get(member.id) ?? { x: undefined, y: undefined });
      this.#placeNewMembers();
    });
  }

  // Puts each member that has no place below one that leads to it.
  #placeNewMembers() {
    const isPlaced = (member) => member?.x != null && member.y != null;
    if (!this.config.nodes.some(isPlaced)) return this.autoLayout();
    const links = this.config.edges.map(layoutDirection);
    for (const member of this.config.nodes.filter((member) => !isPlaced(member))) {
      const above = links.filter(([, lower]) => lower === member.id).map(([upper]) => this.member(upper));
      Object.assign(member, this.#freePlace(above.find(isPlaced) ?? this.config.nodes.findLast(isPlaced)));
    }
  }

  #freePlace(near) {
    const place = { x: near?.x ?? 0, y: near ? near.y + BOX.height + GAP.y : 0 };
    const overlaps = ({ x, y }) => Math.abs(x - place.x) < BOX.width + 20 && Math.abs(y - place.y) < BOX.height + 20;
    while (this.config.nodes.some(overlaps)) place.x += BOX.width + GAP.x;
    return place;
  }

  undo() { this.#restore(this.#undoStack, this.#redoStack); }
  redo() { this.#restore(this.#redoStack, this.#undoStack); }

  #restore(from, to) {
    if (!from.length) return;
    to.push(this.text);
    [this.config, this.#undoGroup] = [parseJson(from.pop()), null];
    this.onChange();
  }

  isRoute(edge) {
    return edge.type === DELEGATES && kindOf(this.member(edge.source)) === "router";
  }

  isDefaultRoute(edge) {
    return this.isRoute(edge) && this.member(edge.source).agentConfig.defaultRoute === edge.target;
  }

  routesOf(id) {
    return this.config.edges.filter((edge) => edge.source === id && this.isRoute(edge));
  }

  // Returns the label that was written for a route: "" if there is none, and null if its condition is more than a label.
  routeLabel(edge) {
    return conditionOf(edge) && soleLabel(conditionOf(edge));
  }

  // Returns what the router calls a route that has no condition.
  impliedLabel(edge) {
    if (this.isDefaultRoute(edge)) return "other";
    return (!edgeType(edge.name) && edge.name) || this.member(edge.target)?.name || edge.target;
  }

  labelsOf(edge) {
    return conditionOf(edge) ? labelsIn(conditionOf(edge)) : [this.impliedLabel(edge)];
  }

  // Any text can be a label. The router's examples for the route follow it.
  setRouteLabel(edge, text, undoGroup = null) {
    this.edit(() => {
      const [before] = this.labelsOf(edge);
      edge.condition = text.trim() ? conditionFor(text.trim()) : undefined;
      const [after] = this.labelsOf(edge);
      const { examples } = this.member(edge.source).agentConfig;
      const stillUsed = this.routesOf(edge.source).some((route) => this.labelsOf(route).includes(before));
      if (stillUsed || !Object.hasOwn(examples ?? {}, before) || Object.hasOwn(examples, after)) return;
      const moved = Object.entries(examples).map(([label, texts]) => [label === before ? after : label, texts]);
      this.member(edge.source).agentConfig.examples = Object.fromEntries(moved);
    }, undoGroup);
  }

  // Chooses where a router goes if no route fits. With no `target` it fails instead, and the edge stays as a route.
  setDefaultRoute(id, target) {
    this.edit(({ edges }) => {
      const existing = this.routesOf(id).filter((edge) => edge.target === target);
      // The engine calls an unlabelled default "other", so a route's name is written down to keep it.
      for (const edge of existing.filter((edge) => !conditionOf(edge) && !this.isDefaultRoute(edge))) {
        edge.condition = conditionFor(this.impliedLabel(edge));
      }
      if (target && !existing.length) edges.push({ source: id, target, type: DELEGATES });
      this.member(id).agentConfig.defaultRoute = target || undefined;
    });
  }

  // A default route goes with its edge, whether that was deleted, reversed or given another type.
  #dropUndrawnDefaults() {
    for (const { id, agentConfig } of this.config.nodes.filter(({ agentConfig }) => agentConfig.defaultRoute && !agentConfig.routes)) {
      if (!this.routesOf(id).some((edge) => this.isDefaultRoute(edge))) delete agentConfig.defaultRoute;
    }
  }

  autoLayout() {
    const ids = this.config.nodes.map((member) => member.id).sort((a, b) => (b === this.entry) - (a === this.entry));
    const positions = layout(ids, this.config.edges.map(layoutDirection));
    for (const member of this.config.nodes) Object.assign(member, positions.get(member.id));
  }

  // Adds a member in the first free position below `near`, and returns its id.
  add(kind, entry, near = this.config.nodes.at(-1), undoGroup = null) {
    let [id, n] = [kind, 1];
    while (this.member(id)) id = `${kind}_${++n}`;
    const place = this.#freePlace(near);
    const agentConfig = { type: kind === "node" ? "executor" : kind, template: kind === "transformer" ? "{{.task}}" : undefined };
    this.edit(({ nodes }) => {
      nodes.push({ id, ...place, agentConfig, node: kind === "node" ? "" : undefined });
      this.entry ??= this.member(entry)?.id ?? nodes[0].id; // an unconnected member would make an implicit entry point ambiguous
    }, undoGroup);
    return id;
  }

  // Adds an executor and a route to it, as one undo step. Returns the executor's id.
  addRoute(router, entry) {
    const undoGroup = Symbol();
    const id = this.add("executor", entry, this.member(router), undoGroup);
    this.connect(router, id, undoGroup);
    return id;
  }

  // Adds the edge that a line from one member to another most likely means, and returns its index.
  connect(from, to, undoGroup = null) {
    const { edges } = this.config;
    const edge = this.#edgeMeant(from, to);
    const existing = edges.findIndex(({ source, target, type }) => source === edge.source && target === edge.target && type === edge.type);
    if (existing >= 0 && !this.isRoute(edge)) return existing;
    const [upper, lower] = layoutDirection(edge);
    const comesFirst = this.entry === lower && !edges.some((other) => layoutDirection(other)[1] === upper);
    this.edit(() => {
      edges.push(edge);
      if (comesFirst) this.entry = upper;
    }, undoGroup);
    return edges.length - 1;
  }

  // A validator checks the member that is connected to it. Once it has work, an edge from it leads onward.
  #edgeMeant(from, to) {
    const [fromKind, toKind] = [kindOf(this.member(from)), kindOf(this.member(to))];
    if (toKind === "validator" && fromKind !== "router" && fromKind !== "validator") return { source: to, target: from, type: VALIDATES };
    const checked = this.config.edges.filter((edge) => edge.source === from && edge.type === VALIDATES).map((edge) => edge.target);
    const hasWork = checked.length > 0 || this.config.edges.some((edge) => edge.target === from);
    const checks = fromKind === "validator" && (!hasWork || checked.includes(to));
    return { source: from, target: to, type: checks ? VALIDATES : DELEGATES };
  }

  // Renames a member and every reference to it. If `to` is undefined, removes the member and its edges.
  rename(id, to, undoGroup = null) {
    this.edit((config) => {
      const renamed = (name) => (name === id ? to : name);
      // A route with no label of its own goes by its target's id. Write that down, so that its examples still belong to it.
      for (const edge of config.edges.filter((edge) => edge.target === id && edge.type === DELEGATES && !edge.condition && !edge.name)) {
        if (Object.hasOwn(this.member(edge.source)?.agentConfig.examples ?? {}, id) && !this.member(id).name) edge.name = id;
      }
      for (const member of config.nodes) {
        member.id = renamed(member.id);
        member.agentConfig.defaultRoute &&= renamed(member.agentConfig.defaultRoute);
        const { routes } = member.agentConfig;
        for (const label in routes) routes[label] = renamed(routes[label]);
      }
      for (const edge of config.edges) Object.assign(edge, { source: renamed(edge.source), target: renamed(edge.target) });
      if (this.entry) this.entry = renamed(this.entry);
      config.nodes = config.nodes.filter((member) => member.id !== undefined);
      config.edges = config.edges.filter((edge) => edge.source !== undefined && edge.target !== undefined);
    }, undoGroup);
  }
}
