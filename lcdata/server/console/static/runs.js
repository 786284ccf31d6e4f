// The Runs page: a filtered list of runs, and the chosen one. The URL holds all of its state.

import { $, emptyState, setChildren } from "./dom.js";
import { watch } from "./live.js";
import { RunView } from "./run-view/view.js";
import { drawFilters, loadNodeNames } from "./runs/filters.js";
import { drawList, isListCurrent, loadList, newestRunId } from "./runs/list.js";
import { onUrlChange, param, paramsLink, setParams } from "./url.js";

const oneScreen = matchMedia("(max-width: 860px)");
const view = new RunView($("#run"), {
  onChooseStep: (step) => setParams({ step }),
  onStartRun: (run) => setParams({ run, step: null }),
});
let shownId;

function drawRun() {
  const [id, before] = [param("run"), shownId];
  shownId = id;
  $("main").classList.toggle("has-run", Boolean(id));
  setChildren($("#back"), paramsLink({ run: null, step: null }, "← All runs"));
  if (id && id === before) return view.choose(param("step"));
  if (id) view.show(id, param("step"));
  else {
    view.stop();
    setChildren($("#run"), emptyState("No run is open", "Choose a run to read its steps."));
  }
  if (oneScreen.matches && before !== undefined) moveFocus(id, before);
}

// On a phone, the screen that had the focus has just been hidden.
function moveFocus(id, before) {
  if (id) $("#back a").focus();
  else $(`#list [data-key="${CSS.escape(before)}"]`)?.focus();
}

function openNewest() {
  if (!param("run") && !oneScreen.matches && newestRunId()) setParams({ run: newestRunId() }, { replace: true });
}

async function refresh() {
  await loadList();
  openNewest();
}

function draw() {
  drawFilters();
  drawList();
  drawRun();
}

onUrlChange(() => {
  draw();
  if (isListCurrent()) openNewest();
  else refresh();
});
draw();
watch("runs", refresh);
watch("nodes", loadNodeNames);
