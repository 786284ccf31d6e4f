// Starts a new run from an earlier one's input, which the user may edit.

import { get, post, route } from "../api.js";
import { h } from "../dom.js";
import { inputForm } from "../input-form.js";

const MASK = "***";

export const holdsMask = (value) => JSON.stringify(value ?? null).includes(MASK);

function fieldsFor(declared, input) {
  const fields = { ...declared };
  for (const [name, value] of Object.entries(input)) {
    if (value === MASK) fields[name] = { ...declared[name], secret: true, required: true, description: "It was masked. Type it again." };
    else if (holdsMask(value)) fields[name] = { ...declared[name], description: `Part of it was masked. Type that again in place of ${MASK}.` };
  }
  return fields;
}

// The form shows an error that has a status as it shows the server's.
function rejectMasks(input, earlier) {
  const name = Object.keys(input).find((name) => holdsMask(earlier[name]) && holdsMask(input[name]));
  if (name) throw Object.assign(new Error(`“${name}” still holds ${MASK} in place of a secret. Type the real value.`), { status: 422 });
}

// `record` must have its whole input.
export async function runAgain(record, onStarted) {
  const { input: declared } = await get(route`/api/nodes/${record.node}`);
  const values = { ...record.input };
  if (!/^(https?:|\/api\/audio\/)/.test(values.audio_url)) delete values.audio_url; // history does not keep audio that came inline

  async function start(input) {
    rejectMasks(input, record.input);
    const { run_id } = await post(route`/api/nodes/${record.node}/run`, { input, env: record.env, detach: true });
    dialog.close();
    onStarted(run_id);
  }

  const form = inputForm(fieldsFor(declared, record.input), "Run", start, { values });
  const title = `Run ${record.node} again`;
  const close = h("button.quiet", { "aria-label": "Close", onclick: () => dialog.close() }, "✕");
  const dialog = h("dialog.wide", { "aria-label": title, onclose: () => dialog.remove() },
    h("div.stack", {}, h("div.row.spread.tight", {}, h("h2", {}, title), close), form));
  document.body.append(dialog);
  dialog.showModal();
  form.elements[0].focus();
}
