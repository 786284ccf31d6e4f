// What can be done with a call: ending it, saving it as a test case, and deleting it. Each asks first.

import { del, get, post, route } from "../api.js";
import { ask } from "../ask.js";
import { addCase } from "../cases.js";
import { field, h, notify } from "../dom.js";

// This and `deleteCall` resolve with whether it was done.
export async function endCall(id) {
  return Boolean(await ask({
    title: "End this call?",
    content: h("p", {}, "The agent stops speaking and hangs up. A write that has begun still finishes."),
    choices: ["Hang up"],
    act: () => post(route`/api/conversations/${id}/end`),
  }));
}

export async function deleteCall(id) {
  return Boolean(await ask({
    title: "Delete this call?",
    content: h("p", {}, "Its transcript, recording and runs are deleted for good. What its tools wrote elsewhere stays."),
    choices: ["Delete for good"],
    act: () => del(route`/api/conversations/${id}`),
  }));
}

export async function saveAsCase(id) {
  const { node, case: made } = await get(route`/api/conversations/${id}/case`);
  const name = h("input", { required: true, value: made.name });
  const save = async () => notify(await addCase(node, { ...made, name: name.value.trim() }));
  const explanation = h("p", {}, h("code", {}, `lcdata test ${node}`), " will replay this call with the recorded replies and tool results, ",
    "without a model and without writing anything. The case goes into the node's tests.json, with all that the caller said.");
  await ask({ title: "Save as a test case", content: [explanation, field("What to call the case", name)], choices: ["Save the case"], act: save });
}
