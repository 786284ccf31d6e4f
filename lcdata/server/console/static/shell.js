// Shared by every page: sign-in, the theme, the environment selector, and notices for unhandled errors.

import { get, setToken, token } from "./api.js";
import { $, notify, onSubmit, option, setChildren } from "./dom.js";

const dialog = $("#sign-in");
const root = document.documentElement;

root.dataset.theme = localStorage.getItem("lcdata.theme") ?? "";
$("#theme").onclick = () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("lcdata.theme", (root.dataset.theme = dark ? "light" : "dark"));
};

function takeTokenFromUrl() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    setToken(given);
    history.replaceState(null, "", location.pathname + location.search);
  }
  return given;
}

function askForToken(reason) {
  Object.assign($(".fault", dialog), { textContent: reason ?? "", hidden: !reason });
  $("#sign-out").hidden = !token();
  if (!dialog.open) dialog.showModal();
}

addEventListener("hashchange", () => takeTokenFromUrl() && location.reload());
addEventListener("unhandledrejection", (event) => {
  const error = event.reason;
  if (error instanceof TypeError || error instanceof ReferenceError) return; // a bug in the console belongs in the browser's log
  event.preventDefault();
  if (error.status === 401) askForToken(error.message);
  else if (error.name !== "AbortError") notify(error.message, "fault");
});
$("#account").onclick = () => askForToken();
$("#sign-out").onclick = () => {
  setToken("");
  location.reload();
};

// The reply of /api/info. Importing this module waits until the server has accepted a token.
export const info = await new Promise((resolve) => {
  let current;
  async function signIn() {
    try {
      const fetched = await get("/api/info");
      $("#account").textContent = fetched.client || "Sign in";
      dialog.close();
      resolve(Object.assign((current ??= fetched), fetched)); // a second sign-in keeps the page, and any draft on it
    } catch (error) {
      askForToken(token() || error.status !== 401 ? error.message : null);
    }
  }
  onSubmit($("form", dialog), (given) => {
    setToken(given.token.replace(/^\s*Bearer\s+|[^\w.-]/g, ""));
    signIn();
  });
  takeTokenFromUrl();
  signIn();
});

const environments = setChildren($("#env"), option("", "Usual environment"), info.environments.map((name) => option(name)));
environments.hidden = info.environments.every((name) => name === "default");
environments.value = info.environments.find((name) => name === sessionStorage.getItem("lcdata.env")) ?? "";
environments.onchange = () => sessionStorage.setItem("lcdata.env", environments.value);

export const env = () => environments.value || undefined;

// Calls `refresh` now, and then every `ms` while the page is visible.
export async function poll(refresh, ms = 2000) {
  setTimeout(async function tick() {
    if (!document.hidden && !dialog.open) await refresh().catch((error) => error.status === 401 && askForToken(error.message));
    setTimeout(tick, ms);
  }, ms);
  await refresh();
}
