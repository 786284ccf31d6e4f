// The settings of a router: what it is told of each route, the routes' examples, and its default.

import { h } from "../dom.js";
import { isEnabled } from "./normalize.js";
import { builder } from "./state.js";
import { at, codeArea, group, numberInput, section, select, textarea, within } from "./panel-form.js";
import { instructionsOf, purposeOf, usesModel } from "./panel-instructions.js";
import { decimal, JSON_OBJECT, JSON_VALUE, LINES } from "./panel-values.js";

// Returns each label that the router may choose, with the member that it leads to.
function targetsByLabel(router) {
  const { draft } = builder;
  const targets = new Map(Object.entries(router.agentConfig.routes ?? {}).map(([label, id]) => [label, draft.member(id)]));
  for (const edge of draft.routesOf(router.id)) {
    for (const label of draft.labelsOf(edge).filter((label) => !targets.has(label))) targets.set(label, draft.member(edge.target));
  }
  return new Map([...targets].filter(([, target]) => target && isEnabled(target)));
}

export function routerSettings(form, router) {
  const { draft } = builder;
  const config = router.agentConfig;
  const targets = targetsByLabel(router);
  const others = draft.config.nodes.map(({ id }) => id).filter((id) => id !== router.id);
  const defaultRoute = { get: () => config.defaultRoute, edit: (id) => draft.setDefaultRoute(router.id, id) };
  return [
    usesModel(router) && group("What it is told of each route",
      targets.size ? [...targets].map(([label, target]) => routeDescription(form, label, target)) : h("small", {}, "It has no routes yet.")),
    form.field("If no route fits", defaultRoute, select(others, "Fail"), { empty: "", afterEdit: () => builder.emit("select") }),
    usesModel(router) && exampleSettings(form, config, [...targets.keys()]),
    config.routes && form.field("Routes", at(config, "routes"), codeArea(), JSON_OBJECT),
    config.template != null && form.field("Template", at(config, "template"), codeArea(), {
      hint: "If this gives a label, that route is taken and no model is asked.",
    }),
  ];
}

function routeDescription(form, label, target) {
  const told = h("small.told");
  const showTold = () => (told.textContent = `The router reads: ${[label, purposeOf(target)].filter(Boolean).join(": ")}`);
  showTold();
  if (!usesModel(target) && target.node == null) return told;
  const options = { key: `route ${label}`, hint: told, afterEdit: showTold };
  return form.field(`When to choose “${label}”`, instructionsOf(target).description, textarea(`What ${target.id} deals with`, 2), options);
}

function exampleSettings(form, config, labels) {
  const examples = at(config, "examples");
  const list = (label) => {
    const place = within(examples, label);
    const fitsLines = (place.get() ?? []).every((text) => !text.includes("\n"));
    return form.field(`Examples of “${label}”`, place, textarea("One on each line"), {
      ...(fitsLines ? LINES : JSON_VALUE),
      hint: !labels.includes(label) && "No route has this name.",
    });
  };
  const details = section("Examples",
    h("small", {}, "Things that people might say. With these, the nearest one chooses the route, which is quicker than asking a model."),
    [...new Set([...labels, ...Object.keys(config.examples ?? {})])].map(list),
    form.field("Least confidence", at(config, "minConfidence"), numberInput("0"), { ...decimal(1), hint: "Below this, no route fits." }));
  details.open ||= config.examples != null;
  return details;
}
