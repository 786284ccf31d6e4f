// The Test tab: runs the draft, or one member of it.

import { $, h, setChildren } from "../dom.js";
import { inputForm } from "../input-form.js";
import { showTab } from "./side-tabs.js";
import { builder } from "./state.js";
import { caseForm } from "./test-case.js";
import { isolateMember } from "./test-member.js";
import { detailsLink, memberRows, outcome } from "./test-result.js";
import { TestRun } from "./test-run.js";

let form;
let formFields = ""; // as JSON
let current = null;
let lastResults = new Map(); // by member, from the last test of the whole agent

async function test(input, member = null) {
  builder.requireValidFields();
  const config = member === null ? builder.config : isolateMember(builder.config, member, lastResults);
  discardTest();
  const run = (current = new TestRun(builder.name, config, member));
  try {
    await run.run(input, resultView(run));
  } catch (error) {
    if (run !== current) return;
    if (error.status === 401) throw error;
    setChildren($("#result"), h("p.fault", { role: "alert" }, error.message), run.id && h("div.row", {}, detailsLink(run)));
    return;
  }
  if (member === null) lastResults = resultsOf(run);
}

// A run that failed has no results, but its members' steps have outputs.
function resultsOf({ record, steps }) {
  const outputs = steps.filter((step) => step.output).map(({ id, output }) => [id, { ...output.json, ...output, history: undefined }]);
  return new Map(record.output ? Object.entries(record.output.results) : outputs);
}

function discardTest() {
  current?.discard();
  current = null;
  setChildren($("#result"));
}

// Shows the test, and returns the function that brings it up to date.
function resultView(run) {
  const top = h("div", { "aria-live": "polite" }, outcome(run));
  const stop = h("button", { onclick: () => run.cancel() }, "Stop");
  const actions = h("div.row.spread", {}, stop);
  const members = h("ol.test-members", { "aria-label": "What each member did" });
  setChildren($("#result"), top, actions, members);
  return () => {
    setChildren(members, memberRows(run));
    if (actions.childElementCount === 1) actions.prepend(detailsLink(run)[0]);
    if (run.record === null) return;
    setChildren(top, outcome(run));
    setChildren(actions, detailsLink(run));
    if (run.member === null && run.record.status === "completed") actions.after(caseForm(run));
    top.scrollIntoView({ block: "nearest" });
  };
}

function drawForm() {
  const { inputs } = builder.draft;
  const fields = Object.keys(inputs).some((name) => name !== "history") ? inputs : { message: { type: "string", required: true } };
  if (JSON.stringify(fields) === formFields) return;
  formFields = JSON.stringify(fields);
  form = inputForm(fields, "Test", test, { restarts: true });
  setChildren($("#test-form"), form);
}

builder.on("load", () => {
  discardTest();
  lastResults = new Map();
  drawForm();
});
builder.on("change", drawForm);
builder.on("test-member", (id) => {
  showTab("test-tab");
  form.submitWith((input) => test(input, id));
});
