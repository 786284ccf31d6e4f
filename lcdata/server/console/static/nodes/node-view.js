// One node. When its file changes, the view follows it, and keeps what was typed and the run that is shown.

import { get, post, route } from "../api.js";
import { $, badge, emptyState, failure, formatTime, h, jsonBlock, loading, setChildren } from "../dom.js";
import { flowDiagram } from "../flow-diagram.js";
import { inputForm } from "../input-form.js";
import { RunView } from "../run-view/view.js";
import { env, info } from "../shell.js";
import { setParams } from "../url.js";
import { triggersCard } from "./triggers.js";

const isSame = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const withoutTriggers = (node) => ({ ...node, triggers: null }); // their firings change while the file does not

function problemLine({ severity, file, path, message }) {
  return h(severity === "error" ? "p.fault" : "p.warning", {}, h("code", {}, `${file} ${path}`), ` ${message}`);
}

function heading({ name, type, durable, input, description }) {
  return [
    h("div.row", {}, h("h1", {}, name), badge(type), durable && badge("durable"), h("span.gap"),
      "audio_url" in input && type === "pipeline" && h("a.button", { href: route`/talk?node=${name}` }, "Talk to it"),
      type === "agent" && info.admin && h("a.button", { href: route`/builder?node=${name}` }, "Edit in the builder")),
    description && h("p.muted", {}, description),
  ];
}

export class NodeView {
  #container;
  #node = null; // as last drawn
  #form = null;
  #runId = null;
  #changedAt = null;
  #requests = 0; // only the reply to the newest is drawn

  #heading = h("div.stack");
  #status = h("div.stack", { id: "node-status", role: "status" });
  #triggers = h("div.stack");
  #formCard = h("section.card.stack");
  #columns = h("div.columns", {}, this.#formCard);
  #result = h("section.card.stack", { hidden: true, "aria-label": "The run" });
  #outputs = h("div.row");
  #file = h("div");
  #runView = new RunView(this.#result, { onStartRun: (run) => setParams({ run }) });

  constructor(container, name) {
    this.#container = container;
    this.name = name;
    setChildren(container, loading(`Loading ${name}…`));
  }

  get hasTriggers() {
    return this.#node?.triggers.length > 0;
  }

  stop() {
    this.#requests++;
    this.#runView.stop();
  }

  showRun(id) {
    if (id === this.#runId) return;
    this.#runId = id;
    this.#result.hidden = !id;
    if (id) this.#runView.show(id);
    else this.#runView.stop();
  }

  // `problems` are those of the node's files as they are now.
  async refresh(problems) {
    const request = ++this.#requests;
    const reply = await get(route`/api/nodes/${this.name}`).catch((error) => error);
    const typed = await this.#form?.readValues();
    if (request !== this.#requests) return;
    if (reply instanceof Error) this.#drawFailure(reply, problems);
    else this.#draw(reply, problems, typed);
  }

  #drawFailure(error, problems) {
    const isGone = error.status === 404 || error.status === 422;
    const reasons = problems.length ? problems.map(problemLine) : error.status === 422 && h("p.fault", {}, error.message);
    const retry = () => this.refresh(problems);
    if (this.#node === null) {
      if (!isGone) setChildren(this.#container, failure(error, retry));
      else if (reasons) setChildren(this.#container, h("h1", {}, this.name), reasons);
      else setChildren(this.#container, emptyState("No such node", error.message));
    } else if (isGone) {
      this.#setStatus(reasons || h("p.fault", {}, "This node has been deleted, so it cannot be run."));
      $("button", this.#form).disabled = true;
    } else {
      this.#setStatus(failure(error, retry));
    }
  }

  #draw(node, problems, typed) {
    const before = this.#node;
    this.#node = node;
    if (before === null) {
      const file = h("details", {}, h("summary", {}, "File"), this.#file);
      setChildren(this.#container, this.#heading, this.#status, this.#columns, this.#result, this.#triggers, this.#outputs, file);
    }
    if (!isSame(withoutTriggers(before), withoutTriggers(node))) {
      this.#changedAt = before && new Date().toISOString();
      this.#drawDefinition(node);
    }
    if (!isSame(before?.input, node.input)) this.#drawForm(node.input, typed);
    if (!isSame(before?.triggers, node.triggers)) setChildren(this.#triggers, triggersCard(node.triggers));
    $("button", this.#form).disabled = false;
    this.#setStatus(this.#announcement(problems), problems.map(problemLine));
  }

  #announcement(problems) {
    if (problems.some((problem) => problem.severity === "error")) {
      return h("p.warning", {}, "The file has errors. What you see, and what Run runs, is the last version that loaded.");
    }
    return this.#changedAt && h("p.muted", {}, `The node changed on ${formatTime(this.#changedAt)}. This is its new version.`);
  }

  // A screen reader reads out whatever is put there, so the same text is not put there again.
  #setStatus(...children) {
    const next = h("div", {}, children);
    if (next.textContent !== this.#status.textContent) setChildren(this.#status, [...next.children]);
  }

  #drawDefinition(node) {
    setChildren(this.#heading, heading(node));
    $(".canvas", this.#columns)?.remove();
    const diagram = flowDiagram(node, (name) => setParams({ node: name, run: null }));
    if (diagram) this.#columns.prepend(diagram);
    const outputs = Object.entries(node.output).map(([key, { type }]) => h("code", { title: type }, key));
    setChildren(this.#outputs, outputs.length > 0 && h("span.muted", {}, "Gives"), outputs);
    setChildren(this.#file, jsonBlock(node.config));
  }

  #drawForm(fields, typed = {}) {
    const values = Object.fromEntries(Object.entries(typed).filter(([name]) => name in fields));
    this.#form = inputForm(fields, "Run", (input) => this.#run(input), { values });
    setChildren(this.#formCard, h("h2", {}, "Run it"), this.#form);
  }

  async #run(input) {
    const { run_id } = await post(route`/api/nodes/${this.name}/run`, { input, env: env(), detach: true });
    if (!this.#result.isConnected) return; // another node has been opened
    setParams({ run: run_id });
    this.#result.scrollIntoView({ block: "nearest" });
  }
}
