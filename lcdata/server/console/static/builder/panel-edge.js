// The settings of an edge.

import { h } from "../dom.js";
import { EDGE_TYPES } from "./normalize.js";
import { builder } from "./state.js";
import { at, button, section, select, textInput } from "./panel-form.js";

const EDGE_HINTS = {
  "Delegates To": (a, b) => `${b} gets the result of ${a} as its task.`,
  "Reports To": (a, b) => `${b} gets the result of ${a}, once all reports are in.`,
  "Depends On": (a, b) => `${a} waits for ${b}, and sees its result.`,
  Validates: (a, b) => `${a} checks the result of ${b}, which tries again if it is rejected.`,
  "Fallback To": (a, b) => `If ${a} fails, ${b} gets its task.`,
};

export function edgeSettings(form, edge) {
  const { draft, editor } = builder;
  const reverse = () => form.change(() => Object.assign(edge, { source: edge.target, target: edge.source }));
  const typeHint = draft.isRoute(edge)
    ? `${edge.target} gets the task if ${edge.source} chooses this route.`
    : EDGE_HINTS[edge.type]?.(edge.source, edge.target);
  return [
    h("h2", {}, "Edge"),
    form.field("Edge type", at(edge, "type"), select(EDGE_TYPES), { hint: typeHint, afterEdit: () => builder.emit("select") }),
    draft.isRoute(edge) ? routeFields(form, edge) : form.field("Condition", at(edge, "condition"), textInput("always"), {
      hint: "On the source’s result, such as: response.includes('yes')",
    }),
    h("div.row", {}, button("Reverse", reverse), button("Delete", () => editor.remove(form.selection), "danger")),
  ];
}

// The label is stored in the condition, so each field shows what the other has written.
function routeFields(form, edge) {
  const { draft } = builder;
  const [label, condition] = [textInput(draft.impliedLabel(edge)), textInput("intent === 'search' && confidence > 0.7")];
  const conditionField = form.field("Condition", at(edge, "condition"), condition, {
    hint: "It can read intent, which is the chosen label, and confidence.",
    afterEdit: () => (label.value = draft.routeLabel(edge) ?? ""),
  });
  if (draft.routeLabel(edge) === null) return conditionField;
  const place = { get: () => draft.routeLabel(edge), edit: (text, undoGroup) => draft.setRouteLabel(edge, text, undoGroup) };
  return [
    form.field("Label", place, label, {
      empty: "",
      hint: "What this route is for, in a word or two. The router chooses between its labels.",
      afterEdit: () => (condition.value = edge.condition ?? ""),
    }),
    section("Use a rule instead", conditionField),
  ];
}
