// The public API, with the token that this browser holds.

const KEY = "lcdata.token";

export const token = () => localStorage.getItem(KEY) ?? "";
export const setToken = (value) => (value ? localStorage.setItem(KEY, value) : localStorage.removeItem(KEY));

// route`/api/nodes/${name}` keeps each value inside its own part of the path.
export const route = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

async function send(method, path, body, signal) {
  const headers = token() ? { Authorization: `Bearer ${token()}` } : {};
  let response;
  try {
    response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
  } catch (error) {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  }
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw Object.assign(new Error(refusal.error ?? `The server answered ${response.status}.`), { status: response.status });
}

export const get = async (path, signal) => (await send("GET", path, undefined, signal)).json();
export const post = async (path, body = {}) => (await send("POST", path, body)).json();
export const put = async (path, body) => (await send("PUT", path, body)).json();

// A GET without a body, else a POST. Leaving the loop early closes the stream.
export async function* events(path, body, signal) {
  const response = await send(body ? "POST" : "GET", path, body, signal);
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  try {
    for (let piece; !(piece = await reader.read()).done; ) {
      const lines = (rest + piece.value).split("\n");
      rest = lines.pop();
      for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

// The output of a run that is tied to this page. Throws if it does not complete.
export async function run(node, request, onEvent = () => {}, signal = undefined) {
  for await (const event of events(route`/api/nodes/${node}/stream`, request, signal)) {
    onEvent(event);
    if (event.event === "run_completed") return event.output;
    if (event.event === "run_failed" || event.event === "error") throw new Error(event.error);
  }
  throw new Error("The run was cancelled.");
}
