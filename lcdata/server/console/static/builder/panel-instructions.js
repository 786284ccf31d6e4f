// A member's prompt, and the description that a router is told. The rules are those of agents/members.py.

import { kindOf } from "./normalize.js";
import { at } from "./panel-form.js";

const MAX_PURPOSE = 200;

const fillsTemplate = (member) => kindOf(member) === "transformer" && (member.agentConfig.template != null || member.agentConfig.fieldMapping);
export const usesModel = (member) => member.node == null && !fillsTemplate(member);

// Returns what a router is told of the member, beside the route's label.
export function purposeOf(member) {
  const { prompt = "" } = member.agentConfig;
  if (!prompt && !member.node) return "";
  const text = member.description || prompt.replace(/\{\{[^{}]*\}\}/g, " ");
  return [...text.trim().replace(/\s+/g, " ")].slice(0, MAX_PURPOSE).join("");
}

// Returns the places of the two. A description serves as the prompt of a member that has no other, until it gets both.
export function instructionsOf(member) {
  const config = member.agentConfig;
  const readsPrompt = usesModel(member) && kindOf(member) !== "transformer" && (kindOf(member) !== "aggregator" || config.mode === "synthesize");
  let isShared = readsPrompt && !config.prompt && Boolean(member.description);
  const promptPlace = () => (isShared ? at(member, "description") : at(config, "prompt"));
  return {
    prompt: { get: () => promptPlace().get(), set: (text) => promptPlace().set(text) },
    description: {
      get: () => (isShared ? undefined : member.description),
      set(text) {
        if (isShared) config.prompt = member.description;
        isShared = false;
        at(member, "description").set(text);
      },
    },
  };
}
