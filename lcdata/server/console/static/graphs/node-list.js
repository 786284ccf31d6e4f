// The search box, and the list of the nodes that it finds in the whole graph.

import { get, route } from "../api.js";
import { $, h, setChildren } from "../dom.js";
import { param, paramsLink, setParams } from "../url.js";
import { PAGE_SIZE, PagedList } from "./paged-list.js";

const TYPING_PAUSE_MS = 200;
const box = $("#search");
let typing = null;

function drawNodes({ nodes }) {
  if (!nodes.length) return h("p.muted", {}, param("search") ? "No node matches." : "There are no nodes yet.");
  const link = (node) => paramsLink({ node: node.name }, h("strong", {}, node.caption), node.type && h("small", {}, node.type));
  return h("div.list", {}, nodes.map(link));
}

const list = new PagedList("nodes", drawNodes);

export function showNodeList(graph) {
  const search = param("search") ?? "";
  if (!typing) box.value = search;
  if (!list.element.isConnected) setChildren($("#found"), list.element);
  list.show(JSON.stringify([graph.name, search]), graph.version, async (offset) => {
    if (!graph.exists) return graph;
    return get(route`/api/graphs/${graph.name}/nodes?search=${search}&limit=${PAGE_SIZE}&offset=${offset}`);
  });
}

box.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    typing = null;
    setParams({ search: box.value || null, node: null, view: null }, { replace: !param("node") });
  }, TYPING_PAUSE_MS);
};
