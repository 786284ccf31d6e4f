// Signing in and out. A token is stored only once the server accepts it, and nothing of one user is left for the next.

import { getWithToken, setToken, token } from "./api.js";
import { $, emptyState, failure, loading, once, onSubmit, setChildren } from "./dom.js";

const USER_KEY = "lcdata.user";
const KEPT_KEYS = ["lcdata.theme", "lcdata.token"];

const dialog = $("#sign-in");
const form = $("form", dialog);
const firstSignIn = Promise.withResolvers();
const info = {};
let user = null; // whose data this page shows
let isLeaving = false;

function showFault(text) {
  Object.assign($(".fault", dialog), { textContent: text ?? "", hidden: !text });
}

export function askForToken(reason) {
  if (dialog.open) return;
  form.reset();
  showFault(reason);
  $("#sign-out").hidden = !token();
  dialog.showModal();
}

function forgetUser(storage) {
  for (const key of Object.keys(storage)) {
    if (key.startsWith("lcdata.") && !KEPT_KEYS.includes(key)) storage.removeItem(key);
  }
}

// Loads the page afresh, without its view, and without asking about an unsaved draft.
function startAfresh() {
  isLeaving = true;
  document.body.hidden = true;
  forgetUser(sessionStorage);
  location.replace(location.pathname);
}

async function signIn(candidate) {
  const fetched = await getWithToken("/api/info", candidate);
  const nextUser = JSON.stringify([fetched.client, fetched.admin]);
  for (const storage of [localStorage, sessionStorage]) {
    if ((storage.getItem(USER_KEY) ?? nextUser) !== nextUser) forgetUser(storage);
    storage.setItem(USER_KEY, nextUser);
  }
  setToken(candidate);
  if (user !== null && user !== nextUser) return startAfresh();
  user = nextUser;
  $("#account").textContent = fetched.client || "Sign in";
  dialog.close();
  firstSignIn.resolve(Object.assign(info, fetched));
}

function signOut() {
  forgetUser(localStorage);
  setToken("");
  startAfresh();
}

const cleanToken = (pasted) => pasted.replace(/^\s*Bearer\s+|[^\w.-]/g, "");
const tokenInUrl = () => cleanToken(new URLSearchParams(location.hash.slice(1)).get("token") ?? "");

async function signInAtStart(candidate) {
  setChildren($("#page-state"), loading());
  try {
    await signIn(candidate);
  } catch (error) {
    if (error.status !== 401) return setChildren($("#page-state"), failure(error, () => signInAtStart(candidate)));
    setChildren($("#page-state"), emptyState("You are not signed in", "Press “Sign in” at the top."));
    askForToken(candidate ? error.message : null);
  }
}

async function submitToken(given) {
  try {
    await signIn(cleanToken(given.token));
  } catch (error) {
    showFault(error.message);
  }
  form.reset();
}

// Follows what another tab did, also while the browser kept this page for Back.
function followOtherTabs(event) {
  if (user !== null && localStorage.getItem(USER_KEY) !== user) startAfresh();
  else if (event.key === "lcdata.token" && event.newValue && dialog.open) signIn(event.newValue);
}

// Resolves with the reply of /api/info, once the server has accepted a token.
export async function requireSignIn() {
  onSubmit(form, once(submitToken));
  $("#account").onclick = () => askForToken();
  $("#sign-out").onclick = signOut;
  addEventListener("beforeunload", (event) => isLeaving && event.stopImmediatePropagation()); // before the page's own listener
  addEventListener("storage", followOtherTabs);
  addEventListener("pageshow", followOtherTabs);
  addEventListener("hashchange", () => tokenInUrl() && location.reload());
  const given = tokenInUrl();
  if (given) history.replaceState(null, "", location.pathname + location.search);
  signInAtStart(given || token());
  await firstSignIn.promise;
  setChildren($("#page-state"), loading());
  return info;
}
