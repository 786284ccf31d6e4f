// One run, live: its steps on a time line, their text as it streams, and what went in and out of each.

import { events, get, post, route } from "./api.js";
import { badge, duration, fill, h, json } from "./dom.js";
import { Player } from "./pcm-player.js";

const MOST_ROWS = 400;
const KEPT_TEXT = 4000;
const going = (it) => it.status === "running" || it.status === "pending";

// Only this server's own audio is played, and by its path, whatever name the server has for itself.
function audio(output) {
  const path = typeof output?.audio_url === "string" && output.audio_url.match(/\/api\/audio\/[\w-]+\.wav$/)?.[0];
  return path && h("audio", { controls: true, src: path, "aria-label": "The audio" });
}

export class Waterfall {
  #following = new AbortController();

  // `onChange` gets the steps whenever they have been drawn.
  constructor(container, onChange = () => {}) {
    Object.assign(this, { container, onChange });
  }

  stop() {
    this.#following.abort();
    this.player?.stop();
  }

  async follow(id) {
    this.stop();
    const { signal } = (this.#following = new AbortController());
    const record = await get(route`/api/runs/${id}`, signal);
    Object.assign(this, { steps: new Map(), rows: new Map(), shown: null, head: h("div.stack"), list: h("div.steps"), foot: h("div.stack") });
    fill(this.container, this.head, this.list, this.foot);
    this.#load(record);
    if (!going(record)) return;
    // The server's clock may differ from ours.
    this.skew = Date.parse(record.steps.at(-1)?.started_at ?? record.started_at) - Date.now();
    const timer = setInterval(() => signal.aborted || this.#draw(), 100);
    try {
      for await (const event of events(route`/api/runs/${id}/events`, undefined, signal)) this.#take(event);
    } finally {
      clearInterval(timer);
    }
    this.#load(await get(route`/api/runs/${id}`, signal));
  }

  #load(record) {
    this.record = record;
    for (const step of record.steps) this.steps.set(step.path, { ...this.steps.get(step.path), ...step });
    this.#draw();
  }

  #take(event) {
    const { path } = event;
    this.skew = Math.max(this.skew, Date.parse(event.timestamp) - Date.now() || -Infinity);
    if (event.event === "run_started") this.record.status = "running";
    if (event.event === "step_started" && !this.steps.has(path)) {
      this.steps.set(path, { id: event.step_id, node: event.node, path, status: "running", started_at: event.timestamp });
    }
    const step = this.steps.get(path);
    if (!step || event.event === "step_started") return;
    const add = (text) => (step.text = ((step.text ?? "") + text).slice(-KEPT_TEXT));
    if (event.event.startsWith("step_")) {
      Object.assign(step, { status: event.event.slice(5), duration_ms: event.duration_ms, output: event.output, error: event.error });
    } else if (event.kind === "audio") {
      const pcm = Uint8Array.from(atob(event.data ?? ""), (letter) => letter.charCodeAt(0)).buffer;
      step.note = `${(step.spoken = (step.spoken ?? 0) + pcm.byteLength / 2 / event.sample_rate).toFixed(1)} s of speech`;
      if (this.listening) this.player.add(pcm, event.sample_rate);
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
    const total = Math.max(record.duration_ms ?? Date.now() + (this.skew ?? 0) - start, 0.001);
    if (this.shown !== (this.shown = record.status)) this.#drawEnds();
    this.clock.textContent = duration(total);
    for (const step of this.steps.values()) {
      if (!this.rows.has(step.path)) {
        if (this.rows.size >= MOST_ROWS) break;
        this.rows.set(step.path, this.list.appendChild(this.#row(step)));
      }
      this.rows.get(step.path).update(step, Date.parse(step.started_at) - start, total);
    }
    this.onChange([...this.steps.values()]);
  }

  #drawEnds() {
    const { record } = this;
    const listen = (event) => {
      this.listening = event.target.checked;
      (this.player ??= new Player()).stop();
    };
    const figure = (name, value) => value && h("span", {}, h("small", {}, name), value);
    fill(this.head,
      h("div.row", {}, h("h2", {}, record.node), badge(record.status), h("span.gap"),
        going(record) && h("label.check", {}, h("input", { type: "checkbox", checked: this.listening, onchange: listen }), "Play speech"),
        going(record) && h("button.danger", { onclick: () => this.#cancel() }, "Cancel run")),
      h("div.figures", {}, figure("Time", (this.clock = h("span"))),
        Object.entries(record.first_chunk_ms).map(([kind, ms]) => figure(`First ${kind}`, duration(ms))),
        figure("Tokens", record.input_tokens > 0 && `${record.input_tokens} in, ${record.output_tokens} out`)));
    const { output } = record;
    const section = (title, value, open) => h("details", { open }, h("summary", {}, title), json(value));
    const spoken = typeof output?.response === "string" && output.response;
    fill(this.foot,
      this.steps.size > MOST_ROWS && h("p.muted", {}, `The first ${MOST_ROWS} of ${this.steps.size} steps are shown.`),
      record.error && h("p.fault", { role: "alert" }, record.error),
      spoken && h("p.answer", {}, spoken), audio(output),
      output && section("Output", output, !spoken), section("Input", record.input));
  }

  #row({ path, id, node }) {
    const [bar, time, text, body] = [h("i"), h("span.time"), h("p.streamed"), h("div.inside")];
    const name = h("span.name", { title: path }, path.split("/").at(-1), node && !node.endsWith(`/${id}`) && node !== id && h("small", {}, ` ${node}`));
    name.style.paddingLeft = `${Math.min(path.split("/").length - 1, 6) * 12}px`;
    const cancel = h("button.quiet", { "aria-label": `Cancel ${path}`, title: "Cancel this step", onclick: () => this.#cancel(path) }, "✕");
    const open = async () => {
      if (!details.open) return;
      // Events do not carry a step's input, and the record does.
      if (going(this.record) && !this.steps.get(path).input) {
        this.steps.get(path).input = (await get(route`/api/runs/${this.record.run_id}`)).steps.find((step) => step.path === path)?.input;
      }
      const step = this.steps.get(path);
      const part = (title, value) => value != null && h("div", {}, h("h3", {}, title), json(value));
      fill(body, step.error && h("p.fault", {}, step.error), part("Input", step.input), part("Output", step.output), audio(step.output));
    };
    const details = h("details", { ontoggle: open }, h("summary", {}, name, h("span.track", {}, bar), time), body);
    const row = h("div.step", { "data-path": path }, details, cancel, text);
    row.update = (step, offset, total) => {
      const ms = step.duration_ms ?? Math.max(0, total - offset);
      const width = Math.min(100, (100 * ms) / total);
      Object.assign(bar.style, { left: `${Math.max(0, Math.min(100 - width, (100 * offset) / total))}%`, width: `${width}%` });
      time.textContent = going(step) || step.status === "completed" ? duration(ms) : step.status;
      cancel.hidden = !going(step);
      text.textContent = going(step) ? [step.note, step.text?.slice(-400)].filter(Boolean).join(" · ") : "";
      if (row.dataset.is !== (row.dataset.is = step.status)) open();
    };
    return row;
  }
}
