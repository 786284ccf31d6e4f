// The builder's side panel: the settings of the selected member or edge, or else of the agent.

import { $, h, setChildren } from "../dom.js";
import { agentSettings } from "./panel-agent.js";
import { edgeSettings } from "./panel-edge.js";
import { button, Form } from "./panel-form.js";
import { memberSettings } from "./panel-member.js";
import { builder } from "./state.js";

const invalidElsewhere = h("div.stack");
let form = new Form({});

function draw() {
  const { draft, editor } = builder;
  const [member, edge] = [draft.member(editor.selected.member), draft.config.edges[editor.selected.edge]];
  const shown = JSON.stringify(form.selection);
  form = new Form(member || edge ? editor.selected : {});
  if (JSON.stringify(form.selection) !== shown) $("#inspector").parentElement.scrollTop = 0;
  let settings;
  if (member) settings = memberSettings(form, member);
  else if (edge) settings = edgeSettings(form, edge);
  else settings = agentSettings(form);
  form.dropUndrawnFields();
  listInvalidFields();
  const back = (member || edge) && h("div.row", {}, button("‹ The agent’s settings", () => editor.select({}), "quiet"));
  setChildren($("#inspector"), invalidElsewhere, back, settings);
}

// Lists the invalid fields of what is not selected, and forgets those of members that are gone.
function listInvalidFields() {
  const { draft, invalidFields } = builder;
  for (const [id, { selection }] of invalidFields) {
    if (selection.member != null && !draft.member(selection.member)) invalidFields.delete(id);
  }
  const elsewhere = [...invalidFields.values()].filter((field) => !form.owns(field));
  setChildren(invalidElsewhere, elsewhere.map(({ message, show }) => h("button.invalid-field", { onclick: show }, message)));
}

builder.on("load", () => builder.invalidFields.clear());
builder.on("select", draw);
builder.on("change", listInvalidFields);
