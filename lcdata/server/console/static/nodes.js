// The Nodes page: a searchable list, and the selected node's diagram and run form.

import { get, post, route } from "./api.js";
import { $, badge, emptyState, getQueryParam, h, jsonBlock, selectionLink, setChildren, setQueryParam } from "./dom.js";
import { flowDiagram } from "./flow-diagram.js";
import { inputForm } from "./input-form.js";
import { env, info, poll } from "./shell.js";
import { Waterfall } from "./waterfall.js";

let catalog, waterfall;

const problemsOf = (name) => catalog.problems.filter((problem) => problem.node === name);

function drawList() {
  const words = $("#search").value.toLowerCase().split(/\s+/);
  const brokenNames = [...new Set(catalog.problems.map((problem) => problem.node))].filter((name) => !catalog.nodes.some((node) => node.name === name));
  const all = [...brokenNames.map((name) => ({ name, type: "broken", description: problemsOf(name)[0].message })), ...catalog.nodes];
  const found = all.filter((node) => words.every((word) => `${node.name} ${node.type} ${node.description}`.toLowerCase().includes(word)));
  const entry = (node) => selectionLink("node", node.name, showNode,
    h("span.row.spread.tight", {}, h("strong", {}, node.name), badge(problemsOf(node.name).some((p) => p.severity === "error") ? "broken" : node.type)),
    h("small", {}, node.description));
  setChildren($("#list"), found.length ? found.map(entry) : h("p.muted", {}, "No node matches."));
}

async function showNode(name) {
  setQueryParam("node", name);
  drawList();
  $("#list [aria-current]")?.scrollIntoView({ block: "nearest" });
  waterfall?.stop();
  const problems = problemsOf(name).map((p) => h(p.severity === "error" ? "p.fault" : "p.warning", {}, h("code", {}, `${p.file} ${p.path}`), ` ${p.message}`));
  if (problems.length && !catalog.nodes.some((node) => node.name === name)) return setChildren($("#node"), h("h1", {}, name), problems);
  const node = await get(route`/api/nodes/${name}`);
  if (getQueryParam("node") !== name) return;
  const result = h("section.card.stack", { hidden: true, "aria-label": "The run" });
  waterfall = new Waterfall(result);
  const form = inputForm(node.input, "Run", async (input) => {
    const { run_id } = await post(route`/api/nodes/${name}/run`, { input, env: env(), detach: true });
    result.hidden = false;
    waterfall.follow(run_id);
    result.scrollIntoView({ block: "nearest" });
  });
  const diagram = flowDiagram(node, showNode);
  setChildren($("#node"),
    h("div.row", {}, h("h1", {}, name), badge(node.type), node.durable && badge("durable"), h("span.gap"),
      "audio_url" in node.input && node.type === "pipeline" && h("a.button", { href: route`/talk?node=${name}` }, "Talk to it"),
      node.type === "agent" && info.admin && h("a.button", { href: route`/builder?node=${name}` }, "Edit in the builder")),
    node.description && h("p.muted", {}, node.description), problems,
    h("div.columns", {}, diagram, h("div.stack", {}, h("section.card.stack", {}, h("h2", {}, "Run it"), form), result)),
    h("div.row", {}, h("span.muted", {}, "Gives"), Object.entries(node.output).map(([key, { type }]) => h("code", { title: type }, key))),
    h("details", {}, h("summary", {}, "File"), jsonBlock(node.config)));
}

$("#search").oninput = drawList;
await poll(async () => {
  const [before, name] = [catalog, getQueryParam("node")];
  catalog = await get("/api/nodes");
  if (JSON.stringify(before) === JSON.stringify(catalog)) return;
  drawList();
  const snapshot = (of) => JSON.stringify([of?.nodes.find((node) => node.name === name), of?.problems.filter((problem) => problem.node === name)]);
  const first = name ?? catalog.nodes.find((node) => node.name === "voice_assistant")?.name ?? catalog.nodes[0]?.name;
  if (!first) setChildren($("#node"), emptyState("No nodes yet", "Run “lcdata init” in the project’s folder, or draw an agent in the builder."));
  else if (!name || snapshot(before) !== snapshot(catalog)) await showNode(first);
}, 3000);
