// Keeps a page current: watches topics, and starts and follows runs, all on the tab's one connection.

import { subscribe } from "./connection.js";

const REFRESH_GAP_MS = 500;
const FIRST_REFRESH_MS = 500; // how long the first refresh waits for its subscriptions
const RETRY_MS = 3000;
const TRANSIENT_CODES = ["busy", "store", "shutting_down"];
const NO_MORE_EVENTS_CODES = ["events_lost", "not_found", "input"];
const STATUSES = { input: 400, forbidden: 403, not_found: 404, conflict: 409, broken_node: 422, busy: 429 };

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const errorOf = ({ error, code }) => Object.assign(new Error(error), { code, status: STATUSES[code] ?? 500 });

// Calls the async `refresh` now, when a topic changes, and after each reconnection, but never twice at once.
// The topics are runs, conversations, waits, nodes and graphs. Returns the promise of the first call.
export function watch(topics, refresh) {
  let isStale = false;
  let isBusy = true;

  function markStale() {
    isStale = true;
    refreshIfStale();
  }

  async function refreshIfStale() {
    if (!isStale || isBusy || document.hidden) return;
    [isStale, isBusy] = [false, true];
    try {
      await refresh();
    } catch (error) {
      if (error.status === 401 || error instanceof TypeError || error instanceof ReferenceError) throw error; // for the shell
      if (error.status === 429 || error.status >= 500) setTimeout(markStale, RETRY_MS);
    } finally {
      setTimeout(release, REFRESH_GAP_MS);
    }
  }

  function release() {
    isBusy = false;
    refreshIfStale();
  }

  // What is read once the server is watching misses no change, and so need not be read again.
  async function refreshFirst() {
    const watching = [topics].flat().map((topic) => new Promise((resolve) => watchTopic(topic, markStale, resolve)));
    await Promise.race([Promise.all(watching), sleep(FIRST_REFRESH_MS)]);
    isStale = false;
    try {
      return await refresh();
    } finally {
      release();
    }
  }

  document.addEventListener("visibilitychange", refreshIfStale);
  return refreshFirst();
}

function watchTopic(topic, onChange, onAnswer) {
  const unsubscribe = subscribe({
    request: () => ({ type: "watch", topic }),
    onLost: onAnswer,
    onMessage({ event, code }) {
      if (event !== "error") onChange();
      onAnswer();
      if (!TRANSIENT_CODES.includes(code)) return;
      unsubscribe();
      setTimeout(watchTopic, RETRY_MS, topic, onChange, onAnswer);
    },
  });
}

// Yields a run's events after the `seq` given, across reconnections. It ends with the run, at a suspension,
// or when the server has no more events of it. Throws an AbortError once `signal` is aborted.
export async function* followRun(id, { after = 0, signal } = {}) {
  while (true) {
    try {
      for await (const event of readEvents({ type: "follow", run_id: id, after }, signal, { waitsForServer: true })) {
        after = event.seq;
        yield event;
      }
      return;
    } catch (error) {
      if (NO_MORE_EVENTS_CODES.includes(error.code)) return;
      if (TRANSIENT_CODES.includes(error.code)) await sleep(RETRY_MS);
      else if (error.code !== "disconnected") throw error;
    }
  }
}

// Starts a run, and yields its events. Unless it is detached, it is cancelled by `signal`, by leaving the loop or
// the page, and by a lost connection, which throws an error whose code is "disconnected".
export function startRun(node, request, signal) {
  return readEvents({ ...request, type: "run", node }, signal, { waitsForServer: false });
}

// Sends `request` once, and yields the events that answer it.
async function* readEvents(request, signal, { waitsForServer }) {
  signal?.throwIfAborted();
  const messages = [];
  let wake = () => {};
  let wasSent = false;

  function onMessage(message) {
    messages.push(message);
    if (message.event !== "events") unsubscribe();
    wake();
  }

  const unsubscribe = subscribe({
    request() {
      wasSent = true;
      return request;
    },
    onMessage,
    onLost(error) {
      if (wasSent || !waitsForServer) onMessage({ event: "error", error: error.message, code: "disconnected" });
    },
  });
  const onAbort = () => onMessage({ event: "end" });
  signal?.addEventListener("abort", onAbort);
  try {
    while (true) {
      if (!messages.length) await new Promise((resolve) => (wake = resolve));
      signal?.throwIfAborted();
      const message = messages.shift();
      if (message.event === "end") return;
      if (message.event === "error") throw errorOf(message);
      for (const event of message.events) {
        signal?.throwIfAborted();
        yield event;
      }
    }
  } finally {
    signal?.removeEventListener("abort", onAbort);
    unsubscribe();
  }
}
