// Opens and saves an agent.

import { get, post, put, route } from "../api.js";
import { $, h, notify } from "../dom.js";
import { ask } from "../ask.js";
import { setParams } from "../url.js";
import { drawable } from "./drawable.js";
import { freeName, readName, refreshNodes, requireFreeName } from "./names.js";
import { showReach } from "./reach.js";
import { builder, nodeName } from "./state.js";

const nameInput = $("#name");
let saving = null; // the save in progress

export const isDirty = () => Boolean(builder.draft) && (builder.draft.text !== builder.draft.saved || builder.invalidFields.size > 0);

// Opens a config, once any unsaved changes may be discarded. Without an etag it is a new agent.
export function loadDraft(config, name, etag) {
  if (isDirty() && !confirm("Discard the changes that are not saved?")) return false;
  $("#start-dialog").close();
  showDraft(config, etag ? name : freeName(nodeName(name ?? "") || "my_agent"), etag);
  return true;
}

export function showDraft(config, name, etag) {
  builder.file = etag ? { name, etag } : {};
  setParams({ node: builder.file.name }, { replace: true });
  builder.load(withoutName(config), name);
}

// The name is kept in the toolbar, and `builder.config` puts it back.
function withoutName({ name, ...config }) {
  return config;
}

export async function openAgent(name) {
  const { config, etag } = await get(route`/api/nodes/${name}/source`);
  if ((config.type ?? ("nodes" in config && "agent")) !== "agent") throw new Error(`“${name}” is not an agent, and the builder draws only agents.`);
  const drawn = drawable(config);
  if (!loadDraft(drawn, name, etag) || JSON.stringify(drawn) === JSON.stringify(config)) return;
  builder.draft.saved = null;
  builder.emit("change");
  notify("Parts of this file could not be drawn, so they were changed or left out. The file stays as it is until you save.", "warning");
}

// Saves the draft, and returns false if the user cancels that. A call during a save joins it.
export function save() {
  saving ??= saveDraft().finally(() => {
    saving = null;
    builder.emit("change");
  });
  showStatus();
  return saving;
}

async function saveDraft() {
  builder.requireValidFields();
  const { file, draft } = builder;
  await settleLostSave(file);
  const wasNew = !file.name;
  const name = await nameToSave(file);
  if (builder.draft !== draft) return false;
  if (wasNew || name === file.name) await write(name);
  else if (!(await saveUnderNewName(name))) return false;
  await refreshNodes();
  notify(`Saved as “${name}”.`);
  if (builder.file === file && (wasNew || !$("#reach").hidden)) showReach();
  return true;
}

async function nameToSave(file) {
  try {
    const name = readName(nameInput.value);
    if (name !== file.name) await requireFreeName(name, file.name);
    return name;
  } catch (error) {
    nameInput.setAttribute("aria-invalid", "true");
    nameInput.focus();
    throw error;
  }
}

async function write(name) {
  const { file, draft } = builder;
  const { text } = draft;
  await send(file, name, { config: { ...builder.config, name }, etag: file.etag });
  draft.saved = text;
  if (builder.file !== file) return;
  setParams({ node: name }, { replace: true });
  if (nodeName(nameInput.value) === name) nameInput.value = name;
}

async function send(file, name, body) {
  file.unanswered = null;
  try {
    Object.assign(file, await put(route`/api/nodes/${name}/source`, body));
  } catch (error) {
    if (!error.status || error.status >= 500) file.unanswered = { name, body };
    throw error;
  }
}

// A save with no reply may have been written. Sending it again is harmless, and gives the etag that the next save needs.
async function settleLostSave(file) {
  if (!file.unanswered) return;
  await send(file, file.unanswered.name, file.unanswered.body).catch((error) => {
    if (file.unanswered) throw error;
  });
}

function saveUnderNewName(name) {
  const old = builder.file.name;
  return ask({
    title: `Rename “${old}” to “${name}”?`,
    content: h("p", {}, `Or keep “${old}” as it was last saved, and save this as a copy.`),
    choices: ["Rename", "Save as a copy"],
    async act(choice) {
      if (choice !== "Rename") return saveAsCopy(old, name);
      if (isDirty()) await write(old);
      const { text, needsAttention } = await renameAgent(old, name);
      notify(text, needsAttention ? "warning" : "");
    },
  });
}

// The copy is made on the server first, so that it has the agent's tests and other files.
async function saveAsCopy(old, name) {
  if (old === builder.file.name) {
    await post(route`/api/agents/${old}/duplicate`, { to: name });
    Object.assign(builder.file, { name, etag: (await get(route`/api/nodes/${name}/source`)).etag });
  }
  if (builder.draft.config.triggers?.length) notify("The copy has no schedule or webhook, so that nothing happens twice.", "warning");
  builder.draft.edit((config) => delete config.triggers);
  await write(name);
}

// Renames a saved agent. Returns a `text` about what else changed, and whether that `needsAttention`.
export async function renameAgent(old, name) {
  const isStale = await isChangedOnServer(builder.file);
  const { updated, mentioned_in: mentions } = await post(route`/api/agents/${old}/rename`, { to: name });
  if (builder.file.name === old || updated.includes(builder.file.name)) await followRename(old, name, isStale);
  const sentences = [
    `“${old}” is now “${name}”.`,
    updated.length && `These used it, and were updated: ${updated.join(", ")}.`,
    mentions.length && `The old name is still in ${mentions.join(", ")}.`,
    "Any phone number or program that calls it needs the new name.",
  ];
  return { text: sentences.filter(Boolean).join(" "), needsAttention: updated.length + mentions.length > 0 };
}

async function isChangedOnServer({ name, etag }) {
  return Boolean(name) && (await get(route`/api/nodes/${name}/source`).catch(() => ({}))).etag !== etag;
}

// The server has rewritten the open agent's file. Unsaved changes stay on the canvas, and never get to overwrite another's edit.
async function followRename(old, name, isStale) {
  const { file, draft } = builder;
  if (file.name === old) file.name = nameInput.value = name;
  setParams({ node: file.name }, { replace: true });
  const { config, etag } = await get(route`/api/nodes/${file.name}/source`);
  if (!isStale || !isDirty()) file.etag = etag;
  if (!isDirty()) {
    draft.replace(withoutName(drawable(config)));
    draft.saved = draft.text;
    builder.emit("select");
  }
  if (!$("#reach").hidden) showReach();
  builder.emit("change");
}

function showStatus() {
  const isSaved = builder.file.name === nameInput.value.trim() && !isDirty();
  $("#saved").textContent = saving ? "Saving…" : isSaved ? "Saved" : "Not saved";
}

builder.on("change", showStatus);
builder.on("load", () => nameInput.removeAttribute("aria-invalid"));
nameInput.addEventListener("input", () => nameInput.removeAttribute("aria-invalid"));
addEventListener("input", showStatus); // text that a field refuses changes no draft
$("#save").onclick = save;
addEventListener("beforeunload", (event) => isDirty() && event.preventDefault());
addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "s") return;
  event.preventDefault();
  if (!$("dialog[open]")) save();
});
