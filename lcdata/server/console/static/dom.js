// Elements are built from values, and never from markup, so whatever a user or a model wrote stays text.

const SVG = new Set(["svg", "g", "rect", "circle", "path", "text", "title", "marker", "defs"]);

export const $ = (selector, within = document) => within.querySelector(selector);

// h("button.primary", {onclick}, "Run"). Null and false leave out an attribute or a child.
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  fill(element, ...children);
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
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  if (key) focusOn(element, key);
  return element;
}

export const focusOn = (within, key) => $(`[data-key="${CSS.escape(key)}"]`, within)?.focus({ preventScroll: true });

export const badge = (text) => h("span.badge", { "data-is": text }, text);

export const empty = (title, text) => h("div.empty", {}, h("h2", {}, title), h("p", {}, text));

export const option = (value, label = value) => h("option", { value }, label);

export const field = (label, control, hint) => h("label", {}, h("span", {}, label), control, hint && h("small", {}, hint));

export function json(value) {
  const text = JSON.stringify(value, null, 2) ?? "";
  return h("pre", { tabindex: 0 }, text.length > 50_000 ? `${text.slice(0, 50_000)}\n… and ${text.length - 50_000} more characters` : text);
}

export function duration(ms) {
  if (ms == null) return "";
  return ms < 10 ? `${ms.toFixed(1)} ms` : ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

export const clip = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join("")}…` : text);

export function notify(text, kind = "") {
  if ($("#notices").lastChild?.firstChild.textContent === text) return;
  const close = h("button.quiet", { "aria-label": "Dismiss", onclick: () => notice.remove() }, "✕");
  const notice = h(`div.notice.${kind}`, {}, h("span", {}, text), close);
  $("#notices").append(notice);
  setTimeout(() => notice.remove(), kind ? 15_000 : 4000);
}

export const parameter = (name) => new URLSearchParams(location.search).get(name);

export const setParameter = (name, value) =>
  history.replaceState(null, "", value ? `?${new URLSearchParams({ [name]: value })}` : location.pathname);

// A link in a list, which changes this page and its address without loading another.
export function pick(name, value, onPick, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    setParameter(name, value);
    onPick(value);
  };
  const href = `?${new URLSearchParams({ [name]: value })}`;
  return h("a", { href, onclick, "data-key": value, "aria-current": parameter(name) === value && "true" }, children);
}

export function onSubmit(form, handle) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    handle(Object.fromEntries(new FormData(form)));
  });
}

// Adds to a chat, and keeps its end in view.
export function say(log, who, ...children) {
  $(".empty", log)?.remove();
  const bubble = h(`div.bubble.${who}`, {}, children);
  log.append(bubble);
  log.scrollTop = log.scrollHeight;
  return bubble;
}
