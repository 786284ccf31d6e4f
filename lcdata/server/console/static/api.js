// A client for the server's REST API, which sends the token that is stored in this browser.

const TOKEN_KEY = "lcdata.token";

export const token = () => localStorage.getItem(TOKEN_KEY) ?? "";
export const setToken = (value) => (value ? localStorage.setItem(TOKEN_KEY, value) : localStorage.removeItem(TOKEN_KEY));

// route`/api/nodes/${name}` percent-encodes each value, so that it stays one path segment.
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
  const errorBody = await response.json().catch(() => ({}));
  throw Object.assign(new Error(errorBody.error ?? `The server answered ${response.status}.`), { status: response.status });
}

export const get = async (path, signal) => (await send("GET", path, undefined, signal)).json();
export const post = async (path, body = {}) => (await send("POST", path, body)).json();
export const put = async (path, body) => (await send("PUT", path, body)).json();

// Yields the server-sent events of a GET, or of a POST if there is a body. Leaving the loop early closes the stream.
export async function* streamEvents(path, body, signal) {
  const response = await send(body ? "POST" : "GET", path, body, signal);
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  try {
    for (let chunk; !(chunk = await reader.read()).done; ) {
      const lines = (partialLine + chunk.value).split("\n");
      partialLine = lines.pop();
      for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

// Runs a node and returns its output. Throws if the run does not complete. Leaving the page cancels it.
export async function runNode(node, request, onEvent = () => {}, signal = undefined) {
  for await (const event of streamEvents(route`/api/nodes/${node}/stream`, request, signal)) {
    onEvent(event);
    if (event.event === "run_completed") return event.output;
    if (event.event === "run_failed" || event.event === "error") throw new Error(event.error);
    if (event.event === "run_suspended") throw new Error(`The run ${event.run_id} is suspended; see the Runs page.`);
  }
  throw new Error("The run was cancelled.");
}
