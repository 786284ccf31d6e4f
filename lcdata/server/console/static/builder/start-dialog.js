// The dialog that starts a new agent, and lists the saved ones to open, rename, duplicate, delete or restore.

import { del, get, post, route } from "../api.js";
import { $, badge, field, focusByKey, h, setChildren } from "../dom.js";
import { info } from "../shell.js";
import { ask } from "../ask.js";
import { param } from "../url.js";
import { isDirty, loadDraft, openAgent, renameAgent, showDraft } from "./files.js";
import { freeName, readName, refreshNodes, requireFreeName } from "./names.js";
import { blankAgent } from "./panel-calls.js";
import { builder } from "./state.js";

const SEARCH_FROM = 6; // agents
const [dialog, search, outcome] = [$("#start-dialog"), $("#agent-search"), $("#agents-outcome")];
let listing = { agents: [], deleted: [] };
let isBusy = false;

// The page's notices lie behind an open dialog, so this one has a line of its own.
function report(text, kind = "") {
  Object.assign(outcome, { textContent: text, className: kind });
  if (text) outcome.scrollIntoView({ block: "nearest" });
}

async function refresh() {
  if (!info.admin) return;
  [listing] = await Promise.all([get("/api/agents"), refreshNodes()]);
  listing.agents.sort((a, b) => b.changed - a.changed);
  drawList();
}

// Runs one action at a time, and then shows the list as it is now, even if the action failed.
async function perform(action) {
  if (isBusy) return;
  isBusy = true;
  report("");
  try {
    await action();
  } catch (error) {
    report(error.message, "fault");
  }
  isBusy = false;
  if (dialog.open) await refresh().catch((error) => report(error.message, "fault"));
  if (dialog.open && !dialog.contains(document.activeElement)) outcome.focus();
}

function askForName({ title, choice, suggested, apartFrom, act }) {
  const input = h("input", { value: suggested, spellcheck: "false", autofocus: true });
  return ask({
    title,
    content: field("New name", input),
    choices: [choice],
    async act() {
      const name = readName(input.value);
      if (name === apartFrom) return;
      await requireFreeName(name, apartFrom);
      await act(name);
    },
  });
}

function rename(old) {
  async function act(name) {
    const { text, needsAttention } = await renameAgent(old, name);
    report(text, needsAttention ? "warning" : "");
  }
  return askForName({ title: `Rename “${old}”`, choice: "Rename", suggested: old, apartFrom: old, act });
}

function duplicate(original) {
  async function act(name) {
    const { left_out: leftOut } = await post(route`/api/agents/${original}/duplicate`, { to: name });
    const note = leftOut.length ? " It has no schedule or webhook, so that nothing happens twice." : "";
    report(`“${name}” is a copy of “${original}”.${note}`);
  }
  return askForName({ title: `Duplicate “${original}”`, choice: "Duplicate", suggested: freeName(`${original}_copy`), act });
}

function remove(name) {
  async function act() {
    await del(route`/api/agents/${name}`);
    report(`“${name}” is deleted. You can get it back under “Deleted”.`);
    if (builder.file.name !== name) return;
    const hasChanges = isDirty();
    await refreshNodes();
    showDraft(hasChanges ? builder.draft.config : {}, hasChanges ? name : freeName("my_agent"));
    if (hasChanges) builder.draft.saved = null;
  }
  const content = h("p", {}, "It stops answering at once. You can get it back later.");
  return ask({ title: `Delete “${name}”?`, content, choices: ["Delete"], act });
}

async function restore(name) {
  await post(route`/api/agents/${name}/restore`);
  report(`“${name}” is back.`);
}

function actionButton(label, name, action) {
  const props = { "aria-label": `${label} ${name}`, "data-key": `${label} ${name}`, onclick: () => perform(() => action(name)) };
  return h("button.quiet", props, label);
}

function agentRow({ name, description, problem, installed }) {
  const open = h("button.quiet.agent", { "data-key": `Open ${name}`, onclick: () => perform(() => openAgent(name)) },
    h("span.unseen", {}, "Open "),
    h("span.row", {}, h("strong", {}, name), problem && badge("broken"), installed && badge("installed")),
    h("small", { title: problem ?? description }, problem ?? description));
  const actions = [!installed && actionButton("Rename", name, rename), actionButton("Duplicate", name, duplicate), !installed && actionButton("Delete", name, remove)];
  return h("li", {}, open, h("span.actions", {}, actions));
}

function deletedRow({ name, changed }) {
  const when = new Date(changed * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  return h("li", {}, h("span.agent", {}, h("strong", {}, name), h("small", {}, when)), actionButton("Restore", name, restore));
}

function matching(agents) {
  const words = search.hidden ? [] : search.value.toLowerCase().split(/\s+/);
  return agents.filter(({ name, description }) => words.every((word) => `${name} ${description}`.toLowerCase().includes(word)));
}

function drawList() {
  $("#existing").hidden = false;
  search.hidden = listing.agents.length < SEARCH_FROM;
  const [agents, deleted] = [matching(listing.agents), matching(listing.deleted)];
  const nothing = listing.agents.length ? "No agent has those words." : "The agents that you save appear here.";
  setChildren($("#agents"), agents.length ? agents.map(agentRow) : h("li.muted", {}, nothing));
  setChildren($("#deleted ul"), deleted.map(deletedRow));
  $("#deleted").hidden = !deleted.length;
}

function drawTemplates(templates) {
  const card = (title, text, config, name) =>
    h("button.card", { onclick: () => loadDraft(config, name), "data-key": name }, h("strong", {}, title), h("small", {}, text));
  setChildren($("#templates"), card("Blank canvas", "Add members, and connect them", blankAgent(), "my_agent"),
    templates.map(({ name, config }) => card(config.agentMeta.name, config.description, config, name)));
}

function show(firstAction = () => {}) {
  dialog.showModal();
  focusByKey(dialog, "my_agent");
  return perform(firstAction);
}

search.oninput = drawList;
$("#open").onclick = () => show();
$("#close").onclick = () => dialog.close();

// Opens the agent that the address names. Without one, or if it cannot be opened, shows the dialog.
export async function openFromUrl() {
  const requested = param("node");
  const [{ templates }] = await Promise.all([get("/api/templates"), refreshNodes()]);
  drawTemplates(templates);
  // No draft is shown meanwhile, since the agent would replace whatever was typed into it.
  await (requested ? openAgent(requested).catch(showInstead) : showInstead());
}

function showInstead(error) {
  loadDraft({}, "my_agent");
  return show(() => error && Promise.reject(error));
}
