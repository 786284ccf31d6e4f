// The number in the bar of things that wait for this user.

import { get } from "./api.js";
import { $, h, setChildren } from "./dom.js";
import { watch } from "./live.js";

const MOST = 9; // a wait has its prompt and its fields, so only a few are fetched

async function refresh() {
  const { count, next_cursor } = await get(`/api/waits?limit=${MOST}`);
  const element = setChildren($("#waiting-count"), next_cursor ? `${count}+` : `${count}`, h("span.unseen", {}, " waiting"));
  element.hidden = count === 0;
}

// The Approvals page reports a failure, and `watch` tries again.
export const showWaitingCount = () => watch("waits", refresh).catch(() => {});
