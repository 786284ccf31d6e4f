// Where the user is on the page. It is in the URL, and the last place is kept for a return by the bar.

import { setParams } from "../url.js";

const KEY = "lcdata.graphs.place";

export const rememberPlace = () => localStorage.setItem(KEY, location.search);

export function restorePlace() {
  const kept = localStorage.getItem(KEY);
  if (kept && !location.search) setParams(Object.fromEntries(new URLSearchParams(kept)), { replace: true });
}

export const openGraph = (graph, tab = null) => setParams({ graph, tab, node: null, view: null, search: null });

export const selectNode = (node) => setParams(node ? { node } : { node: null, view: null });
