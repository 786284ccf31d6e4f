// A member's `tools`: the nodes that it may call, and how it may hand off, transfer or end a call.

import { h } from "../dom.js";
import { builder } from "./state.js";
import { newConversation } from "./panel-calls.js";
import { at, group, section, textarea, textInput } from "./panel-form.js";
import { inputFields, nodeNamed } from "./panel-inputs.js";
import { PHONE_NUMBER } from "./panel-values.js";

// The defaults of executors/conversation.py.
const HAND_OFF = (agent) => `Hand the conversation over to the agent "${agent}", which answers the caller from then on.`;
const TRANSFER = "Transfer the call to a person. It happens once your reply has been spoken.";
const HANG_UP = "End the call, when the caller has said goodbye or needs nothing more.";

const asObject = (entry) => (typeof entry === "string" ? { node: entry } : entry);

class Tools {
  constructor(form, config) {
    Object.assign(this, { form, config });
  }

  get entries() { return (this.config.tools ?? []).map(asObject); }

  // Returns the positions of the entries that have `key`.
  having(key) {
    return this.entries.flatMap((entry, index) => (entry[key] == null || entry[key] === false ? [] : [index]));
  }

  // Returns the nodes that are not the draft itself, nor yet listed under `key`.
  unlisted(key) {
    return builder.nodes.filter(({ name }) => name !== builder.name && !this.entries.some((entry) => entry[key] === name));
  }

  add(entry) {
    (this.config.tools ??= []).push(entry);
    if (typeof entry !== "string") builder.draft.config.conversation ??= newConversation();
  }

  remove(index) {
    this.config.tools.splice(index, 1);
    if (!this.config.tools.length) delete this.config.tools;
  }

  // An entry with nothing but a node is written as the node's name.
  place(index, key) {
    return {
      get: () => this.entries[index][key],
      set: (value) => {
        const entry = this.entries[index];
        at(entry, key).set(value);
        this.config.tools[index] = Object.keys(entry).join() === "node" ? entry.node : entry;
      },
    };
  }

  field(index, key, label, control, options) {
    return this.form.field(label, this.place(index, key), control, { ...options, key: `tool ${index} ${key}` });
  }

  item(index, title, usualDescription, ...fields) {
    const description = this.field(index, "description", "When to use it", textarea(usualDescription, 2));
    return this.form.item("tool", index, title, () => this.remove(index), description, fields);
  }
}

export function toolSettings(form, config) {
  const tools = new Tools(form, config);
  return [group("Tools", nodeTools(tools)), group("In a call", handOffs(tools), transfers(tools), hangUp(tools))];
}

function nodeTools(tools) {
  const { form } = tools;
  const item = (index) => {
    const { node } = tools.entries[index];
    const inputs = inputFields(form, node, tools.place(index, "input"), `tool ${index} input`, "The model fills it in");
    return tools.item(index, node, nodeNamed(node)?.description || node,
      tools.field(index, "say", "Said while it runs", textInput("nothing"), { hint: "In a call, if the tool is slow." }),
      inputs.length > 0 && section(`Inputs of ${node}`, inputs));
  };
  const names = tools.unlisted("node").map(({ name }) => name);
  return [tools.having("node").map(item), form.chooser("New tool", names, "Add tool", (name) => form.change(() => tools.add(name)))];
}

function handOffs(tools) {
  const { form } = tools;
  const item = (index) => tools.item(index, `Hand-off to ${tools.entries[index].hand_off}`, HAND_OFF(tools.entries[index].hand_off));
  const agents = tools.unlisted("hand_off").filter((node) => node.conversation || (node.type === "agent" && node.input.message));
  const add = (name) => form.change(() => tools.add({ hand_off: name }));
  return [tools.having("hand_off").map(item), form.chooser("Another agent", agents.map(({ name }) => name), "Add hand-off", add)];
}

function transfers(tools) {
  const item = (index, position) => tools.item(index, position ? `Transfer ${position + 1}` : "Transfer", TRANSFER,
    tools.field(index, "transfer", "Phone number", h("input", { placeholder: "+1 202 555 0142", inputmode: "tel" }), PHONE_NUMBER));
  const add = tools.form.addButton("Add a transfer to a number", `tool ${tools.entries.length} transfer`, () => tools.add({ transfer: "" }));
  return [tools.having("transfer").map(item), h("div.row", {}, add)];
}

function hangUp(tools) {
  const [index] = tools.having("hang_up");
  const set = (on) => {
    if (on) tools.add({ hang_up: true });
    else tools.form.removeItem("tool", index, () => tools.remove(index));
  };
  return [
    tools.form.checkbox("May hang up", index !== undefined, set),
    index !== undefined && tools.field(index, "description", "When to hang up", textarea(HANG_UP, 2)),
  ];
}
