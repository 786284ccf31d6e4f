// Choosing or naming a graph, its counts, and undo and redo.

import { get, post, route } from "../api.js";
import { $, once, onSubmit, option, setChildren } from "../dom.js";
import { info } from "../shell.js";
import { openGraph } from "./place.js";

const dialog = $("#new-graph-dialog");
const [undo, redo, report] = [$("#undo"), $("#redo"), $("#reverted")];
let shown = {};
let reported = {}; // the graph and the revision that the report is about

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export function drawToolbar(graph, graphs) {
  shown = graph;
  const names = [...new Set([...graphs.map((it) => it.name), graph.name])].filter(Boolean);
  const select = $("#graph");
  if (names.join("\n") !== [...select.options].map((it) => it.value).join("\n")) setChildren(select, names.map((name) => option(name)));
  select.value = graph.name;
  $("#size").textContent = graph.exists ? `${counted(graph.total, "node")}, ${counted(graph.total_edges, "edge")}, revision ${graph.revision}` : "";
  if (graph.name !== reported.name || graph.revision > reported.revision) report.textContent = "";

  const focused = document.activeElement;
  undo.disabled = !graph.can_undo || !info.admin;
  redo.disabled = !graph.can_redo || !info.admin;
  undo.title = redo.title = info.admin ? "" : "Only an admin can undo and redo";
  if (focused.disabled && [undo, redo].includes(focused)) (focused === undo ? redo : undo).focus();
}

export function connectHistory(refresh) {
  async function revert(action) {
    const { name } = shown;
    try {
      const { revision, text } = await post(route`/api/graphs/${name}/${action}`);
      reported = { name, revision };
      report.textContent = text;
    } finally {
      await refresh();
    }
  }
  undo.onclick = once(() => revert("undo"));
  redo.onclick = once(() => revert("redo"));
}

function showRefusal(message) {
  Object.assign($(".fault", dialog), { textContent: message, hidden: !message });
}

onSubmit($("form", dialog), async (given) => {
  const name = given.graph.trim();
  try {
    await get(route`/api/graphs?name=${name}`);
  } catch (error) {
    return showRefusal(error.message);
  }
  if (!dialog.open) return;
  dialog.close();
  openGraph(name);
});
$("button[type=button]", dialog).onclick = () => dialog.close();
$("#new").onclick = () => {
  $("form", dialog).reset();
  showRefusal("");
  dialog.showModal();
};
$("#graph").onchange = (event) => openGraph(event.target.value);
