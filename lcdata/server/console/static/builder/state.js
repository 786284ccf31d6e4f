// What the parts of the builder share: the open draft, its editor, and the server's nodes.
//
// Events: "load" (another draft was opened), "change" (the draft or its name changed), "select" (the panel must
// be drawn again), and "test-member" with a member's id.

import { $ } from "../dom.js";
import "../shell.js"; // waits for the sign-in
import { Draft } from "./draft.js";
import { AgentEditor } from "./editor.js";

const events = new EventTarget();

export const nodeName = (typed) => typed.trim().replace(/[^\p{L}\p{N}_.-]+/gu, "_").replace(/^(__|[.-])+/, "").slice(0, 100);

export const builder = {
  nodes: [], // `refreshNodes` fills it before the first draft is opened
  editor: new AgentEditor($("#board"), () => builder.emit("select")),
  draft: null,
  file: {}, // the `name` and `etag` of the draft's saved agent, if it has one
  invalidFields: new Map(), // the panel's fields whose text is not in the draft, each with a `message` and `show()`

  // The name under which the server has the agent's other files. For a new agent, what is typed, made into a valid name.
  get name() { return this.file.name ?? (nodeName($("#name").value) || "untitled"); },
  // The draft's config under its current name, which is what the server must be sent.
  get config() { return Object.assign({ name: this.name }, this.draft.config, { name: this.name }); },

  on: (event, handle) => events.addEventListener(event, ({ detail }) => handle(detail)),
  emit: (event, detail) => events.dispatchEvent(new CustomEvent(event, { detail })),

  // Throws, and shows the field, if the panel holds text that the draft could not take.
  requireValidFields() {
    const [first] = this.invalidFields.values();
    if (!first) return;
    first.show();
    throw new Error(first.message);
  },

  // Replaces the draft, without asking.
  load(config, name) {
    this.editor.draft = this.draft = new Draft(config, () => this.emit("change"));
    Object.assign(this.editor, { problems: [], entry: null, route: { members: new Map(), edges: [] } });
    $("#name").value = name;
    $("main").inert = false; // until the first draft, no control has anything to act on
    this.emit("load");
    this.editor.select({});
    this.emit("change");
    this.editor.canvas.fit();
  },
};

builder.on("change", () => builder.editor.draw());
$("#name").addEventListener("input", () => builder.emit("change"));
