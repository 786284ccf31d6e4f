// Saves a run that has ended as a case in its node's tests.json.

import { get, route } from "../api.js";
import { ask } from "../ask.js";
import { addCase, mocksOf } from "../cases.js";
import { field, h, notify, truncate } from "../dom.js";
import { holdsMask } from "./run-again.js";
import { lineage } from "./steps.js";

const VARYING_FIELDS = ["audio_url", "history", "route", "usage"];
const MAX_EXPECTED_CHARS = 10_000;

const usedModel = (step) => Boolean(step.provider || step.request_count || step.failover_count);

// A test has nobody to answer a wait, so an answer is always a mock.
const isAnswer = (step) => Boolean(step.answered_by && !step.node);

// The steps under a mocked one do not run, and a mock that no step uses fails the case.
function outermost(steps, isMocked) {
  return steps.filter((step) => isMocked(step) && !lineage(step.parent).some(isMocked));
}

// A node that is not a pipeline runs as one step. That cannot be mocked, and a case leaves it out of the others' paths.
function stepMocks(record, steps, isPipeline, withModels) {
  const recorded = new Map(record.steps.map((step) => [step.path, step]));
  const canBeMocked = (step) => ["completed", "failed"].includes(step.status) && (isPipeline || step.parent);
  const mocked = outermost(steps, (step) => canBeMocked(step) && ((withModels && usedModel(step)) || isAnswer(step)));
  return mocksOf(mocked.map(({ path }) => recorded.get(path)), ({ path }) => (isPipeline ? path : path.slice(record.node.length + 1)));
}

function checkbox(label, checked) {
  const box = h("input", { type: "checkbox", checked });
  return { box, row: h("label.check", {}, box, h("span", {}, label)) };
}

function outputChoice([name, value], mayVary) {
  const text = JSON.stringify(value);
  const isStable = !mayVary && !VARYING_FIELDS.includes(name) && !holdsMask(value) && text.length <= MAX_EXPECTED_CHARS;
  return { name, value, ...checkbox([h("code", {}, name), ` is ${truncate(text.slice(0, 200), 60)}`], isStable) };
}

// `outline` is the run's outline, and `steps` are its steps in their tree.
export async function saveCase(outline, steps) {
  const [record, node] = await Promise.all([get(route`/api/runs/${outline.run_id}`), get(route`/api/nodes/${outline.node}`)]);
  const isPipeline = node.type === "pipeline";
  const isOwnModel = !isPipeline && steps.some((step) => !step.parent && usedModel(step));
  const hasFailed = record.status === "failed";
  const cause = record.steps.find((step) => step.path === outline.failed_step) ?? record;
  const name = h("input", { required: true, value: `Run ${record.run_id}` });
  const error = h("input", { value: hasFailed ? cause.error.split("\n")[0].slice(0, 200) : "" });
  const outputs = Object.entries(record.output ?? {}).map((entry) => outputChoice(entry, isOwnModel));
  const models = checkbox("Use the models' outputs from this run as mocks", true);

  async function act() {
    const output = Object.fromEntries(outputs.filter(({ box }) => box.checked).map(({ name, value }) => [name, value]));
    const expect = hasFailed ? { status: "failed", error: error.value } : { status: "completed", output };
    const mocks = stepMocks(record, steps, isPipeline, models.box.checked);
    const saved = await addCase(record.node, { name: name.value.trim(), input: record.input, mocks, expect });
    notify(`${saved} Run it with “lcdata test ${record.node}”.`);
  }

  const content = [
    field("Name of the case", name),
    hasFailed ? field("It expects a failure with these words", error) : h("p", {}, `It expects the run to complete${outputs.length ? ", and that:" : "."}`),
    outputs.map(({ row }) => row),
    isOwnModel && h("p.warning", {}, "This node asks a model itself, which a case cannot mock. Its answer may differ each time."),
    steps.some((step) => usedModel(step) && (isPipeline || step.parent)) && [h("h3", {}, "Mocks"), models.row],
    h("p.muted", {}, "In a test, every step that has no mock really runs, even one that writes."),
  ];
  await ask({ title: "Save as a test case", content, choices: ["Save"], act });
}
