import { get } from "./api.js";
import { $, badge, duration, empty, fill, h, option, parameter, pick, setParameter } from "./dom.js";
import { poll } from "./shell.js";
import { Waterfall } from "./waterfall.js";

const waterfall = new Waterfall($("#run"));
const when = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
let [runs, limit] = [[], 30];

function drawList() {
  const entry = (run) => pick("run", run.run_id, open,
    h("span.row.spread.tight", {}, h("strong", {}, run.node), badge(run.status)),
    h("small", {}, [when.format(new Date(run.started_at)), duration(run.duration_ms)].filter(Boolean).join(" · ")));
  fill($("#list"), runs.length ? runs.map(entry) : h("p.muted", {}, "No runs."));
}

function open(id) {
  setParameter("run", id);
  drawList();
  waterfall.follow(id);
}

async function refresh() {
  const page = await get(`/api/runs?${new URLSearchParams({ node: $("#node").value, status: $("#status").value, limit, summary: true })}`);
  const outline = (list) => list.map((run) => run.run_id + run.status).join();
  const changed = !runs.length || outline(runs) !== outline(page.runs);
  runs = page.runs;
  $("#more").hidden = !page.next_cursor || limit >= 1000;
  if (changed) drawList();
  if (!parameter("run") && runs.length) open(runs[0].run_id);
}

fill($("#run"), empty("No run to show", "Run a node, and it appears here as it happens."));
$("#node").onchange = $("#status").onchange = refresh;
$("#more").onclick = () => {
  limit = Math.min(1000, limit * 3);
  refresh();
};
if (parameter("run")) open(parameter("run"));
poll(refresh);
$("#node").append(...(await get("/api/nodes")).nodes.map((node) => option(node.name)));
