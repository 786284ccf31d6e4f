// A run's steps as a tree, which its events keep current.

const MAX_STREAMED_CHARS = 20_000;

export const isActive = ({ status }) => status === "running" || status === "pending";
export const isUnfinished = (it) => isActive(it) || it.status === "suspended";
export const statusOf = ({ status, error_code }) => (error_code === "interrupted" ? "interrupted" : status);

// A run that is not durable is stored only at its start and at its end, so a crash loses the steps in between.
export const lostItsSteps = (record) => record.error_code === "interrupted" && !record.durable;

// Returns the step and the steps around it, innermost first.
export function lineage(step) {
  const steps = [];
  for (let each = step; each; each = each.parent) steps.push(each);
  return steps;
}

export class Steps {
  byPath = new Map();
  roots = [];

  // Takes in the steps of a record. After a crash the events may have told more than it does, and that is kept.
  load(record, steps) {
    const watched = lostItsSteps(record) ? [...this.byPath.values()] : [];
    const seenToEnd = new Set(watched.filter((step) => !isActive(step)).map((step) => step.path));
    for (const step of watched) Object.assign(step, { isLost: true }, isActive(step) && { status: "failed", error_code: "interrupted" });
    for (const step of steps) {
      if (step.error_code === "interrupted" && seenToEnd.has(step.path)) continue;
      this.#put({ ...step, isLost: false, status: record.status === "suspended" && isActive(step) ? "suspended" : step.status });
    }
  }

  // Adds a step, or updates it. A parent starts before its children, so it is here already.
  #put({ parent: parentPath, ...fields }) {
    const known = this.byPath.get(fields.path);
    if (known) return Object.assign(known, fields);
    const parent = this.byPath.get(parentPath) ?? this.#parentOf(fields.path);
    const step = { ...fields, parent, children: [], depth: parent ? parent.depth + 1 : 0, label: labelOf(fields.path, parent) };
    this.byPath.set(step.path, step);
    (parent?.children ?? this.roots).push(step);
    return step;
  }

  // An event names no parent. A loop's iteration is no step, so the parent of `grow[2]/draft` is `grow`.
  #parentOf(path) {
    const cut = Math.max(path.lastIndexOf("/"), path.lastIndexOf("["));
    if (cut <= 0) return null;
    return this.byPath.get(path.slice(0, cut)) ?? this.#parentOf(path.slice(0, cut));
  }

  // Returns the step that the event is about, if any.
  apply(event) {
    const { path } = event;
    if (event.event === "step_started" && !this.byPath.has(path)) {
      return this.#put({ id: event.step_id, node: event.node, path, status: "running", started_at: event.timestamp });
    }
    const step = this.byPath.get(path);
    if (step) EFFECTS[event.event]?.(step, event);
    return step;
  }
}

function labelOf(path, parent) {
  const rest = path.slice(parent?.path.length ?? 0);
  return rest.startsWith("[") ? parent.id + rest : rest.replace(/^\//, "");
}

function addText(step, text) {
  step.streamed = ((step.streamed ?? "") + text).slice(-MAX_STREAMED_CHARS);
}

function addChunk(step, { kind, data, sample_rate }) {
  if (data == null) return;
  if (kind === "audio") {
    step.spokenSeconds = (step.spokenSeconds ?? 0) + atob(data).length / 2 / sample_rate;
    step.progress = `${step.spokenSeconds.toFixed(1)} s of speech`;
  } else if (kind === "row") addText(step, `${JSON.stringify(data)}\n`);
  else addText(step, kind === "line" ? `${data}\n` : data);
}

function end(step, { event, duration_ms, error, error_code }) {
  Object.assign(step, { status: event.replace("step_", ""), duration_ms, error, error_code });
}

const EFFECTS = {
  step_completed: end,
  step_failed: end,
  step_cancelled: end,
  chunk: addChunk,
  thought: (step, { kind, text }) => addText(step, `${kind}: ${text}\n`),
  map_progress: (step, { completed, total }) => (step.progress = `${completed} of ${total}`),
  retry: (step, { attempt }) => Object.assign(step, { progress: `attempt ${attempt} failed`, retries: attempt }),
};
