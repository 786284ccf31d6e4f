// A live view of one run: its steps on a timeline, with their streamed text, inputs and outputs.

import { get, post, route, streamEvents } from "./api.js";
import { badge, formatCost, formatDuration, h, jsonBlock, setChildren } from "./dom.js";
import { PcmPlayer } from "./pcm-player.js";

const MAX_ROWS = 400;
const MAX_STREAMED_CHARS = 4000;
const POLL_MS = 2000; // while the run is suspended
const isActive = (it) => it.status === "running" || it.status === "pending";

// Plays only this server's audio links. It uses only their path, since `public_url` may name another host.
function audioPlayer(output) {
  const path = typeof output?.audio_url === "string" && output.audio_url.match(/\/api\/audio\/[\w-]+\.wav$/)?.[0];
  return path && h("audio", { controls: true, src: path, "aria-label": "The audio" });
}

function waitNotice({ path, reason, prompt, deadline }) {
  const until = deadline && reason !== "restart" ? `, until ${new Date(deadline).toLocaleString()}` : "";
  return h("p.warning", {}, path && h("code", {}, path), ` ${reason.replace("_", " ")}${until}${prompt ? `: ${prompt}` : ""}`);
}

export class Waterfall {
  #subscription = new AbortController();

  // `onChange` is called with the steps after each redraw.
  constructor(container, onChange = () => {}) {
    Object.assign(this, { container, onChange });
  }

  stop() {
    this.#subscription.abort();
    this.player?.stop();
  }

  async follow(id) {
    this.stop();
    const { signal } = (this.#subscription = new AbortController());
    let record = await get(route`/api/runs/${id}`, signal);
    Object.assign(this, { steps: new Map(), rows: new Map(), drawnStatus: null, head: h("div.stack"), list: h("div.steps"), foot: h("div.stack") });
    setChildren(this.container, this.head, this.list, this.foot);
    this.#load(record);
    while (isActive(record) || record.status === "suspended") {
      if (isActive(record)) await this.#stream(record, signal);
      else await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      if (signal.aborted) return;
      const wasActive = isActive(record);
      this.#load((record = await get(route`/api/runs/${id}`, signal)));
      if (wasActive && isActive(record)) await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }

  // Returns when the run ends or is suspended. The events come from the first on.
  async #stream(record, signal) {
    for (const step of this.steps.values()) step.text = "";
    // The server's clock may differ from ours.
    this.clockSkewMs = Date.parse(record.steps.at(-1)?.started_at ?? record.started_at) - Date.now();
    const timer = setInterval(() => signal.aborted || this.#draw(), 100);
    try {
      for await (const event of streamEvents(route`/api/runs/${record.run_id}/events`, undefined, signal)) this.#applyEvent(event);
    } finally {
      clearInterval(timer);
    }
  }

  #load(record) {
    this.record = record;
    for (const step of record.steps) {
      const status = record.status === "suspended" && isActive(step) ? "suspended" : step.status;
      this.steps.set(step.path, { ...this.steps.get(step.path), ...step, status });
    }
    this.#draw();
  }

  #applyEvent(event) {
    const { path } = event;
    this.clockSkewMs = Math.max(this.clockSkewMs, Date.parse(event.timestamp) - Date.now() || -Infinity);
    if (event.event === "run_started") this.record.status = "running";
    if (event.event === "step_started" && !this.steps.has(path)) {
      this.steps.set(path, { id: event.step_id, node: event.node, path, status: "running", started_at: event.timestamp });
    }
    const step = this.steps.get(path);
    if (!step || event.event === "step_started") return;
    const add = (text) => (step.text = ((step.text ?? "") + text).slice(-MAX_STREAMED_CHARS));
    if (event.event.startsWith("step_")) {
      Object.assign(step, { status: event.event.slice(5), duration_ms: event.duration_ms, output: event.output, error: event.error });
    } else if (event.kind === "audio") {
      const pcm = Uint8Array.from(atob(event.data ?? ""), (char) => char.charCodeAt(0)).buffer;
      step.note = `${(step.spoken = (step.spoken ?? 0) + pcm.byteLength / 2 / event.sample_rate).toFixed(1)} s of speech`;
      if (this.playSpeech) this.player.add(pcm, event.sample_rate);
    } else if (event.event === "chunk") {
      add(event.kind === "row" ? `${JSON.stringify(event.data)}\n` : event.kind === "line" ? `${event.data}\n` : event.data);
    } else if (event.event === "thought") add(`${event.kind}: ${event.text}\n`);
    else if (event.event === "map_progress") step.note = `${event.completed} of ${event.total}`;
    else if (event.event === "retry") step.note = `attempt ${event.attempt}`;
  }

  #cancel(path) {
    return post(route`/api/runs/${this.record.run_id}/cancel`, { path });
  }

  #draw() {
    const { record } = this;
    const start = Date.parse(record.started_at);
    const total = Math.max(record.duration_ms ?? Date.now() + (this.clockSkewMs ?? 0) - start, 0.001);
    if (this.drawnStatus !== (this.drawnStatus = JSON.stringify([record.status, record.waiting]))) this.#drawHeaderAndFooter();
    this.clock.textContent = formatDuration(total);
    for (const step of this.steps.values()) {
      if (!this.rows.has(step.path)) {
        if (this.rows.size >= MAX_ROWS) break;
        this.rows.set(step.path, this.list.appendChild(this.#row(step)));
      }
      this.rows.get(step.path).update(step, Date.parse(step.started_at) - start, total);
    }
    this.onChange([...this.steps.values()]);
  }

  #drawHeaderAndFooter() {
    const { record } = this;
    const toggleSpeech = (event) => {
      this.playSpeech = event.target.checked;
      (this.player ??= new PcmPlayer()).stop();
    };
    const figure = (name, value) => value && h("span", {}, h("small", {}, name), value);
    setChildren(this.head,
      h("div.row", {}, h("h2", {}, record.node), badge(record.status), h("span.gap"),
        isActive(record) && h("label.check", {}, h("input", { type: "checkbox", checked: this.playSpeech, onchange: toggleSpeech }), "Play speech"),
        (isActive(record) || record.status === "suspended") && h("button.danger", { onclick: () => this.#cancel() }, "Cancel run")),
      h("div.figures", {}, figure("Time", (this.clock = h("span"))),
        Object.entries(record.first_chunk_ms).map(([kind, ms]) => figure(`First ${kind}`, formatDuration(ms))),
        figure("Tokens", record.input_tokens > 0 && `${record.input_tokens} in, ${record.output_tokens} out`),
        figure("Cost", formatCost(record))));
    const { output } = record;
    const section = (title, value, open) => h("details", { open }, h("summary", {}, title), jsonBlock(value));
    const spoken = typeof output?.response === "string" && output.response;
    setChildren(this.foot,
      this.steps.size > MAX_ROWS && h("p.muted", {}, `The first ${MAX_ROWS} of ${this.steps.size} steps are shown.`),
      (record.waiting ?? []).map(waitNotice),
      record.error && h("p.fault", { role: "alert" }, record.error),
      spoken && h("p.answer", {}, spoken), audioPlayer(output),
      output && section("Output", output, !spoken), section("Input", record.input));
  }

  #row({ path, id, node }) {
    const [bar, time, text, body] = [h("i"), h("span.time"), h("p.streamed"), h("div.inside")];
    const name = h("span.name", { title: path }, path.split("/").at(-1), node && !node.endsWith(`/${id}`) && node !== id && h("small", {}, ` ${node}`));
    name.style.paddingLeft = `${Math.min(path.split("/").length - 1, 6) * 12}px`;
    const cancel = h("button.quiet", { "aria-label": `Cancel ${path}`, title: "Cancel this step", onclick: () => this.#cancel(path) }, "✕");
    const open = async () => {
      if (!details.open) return;
      // Events do not carry a step's input, so fetch it from the record.
      if (isActive(this.record) && !this.steps.get(path).input) {
        this.steps.get(path).input = (await get(route`/api/runs/${this.record.run_id}`)).steps.find((step) => step.path === path)?.input;
      }
      const step = this.steps.get(path);
      const part = (title, value) => value != null && h("div", {}, h("h3", {}, title), jsonBlock(value));
      setChildren(body, step.error && h("p.fault", {}, step.error), part("Input", step.input), part("Output", step.output),
        part("Usage", step.usage && { provider: step.provider, model: step.model, ...step.usage, cost: formatCost(step) }), audioPlayer(step.output));
    };
    const details = h("details", { ontoggle: open }, h("summary", {}, name, h("span.track", {}, bar), time), body);
    const row = h("div.step", { "data-path": path }, details, cancel, text);
    let shownUsage;
    row.update = (step, offset, total) => {
      const ms = step.duration_ms ?? Math.max(0, total - offset);
      const width = Math.min(100, (100 * ms) / total);
      Object.assign(bar.style, { left: `${Math.max(0, Math.min(100 - width, (100 * offset) / total))}%`, width: `${width}%` });
      time.textContent = isActive(step) || step.status === "completed" ? formatDuration(ms) : step.status;
      cancel.hidden = !isActive(step);
      text.textContent = isActive(step) ? [step.note, step.text?.slice(-400)].filter(Boolean).join(" · ") : "";
      // A step's usage arrives with the final record, after its status.
      const usageChanged = shownUsage !== (shownUsage = step.usage);
      if (row.dataset.is !== (row.dataset.is = step.status) || usageChanged) open();
    };
    return row;
  }
}
