// The palette of members, and the line under the canvas that says what to draw next.

import { $, h, setChildren } from "../dom.js";
import { isEnabled, kindOf } from "./normalize.js";
import { titleOf } from "./problem-words.js";
import { builder } from "./state.js";

const KINDS = [
  ["executor", "Executor", "Asks a model"],
  ["router", "Router", "Picks one route"],
  ["validator", "Validator", "Checks an answer"],
  ["transformer", "Transformer", "Fills in a template"],
  ["aggregator", "Aggregator", "Joins answers"],
  ["node", "Node", "Runs a saved node"],
];

const { editor } = builder;
const nextStep = h("div.next-step", { "aria-live": "polite" });

function selectNew(id) {
  editor.select({ member: id });
  editor.revealSelected();
}

function paletteButton([kind, title, job]) {
  const onclick = () => selectNew(builder.draft.add(kind, editor.entry, builder.draft.member(editor.selected.member)));
  const name = h("span.kind", { "data-kind": kind }, h("span.unseen", {}, "Add "), title);
  return h("button", { "data-kind": kind, onclick }, name, h("small", {}, job));
}

// The selected router, or else one that has nothing to choose between yet.
function routerToAdviseOn() {
  const { draft } = builder;
  const routers = draft.config.nodes.filter((member) => isEnabled(member) && kindOf(member) === "router" && !member.agentConfig.routes);
  return routers.find(({ id }) => id === editor.selected.member) ?? routers.find(({ id }) => draft.routesOf(id).length < 2);
}

function routeAdvice(router) {
  const { draft } = builder;
  const name = `“${titleOf(draft, router.id)}”`;
  const firstSteps = [`Give ${name} a route for each kind of message.`, `${name} needs a second route to choose from.`];
  const text = firstSteps[draft.routesOf(router.id).length] ?? `${name} sends each message along one route. Select a route’s arrow to label it.`;
  const onclick = () => selectNew(builder.draft.addRoute(routerToAdviseOn().id, editor.entry));
  return [h("span", {}, text), h("button", { "data-key": "add route", onclick }, "Add a route")];
}

function advice() {
  const { draft } = builder;
  if (draft.member(editor.connectingFrom)) {
    return h("span", {}, `Click the member that “${titleOf(draft, editor.connectingFrom)}” leads to, or go to it and press Enter.`);
  }
  if (!draft.config.nodes.length) return h("span", {}, "Add an Executor to answer every message, or a Router to treat different messages differently.");
  const router = routerToAdviseOn();
  return router && routeAdvice(router);
}

function showAdvice() {
  const next = h("div", {}, advice());
  if (next.textContent !== nextStep.textContent) setChildren(nextStep, [...next.children]); // a screen reader says each change
}

setChildren($("#palette"), KINDS.map(paletteButton));
$("#problems").before(nextStep);
builder.on("change", showAdvice);
builder.on("select", showAdvice);
