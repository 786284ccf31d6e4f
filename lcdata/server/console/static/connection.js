// The tab's one WebSocket, to /ws/events. It reconnects, says so meanwhile, and then subscribes again.

import { get, token } from "./api.js";
import { h } from "./dom.js";
import { parseJson } from "./json.js";

const SILENT_MS = 8000; // the server sends a heartbeat every 3 s
const DEAD_MS = 30_000; // much longer, since closing the socket cancels the runs that it started
const RETRY_MS = [250, 500, 1000, 2000, 3000, 5000];
const MESSAGE_TOO_BIG = 1009; // a WebSocket's close code

const subscriptions = new Map(); // by id
const reachabilityHandlers = [];
let socket = null;
let socketToken = null;
let notice = null;
let lastId = 0;
let failures = 0;
let isAskingForToken = false;
let retryTimer, silentTimer, deadTimer;

const isOpen = () => socket?.readyState === WebSocket.OPEN;

// Subscribes now and after each reconnection, and returns a function that unsubscribes. The subscription has:
//   request(): returns the message that asks for it
//   onMessage(message), and optionally onLost(error), for when the socket closes or cannot be opened
export function subscribe(subscription) {
  const id = String(++lastId);
  subscriptions.set(id, subscription);
  if (isOpen()) sendRequest(id);
  else connect();
  return () => subscriptions.delete(id) && isOpen() && socket.send(JSON.stringify({ type: "unsubscribe", id }));
}

// Calls `handle(isReachable)` when the server stops answering, and when it is back.
export const onReachabilityChange = (handle) => reachabilityHandlers.push(handle);

// Opens the socket, unless there is one.
export function connect() {
  if (socket) return;
  clearTimeout(retryTimer);
  socketToken = token();
  socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}/ws/events?${new URLSearchParams({ token: socketToken })}`);
  socket.onopen = () => [...subscriptions.keys()].forEach(sendRequest);
  socket.onmessage = ({ data }) => receive(parseJson(data));
  socket.onclose = ({ code }) => reconnect(code);
  expectHeartbeat();
}

function sendRequest(id) {
  socket.send(JSON.stringify({ ...subscriptions.get(id).request(), id }));
}

function receive(message) {
  failures = 0;
  isAskingForToken = false;
  showNotice(null);
  expectHeartbeat();
  if (message.code !== "unauthorized") subscriptions.get(message.id)?.onMessage(message); // else the socket closes next
}

function expectHeartbeat() {
  clearTimeout(silentTimer);
  clearTimeout(deadTimer);
  silentTimer = setTimeout(() => showNotice("The server is not answering. Waiting for it…"), SILENT_MS);
  deadTimer = setTimeout(reconnect, DEAD_MS);
}

function disconnect(reason) {
  [retryTimer, silentTimer, deadTimer].forEach(clearTimeout);
  if (!socket) return;
  socket.onopen = socket.onmessage = socket.onclose = null;
  socket.close();
  socket = null;
  for (const subscription of [...subscriptions.values()]) subscription.onLost?.(new Error(reason));
}

async function reconnect(closeCode) {
  if (closeCode === MESSAGE_TOO_BIG) {
    disconnect("That is more than the server accepts (max_body_mb).");
    return connect();
  }
  disconnect(failures === 0 ? "The connection to the server was lost." : "The server cannot be reached.");
  if (!isAskingForToken) showNotice("The connection to the server is lost. Reconnecting…");
  // A browser is not told why a socket is refused, so ask over HTTP.
  const refusal = await get("/api/info", AbortSignal.timeout(SILENT_MS)).then(() => null, (error) => error);
  if (socket) return;
  if (refusal?.status === 401) {
    isAskingForToken = true;
    showNotice("You are signed out, so this page is not being updated.");
    throw refusal; // the shell asks for a token
  }
  clearTimeout(retryTimer);
  const delay = RETRY_MS[Math.min(failures++, RETRY_MS.length - 1)];
  retryTimer = setTimeout(connect, delay * (0.75 + Math.random() / 2)); // so that the tabs do not all come at once
}

function showNotice(text) {
  if ((notice?.textContent ?? null) === text) return;
  const wasReachable = notice === null;
  notice?.remove();
  notice = text && h("div.notice.fault", { id: "connection" }, h("span", {}, text));
  if (notice) document.getElementById("notices").prepend(notice);
  if (wasReachable || !notice) reachabilityHandlers.forEach((handle) => handle(!notice));
}

function useNewToken() {
  if (socketToken === null || (socket && socketToken === token())) return;
  if (!token()) return disconnect("You signed out."); // the page is about to load afresh
  disconnect("You signed in again.");
  connect();
}

addEventListener("lcdata-token", useNewToken);
addEventListener("storage", () => socketToken !== token() && useNewToken());
addEventListener("online", () => socketToken !== null && connect());
// A page that the browser keeps for Back must not keep its runs going.
addEventListener("pagehide", () => disconnect("You left the page."));
addEventListener("pageshow", (event) => event.persisted && connect());
