// What every page has: signing in, the theme, the environment, and a notice for any error that nothing handled.

import { get, setToken, token } from "./api.js";
import { $, fill, notify, onSubmit, option } from "./dom.js";

const dialog = $("#sign-in");
const root = document.documentElement;

root.dataset.theme = localStorage.getItem("lcdata.theme") ?? "";
$("#theme").onclick = () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("lcdata.theme", (root.dataset.theme = dark ? "light" : "dark"));
};

function takeTokenFromAddress() {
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

addEventListener("hashchange", () => takeTokenFromAddress() && location.reload());
addEventListener("unhandledrejection", (event) => {
  const error = event.reason;
  if (error instanceof TypeError || error instanceof ReferenceError) return; // a fault of ours belongs in the log
  event.preventDefault();
  if (error.status === 401) askForToken(error.message);
  else if (error.name !== "AbortError") notify(error.message, "fault");
});
$("#account").onclick = () => askForToken();
$("#sign-out").onclick = () => {
  setToken("");
  location.reload();
};

// What the server says of itself and of this client. It is there once a token has been accepted.
export const info = await new Promise((resolve) => {
  let known;
  async function signIn() {
    try {
      const found = await get("/api/info");
      $("#account").textContent = found.client || "Sign in";
      dialog.close();
      resolve(Object.assign((known ??= found), found)); // a second sign-in keeps the page, and any draft on it
    } catch (error) {
      askForToken(token() || error.status !== 401 ? error.message : null);
    }
  }
  onSubmit($("form", dialog), (given) => {
    setToken(given.token.replace(/^\s*Bearer\s+|[^\w.-]/g, ""));
    signIn();
  });
  takeTokenFromAddress();
  signIn();
});

const environments = fill($("#env"), option("", "Usual environment"), info.environments.map((name) => option(name)));
environments.hidden = info.environments.every((name) => name === "default");
environments.value = info.environments.find((name) => name === sessionStorage.getItem("lcdata.env")) ?? "";
environments.onchange = () => sessionStorage.setItem("lcdata.env", environments.value);

export const env = () => environments.value || undefined;

// Calls `work` now, and then again and again while the page is in view.
export async function poll(work, ms = 2000) {
  setTimeout(async function again() {
    if (!document.hidden && !dialog.open) await work().catch((error) => error.status === 401 && askForToken(error.message));
    setTimeout(again, ms);
  }, ms);
  await work();
}
