// The settings of the agent as a whole.

import { h } from "../dom.js";
import { builder } from "./state.js";
import { callSettings } from "./panel-calls.js";
import { at, numberInput, section, textarea, textInput } from "./panel-form.js";
import { TRIMMED, wholeNumber } from "./panel-values.js";

const HELP = "Drag from the dot under a member to connect it. "
  + "By keyboard: Tab to a member, then arrows move it, Enter selects it, C connects it and Delete removes it.";

export const modelFields = (form, owner) => [
  form.field("Provider", at(owner, "provider"), textInput("the usual"), TRIMMED),
  form.field("Model", at(owner, "model"), textInput("the usual"), TRIMMED),
];

export function agentSettings(form) {
  const { config } = builder.draft;
  const implied = config.agentMeta?.description || config.agentMeta?.name;
  return [
    h("h2", {}, "Agent"),
    form.field("Description", at(config, "description"), textarea(implied || "What it is for", 2), {
      hint: "A model that has this agent as a tool is told this.",
    }),
    callSettings(form, config),
    section("More settings", h("div.pair", {},
      modelFields(form, config),
      form.field("Most turns", at(config, "max_steps"), numberInput("50"), wholeNumber(1)),
      form.field("Token budget", at(config, "token_budget"), numberInput("none"), wholeNumber(1)),
      form.field("Most revisions", at(config, "max_revisions"), numberInput("2"), wholeNumber(0)))),
    h("small", {}, HELP),
  ];
}
