// Saves a test that has completed as a case in the agent's tests.json.

import { addCase, mocksOf } from "../cases.js";
import { field, h, truncate } from "../dom.js";
import { isDirty, save } from "./files.js";
import { builder } from "./state.js";

const memberSteps = ({ record }) => record.steps.filter((step) => step.path.split("/").length === 2);

// Where the members are on the canvas, and what the agent is called, make no difference to a test.
const behaviourOf = (config) => JSON.stringify({ ...config, name: null, nodes: config.nodes.map((member) => ({ ...member, x: 0, y: 0 })) });

const withoutExtras = ({ history, usage, ...fields }) => fields;

// Returns the results of the members that used a model. A failure is kept too, since it may not happen again.
function memberMocks(test) {
  const steps = memberSteps(test);
  const ids = new Set(steps.filter((step) => step.usage || step.status !== "completed").map((step) => step.id));
  const mocked = steps.filter((step) => ids.has(step.id)).map((step) => ({ ...step, output: withoutExtras(step.output ?? {}) }));
  return mocksOf(mocked, (step) => step.id);
}

// Members that run side by side may come in another order the next time.
function ranSideBySide({ route: { edges } }) {
  const forks = (type) => edges.some((a) => edges.some((b) => type(a) && type(b) && a.source === b.source && a.target !== b.target));
  return forks((edge) => ["Delegates To", "Reports To"].includes(edge.type)) || forks((edge) => edge.type === "Depends On");
}

function caseOf(test, { name, words, mocked }) {
  const { input, output } = test.record;
  const results = Object.fromEntries(Object.keys(output.results).map((id) => [id, {}]));
  const expect = ranSideBySide(test) ? { output: { results } } : { route: output.route };
  if (words) expect.contains = { response: words };
  return { name, input, mocks: mocked ? memberMocks(test) : undefined, expect };
}

// Returns what to tell the user.
async function saveCase(test, choices) {
  if (!choices.name) throw new Error("Give the case a name.");
  if (behaviourOf(builder.config) !== behaviourOf(test.config)) throw new Error("The agent has changed since this test. Test it again first.");
  if (!test.record.output.response.toLowerCase().includes(choices.words.toLowerCase())) {
    throw new Error(`This answer does not contain “${choices.words}”, so the case would fail. Use words from the answer.`);
  }
  const mustSave = isDirty() || builder.file.name !== builder.name;
  if (mustSave && !(await save())) throw new Error("The case was not kept, because the agent was not saved.");
  return addCase(builder.name, caseOf(test, choices), "The agent");
}

export function caseForm(test) {
  const { message } = test.record.input;
  const name = h("input", { required: true, value: typeof message === "string" ? truncate(message.replace(/\s+/g, " "), 60) : "" });
  const words = h("input");
  const mocked = h("input", { type: "checkbox", checked: true });
  const status = h("p", { role: "status", hidden: true });
  let isSaving = false;
  const tell = (textContent, className) => Object.assign(status, { textContent, className, hidden: false });
  async function onsubmit(event) {
    event.preventDefault();
    if (isSaving) return;
    isSaving = true;
    try {
      tell(await saveCase(test, { name: name.value.trim(), words: words.value.trim(), mocked: mocked.checked }), "muted");
    } catch (error) {
      if (error.status === 401) throw error;
      tell(error.message, "fault");
    } finally {
      isSaving = false;
    }
  }
  const expected = ranSideBySide(test) ? "that the same members run, in any order" : `that it takes the route ${test.record.output.route.join(" → ")}`;
  return h("details.test-case", {}, h("summary", {}, "Keep this test"),
    h("form.stack", { onsubmit },
      h("p.muted", {}, `A case repeats this test later, and checks ${expected}. Keeping it also saves the agent.`),
      field("What to call the case", name),
      field("Words that the answer must contain", words, "Optional"),
      h("label.check", {}, mocked, "Reuse the model's replies from this test"),
      h("div.row", {}, h("button", {}, "Keep as a case")), status));
}
