// The page's view is kept in its URL's parameters, so that a link, Back and a reload all lead to it.

import { h } from "./dom.js";

const changes = new EventTarget();
const announce = () => changes.dispatchEvent(new Event("change"));
addEventListener("popstate", announce);

// Returns null if the URL has no such parameter.
export const param = (name) => new URLSearchParams(location.search).get(name);

function urlWith(values) {
  const params = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(values)) {
    if (value == null || value === "") params.delete(name);
    else params.set(name, value);
  }
  return params.size ? `${location.pathname}?${params}` : location.pathname;
}

// Sets the given parameters, removes those that are null or "", and keeps the others.
// Adds an entry to the history, unless `replace` is set or the URL stays the same.
export function setParams(values, { replace = false } = {}) {
  const url = urlWith(values);
  if (replace || url === urlWith({})) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  announce();
}

// Calls `handle` after `setParams`, Back and Forward.
export const onUrlChange = (handle) => changes.addEventListener("change", () => handle());

// A link that calls `setParams`. It is marked as current if the URL has its values when it is made.
export function paramsLink(values, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    setParams(values);
  };
  const href = urlWith(values);
  return h("a", { href, onclick, "data-key": JSON.stringify(values), "aria-current": href === urlWith({}) && "true" }, children);
}

// Such a link that looks like a button, and keeps the focus when it is drawn again with other values.
export function paramsButton(values, label) {
  const link = paramsLink(values, label);
  link.classList.add("button");
  link.dataset.key = label;
  return link;
}
