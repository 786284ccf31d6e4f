// Undo, redo, tidy, and their keys.

import { $ } from "../dom.js";
import { builder } from "./state.js";

const { editor } = builder;

function stepHistory(direction) {
  builder.draft[direction]();
  builder.emit("select");
}

builder.on("change", () => {
  $("#undo").disabled = !builder.draft.canUndo;
  $("#redo").disabled = !builder.draft.canRedo;
});
$("#undo").onclick = () => stepHistory("undo");
$("#redo").onclick = () => stepHistory("redo");
$("#tidy").onclick = () => {
  builder.draft.edit(() => builder.draft.autoLayout());
  editor.canvas.fit();
};
addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z" || event.target.matches("input, textarea")) return;
  event.preventDefault();
  stepHistory(event.shiftKey ? "redo" : "undo");
});
// The canvas handles its own keys. After a click on the palette or on a problem, the focus is beside it.
addEventListener("keydown", (event) => {
  if (event.defaultPrevented || (event.key !== "Delete" && event.key !== "Backspace")) return;
  if (event.target.matches(".stage button") || (event.target === document.body && event.key === "Delete")) editor.remove(editor.selected);
});
