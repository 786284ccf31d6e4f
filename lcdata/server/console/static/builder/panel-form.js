// The controls of the settings panel. Each writes to the draft as it is typed in.
//
// Text that the draft cannot take is kept in `builder.invalidFields`, and comes back when its field is drawn again.

import { h, option } from "../dom.js";
import { builder } from "./state.js";

const openSections = new Set();
let fieldCount = 0;

export const textInput = (placeholder) => h("input", { placeholder, spellcheck: "false" });
export const numberInput = (placeholder) => h("input", { placeholder, inputmode: "decimal" });
export const textarea = (placeholder, rows = 3) => h("textarea", { rows, placeholder });
export const codeArea = (placeholder) => h("textarea.code", { rows: 3, placeholder, spellcheck: "false" });
export const button = (label, onclick, kind = "") => h(`button.${kind}`, { onclick, "data-key": label }, label);
export const group = (title, ...children) => h("fieldset.stack", {}, h("legend", {}, title), children);

// `choices` are values, or pairs of a value and its label. `none` labels the empty choice.
export function select(choices, none) {
  return h("select", {}, none && option("", none), choices.map((choice) => (Array.isArray(choice) ? option(...choice) : option(choice))));
}

// A part that can be folded. It stays as it was left, and opens if a field in it is not valid.
export function section(title, ...children) {
  const details = h("details", {}, h("summary", { "data-key": title }, title), h("div.stack", {}, children));
  details.open = openSections.has(title) || details.querySelector("[aria-invalid]") !== null;
  details.ontoggle = () => (details.open ? openSections.add(title) : openSections.delete(title));
  return details;
}

// A place in the draft, which a field reads and writes. Writing undefined removes the key.
export const at = (owner, key) => ({
  get: () => owner[key],
  set(value) {
    if (value === undefined) delete owner[key];
    else owner[key] = value;
  },
});

// A place in the object at another place. The object exists only while it has something in it.
export const within = (parent, key) => ({
  get: () => (Object.hasOwn(parent.get() ?? {}, key) ? parent.get()[key] : undefined),
  set(value) {
    const entries = Object.entries({ ...parent.get(), [key]: value }).filter(([, kept]) => kept !== undefined);
    parent.set(entries.length ? Object.fromEntries(entries) : undefined);
  },
});

export function labelled(label, control, hint, error) {
  control.id = `setting-${++fieldCount}`;
  control.setAttribute("aria-describedby", `${control.id}-notes`);
  const notes = h("div.notes", { id: `${control.id}-notes` }, error, typeof hint === "string" ? h("small", {}, hint) : hint);
  return h("div.setting", {}, h("label", { for: control.id }, h("span", {}, label)), control, notes);
}

// The fields of one selection: {member: id}, {edge: index}, or {} for the agent.
export class Form {
  #drawnKeys = new Set();

  constructor(selection) {
    this.selection = { ...selection };
  }

  #idOf(key) {
    return JSON.stringify([this.selection.member, this.selection.edge, key]);
  }

  owns(invalidField) {
    return invalidField.id === this.#idOf(invalidField.key);
  }

  #invalidFields() {
    return [...builder.invalidFields.values()].filter((field) => this.owns(field));
  }

  #keepInvalid({ key, label, text, reason }) {
    const { selection } = this;
    const owner = selection.member == null ? "the agent" : `the member ${selection.member}`;
    const show = () => {
      builder.editor.select({ ...selection });
      document.querySelector(`#inspector [data-key="${CSS.escape(key)}"]`)?.focus();
    };
    const id = this.#idOf(key);
    builder.invalidFields.set(id, { id, key, label, text, reason, selection, show, message: `Correct “${label}” of ${owner}. ${reason}` });
  }

  // Makes a change after which the invalid fields have other keys, or another owner. A null key drops the field.
  #moveInvalidFields(change, newKey) {
    const fields = this.#invalidFields();
    for (const field of fields) builder.invalidFields.delete(field.id);
    change();
    for (const field of fields.filter(({ key }) => newKey(key))) this.#keepInvalid({ ...field, key: newKey(field.key) });
  }

  followRename(id) {
    this.#moveInvalidFields(() => (this.selection = { member: id }), (key) => key);
  }

  // Forgets invalid text whose field is gone, as after a change of type.
  dropUndrawnFields() {
    for (const field of this.#invalidFields().filter(({ key }) => !this.#drawnKeys.has(key))) builder.invalidFields.delete(field.id);
  }

  // `parse` turns the text into a value, or throws an Error that says what is wrong. An empty field gives `empty`.
  field(label, place, control, { key = label, format = String, parse = String, empty, required, hint, afterEdit } = {}) {
    const error = h("small.error", { "aria-live": "polite" });
    const mark = (reason) => {
      error.textContent = reason ?? "";
      control.ariaInvalid = reason ? "true" : null;
    };
    const read = () => {
      if (control.value.trim()) return parse(control.value);
      if (required) throw new Error(required);
      return empty;
    };
    if (required && !place.get() && !builder.invalidFields.has(this.#idOf(key))) this.#keepInvalid({ key, label, text: "", reason: required });
    const kept = builder.invalidFields.get(this.#idOf(key));
    const text = kept?.text ?? (place.get() == null ? "" : format(place.get()));
    const isListed = !control.options || [...control.options].some((choice) => choice.value === text);
    if (!isListed) control.append(option(text));
    control.value = text;
    control.dataset.key = key;
    this.#drawnKeys.add(key);
    mark(kept?.reason);
    control.oninput = () => {
      let value;
      try {
        value = read();
      } catch ({ message: reason }) {
        mark(reason);
        this.#keepInvalid({ key, label, text: control.value, reason });
        return builder.emit("change");
      }
      mark(null);
      if (builder.invalidFields.delete(this.#idOf(key))) builder.emit("change");
      if (place.edit) place.edit(value, control); // a method of the draft, which makes its own undo step
      else builder.draft.edit(() => place.set(value), control);
      afterEdit?.();
    };
    return labelled(label, control, hint, error);
  }

  // Makes one undo step that changes which fields there are.
  change(edit) {
    builder.draft.edit(edit);
    builder.emit("select");
  }

  checkbox(label, checked, set) {
    const onchange = ({ target }) => this.change(() => set(target.checked));
    return h("label.check", {}, h("input", { type: "checkbox", checked, onchange, "data-key": label }), label);
  }

  // A list to choose from, and a button that acts on the choice.
  chooser(label, choices, action, act) {
    const list = select(choices, choices.length ? "Choose one" : "There are none");
    list.dataset.key = label;
    const onclick = () => (list.value ? act(list.value) : list.focus());
    return h("div.row.tight.bottom", {}, labelled(label, list), button(action, onclick));
  }

  // Removes an item from a list. The keys of an item's fields must begin with `${list} ${index} `.
  removeItem(list, index, remove) {
    this.#moveInvalidFields(remove, (key) => {
      const [name, position, ...rest] = key.split(" ");
      if (name !== list || Number(position) < index) return key;
      return Number(position) === index ? null : [name, position - 1, ...rest].join(" ");
    });
  }

  item(list, index, title, remove, ...children) {
    const onclick = (event) => {
      if (event.detail > 1) return; // the second click would hit the next item
      this.change(() => this.removeItem(list, index, remove));
    };
    const removal = h("button.quiet", { onclick, "aria-label": `Remove ${title}`, "data-key": `remove ${list} ${index}` }, "✕");
    return h("div.item.stack", { role: "group", "aria-label": title }, h("div.row.spread.tight", {}, h("strong", {}, title), removal), children);
  }

  // A button that adds an item, and moves to the item's field that has `key`.
  addButton(label, key, add) {
    return button(label, (event) => {
      if (event.detail > 1) return;
      this.change(add);
      document.querySelector(`#inspector [data-key="${CSS.escape(key)}"]`).focus();
    });
  }
}
