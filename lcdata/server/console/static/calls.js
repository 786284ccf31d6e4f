// The Calls page: a filtered list of conversations, and the one that the URL names.

import "./shell.js";
import { refreshCall, showCall } from "./calls/call.js";
import { drawFilters, suggestNodes } from "./calls/filters.js";
import { refreshList, showList } from "./calls/list.js";
import { watch } from "./live.js";
import { onUrlChange } from "./url.js";

function showUrl() {
  drawFilters();
  return Promise.all([showList(), showCall()]);
}

onUrlChange(showUrl);
drawFilters();
watch("conversations", refreshList);
watch(["conversations", "waits"], refreshCall); // a call's on_end may wait for an approval
watch("nodes", suggestNodes);
