// Shared by every page: sign-in, the theme, the environment selector, the count of waits, and notices for unhandled errors.

import { $, notify, option, setChildren } from "./dom.js";
import { askForToken, requireSignIn } from "./sign-in.js";
import { showWaitingCount } from "./waiting-count.js";

const root = document.documentElement;

root.dataset.theme = localStorage.getItem("lcdata.theme") ?? "";
$("#theme").onclick = () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("lcdata.theme", (root.dataset.theme = dark ? "light" : "dark"));
};

addEventListener("unhandledrejection", (event) => {
  const error = event.reason;
  if (error instanceof TypeError || error instanceof ReferenceError) return; // a bug in the console belongs in the browser's log
  event.preventDefault();
  if (error.status === 401) askForToken(error.message);
  else if (error.name !== "AbortError") notify(error.message, "fault");
});
addEventListener("lcdata:unauthorized", ({ detail }) => askForToken(detail.message));

// The reply of /api/info. Importing this module waits until the server has accepted a token.
export const info = await requireSignIn();
showWaitingCount(); // which also opens the tab's connection

const environments = setChildren($("#env"), option("", "Usual environment"), info.environments.map((name) => option(name)));
environments.hidden = info.environments.every((name) => name === "default");
environments.value = info.environments.find((name) => name === sessionStorage.getItem("lcdata.env")) ?? "";
environments.onchange = () => sessionStorage.setItem("lcdata.env", environments.value);

export const env = () => environments.value || undefined;
