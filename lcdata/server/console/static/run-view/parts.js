// What a run's header and a step's details both show.

import { h, once } from "../dom.js";

export const figure = (name, value) => value && h("span", {}, h("small", {}, name), value);

export const actionButton = (label, act) => h("button", { onclick: once(() => act()), "data-key": label }, label);

export const canRetry = ({ status, conversation_id }) => (status === "failed" || status === "cancelled") && !conversation_id;

export function tokensOf({ usage }) {
  const { input_tokens = 0, output_tokens = 0 } = usage ?? {};
  return input_tokens + output_tokens > 0 && `${input_tokens} in, ${output_tokens} out`;
}
