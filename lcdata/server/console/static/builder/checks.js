// Runs the load checks on the draft as it is edited, and marks their problems.

import { post, route } from "../api.js";
import { onReachabilityChange } from "../connection.js";
import { $, h, setChildren } from "../dom.js";
import { info } from "../shell.js";
import { onCanvas } from "./problem-words.js";
import { builder } from "./state.js";

const { editor } = builder;
let timer;

async function check() {
  if (!info.admin) return setChildren($("#problems"), h("p.warning", {}, "Checking, testing and saving need an admin token."));
  const { draft } = builder;
  const { text } = draft;
  const report = await post(route`/api/nodes/${builder.name}/draft/check`, { config: builder.config }).catch((error) => {
    if (!error.status) return null;
    if (error.status !== 400 && error.status !== 404) throw error;
    return { problems: [{ path: "$", severity: "error", message: error.message }] };
  });
  if (draft !== builder.draft) return;
  if (!report) return setChildren($("#problems"), h("p.warning", {}, "Not checked: the server cannot be reached."));
  editor.entry ??= report.graph?.entry;
  if (text !== draft.text) return;
  editor.entry = report.graph?.entry;
  editor.problems = report.problems.map((problem) => onCanvas(problem, draft));
  editor.draw();
  const lines = editor.problems.length ? editor.problems.map(problemLine) : h("p.good", {}, "No problems");
  setChildren($("#problems"), draft.config.nodes.length > 0 && lines);
}

function problemLine({ member, edge, severity, subject, text }) {
  const onclick = () => {
    editor.select({ member, edge });
    editor.revealSelected();
  };
  return h(severity === "error" ? "button.fault" : "button.warning", { onclick }, h("strong", {}, subject), text);
}

builder.on("load", check); // at once, since only the server can tell an implied start
builder.on("change", () => {
  clearTimeout(timer);
  timer = setTimeout(check, 300);
});
onReachabilityChange((isReachable) => isReachable && builder.draft && check());
