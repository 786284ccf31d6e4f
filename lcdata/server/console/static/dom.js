// Elements are built from values, and never from markup, so whatever a user or a model wrote stays text.

const SVG_TAGS = new Set(["svg", "g", "rect", "circle", "path", "text", "title", "marker", "defs"]);
const MAX_SHOWN_CHARACTERS = 20_000;

export const $ = (selector, root = document) => root.querySelector(selector);

// Creates an element: h("button.primary", {onclick}, "Run"). Null and false leave out an attribute or a child.
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  setChildren(element, ...children);
  for (const [key, value] of Object.entries(props)) {
    if (value == null || value === false) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "value") element.value = value;
    else element.setAttribute(key, value === true ? "" : value);
  }
  element.classList.add(...classes.filter(Boolean));
  return element;
}

// Replaces the children. Focus stays with the element that has the same data-key.
export function setChildren(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  if (key) focusByKey(element, key);
  return element;
}

export const focusByKey = (root, key) => $(`[data-key="${CSS.escape(key)}"]`, root)?.focus({ preventScroll: true });

export const badge = (text) => h("span.badge", { "data-is": text }, text);

export const emptyState = (title, text) => h("div.empty", {}, h("h2", {}, title), h("p", {}, text));

export const option = (value, label = value) => h("option", { value: String(value) }, String(label));

export const field = (label, control, hint) => h("label", {}, h("span", {}, label), control, hint && h("small", {}, hint));

export const loading = (text = "Loading…") => h("p.loading", { role: "status" }, text);

// Says why something could not be loaded. With `retry`, it has a button that calls it.
export function failure(error, retry) {
  if (error.status === 401) dispatchEvent(new CustomEvent("lcdata:unauthorized", { detail: error }));
  const button = retry && h("button", { onclick: once(() => retry()) }, "Try again");
  return h("div.failure", {}, h("p.fault", { role: "alert" }, error.message), button);
}

// Wraps a handler of clicks or submits. Until it settles, further calls are ignored and its button is marked as busy.
export function once(handle) {
  let isBusy = false;
  return async (event, ...rest) => {
    if (event instanceof SubmitEvent) event.preventDefault();
    if (isBusy) return;
    const button = event instanceof Event ? (event.submitter ?? event.target.closest("button")) : null;
    const setBusy = (value) => {
      isBusy = value;
      if (button) button.ariaBusy = button.ariaDisabled = value ? "true" : null; // `disabled` would take its focus away
    };
    setBusy(true);
    try {
      return await handle(event, ...rest);
    } finally {
      setBusy(false);
    }
  };
}

function download(text, fileName) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  h("a", { href, download: fileName }).click();
  URL.revokeObjectURL(href);
}

// Shows a string as it is, and any other value as JSON. A long one is cut, and can be downloaded whole.
export function valueView(value, fileName = "value") {
  const isText = typeof value === "string";
  const text = isText ? value : (JSON.stringify(value, null, 2) ?? "");
  if (text.length <= MAX_SHOWN_CHARACTERS) return h("pre", { tabindex: 0 }, text);
  const name = /\.(json|txt)$/.test(fileName) ? fileName : `${fileName}.${isText ? "txt" : "json"}`;
  const note = `The first ${MAX_SHOWN_CHARACTERS.toLocaleString()} of ${text.length.toLocaleString()} characters`;
  return h("div.long-value", {},
    h("pre", { tabindex: 0 }, `${text.slice(0, MAX_SHOWN_CHARACTERS)}…`),
    h("div.row.spread", {}, h("small", {}, note), h("button", { type: "button", onclick: () => download(text, name) }, "Download all")));
}

export const jsonBlock = (value) => valueView(JSON.stringify(value, null, 2) ?? "", "value.json");

// A moment in the browser's time zone. The year is left out if it is this one.
export function formatTime(iso) {
  if (!iso) return "";
  const time = new Date(iso);
  const year = time.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return time.toLocaleString(undefined, { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second: "2-digit" });
}

export function formatDuration(ms) {
  if (ms == null) return "";
  return ms < 10 ? `${ms.toFixed(1)} ms` : ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

// Returns "" for a run, step or call that used no provider. A request that was cut short leaves only a lower bound.
export function formatCost({ usage, cost, known_cost }) {
  if (!Object.keys(usage ?? {}).length) return "";
  if (cost == null && known_cost > 0) return `at least ${formatCost({ usage, cost: known_cost })}`;
  return cost == null ? "unknown" : cost === 0 ? "$0" : `$${cost.toFixed(cost < 0.01 ? 6 : 4)}`;
}

export const truncate = (text, maxLength) => ([...text].length > maxLength ? `${[...text].slice(0, maxLength - 1).join("")}…` : text);

export function notify(text, kind = "") {
  if ($("#notices").lastChild?.firstChild.textContent === text) return;
  const close = h("button.quiet", { "aria-label": "Dismiss", onclick: () => notice.remove() }, "✕");
  const notice = h(`div.notice.${kind}`, {}, h("span", {}, text), close);
  $("#notices").append(notice);
  setTimeout(() => notice.remove(), kind ? 15_000 : 4000);
}

export function onSubmit(form, handle) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    handle(Object.fromEntries(new FormData(form)));
  });
}

// Appends a message to a chat log, scrolls to it, and returns its element.
export function appendMessage(log, sender, ...children) {
  $(".empty", log)?.remove();
  const bubble = h(`div.bubble.${sender}`, {}, children);
  log.append(bubble);
  log.scrollTop = log.scrollHeight;
  return bubble;
}
