// A client for the server's REST API, which sends the token that is stored in this browser.

import { parseJson } from "./json.js";
import { startRun } from "./live.js";

const TOKEN_KEY = "lcdata.token";

export const token = () => localStorage.getItem(TOKEN_KEY) ?? "";

export function setToken(value) {
  if (value) localStorage.setItem(TOKEN_KEY, value);
  else localStorage.removeItem(TOKEN_KEY);
  dispatchEvent(new Event("lcdata-token"));
}

// route`/api/nodes/${name}` percent-encodes each value, so that it stays one path segment.
export const route = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

const authorization = (bearer = token()) => (bearer ? { Authorization: `Bearer ${bearer}` } : {});

async function send(method, path, { body, signal, bearer } = {}) {
  const headers = authorization(bearer);
  let response;
  try {
    response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
  } catch (error) {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  }
  if (response.ok) return response;
  const errorBody = await response.json().catch(() => ({}));
  throw Object.assign(new Error(errorBody.error ?? `The server answered ${response.status}.`), { status: response.status });
}

const read = async (response) => parseJson(await response.text());

export const get = async (path, signal) => read(await send("GET", path, { signal }));
export const post = async (path, body = {}) => read(await send("POST", path, { body }));
export const del = async (path) => read(await send("DELETE", path));
export const put = async (path, body) => read(await send("PUT", path, { body }));

// Asks with this token instead of the stored one, or with none if it is "".
export const getWithToken = async (path, bearer) => read(await send("GET", path, { bearer }));

// For a page that is closing: the request outlives it, and nobody is left to read the reply.
export const postOnLeaving = (path) => fetch(path, { method: "POST", headers: authorization(), keepalive: true }).catch(() => {});

// Runs a node and returns its output. Throws if the run does not complete. Leaving the page cancels it.
export async function runNode(node, request, onEvent = () => {}, signal = undefined) {
  for await (const event of startRun(node, request, signal)) {
    onEvent(event);
    if (event.event === "run_completed") return event.output;
    if (event.event === "run_failed") throw new Error(event.error);
    if (event.event === "run_suspended") throw new Error(`The run ${event.run_id} is suspended; see the Runs page.`);
  }
  throw new Error("The run was cancelled.");
}
