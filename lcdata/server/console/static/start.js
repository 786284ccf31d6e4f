// Starts the page's own module. Until it has started, the page says that it is loading, or why it could not.

import { $, failure, setChildren } from "./dom.js";

// The second click of a double click does nothing, except on a button that is meant to be pressed again and again.
// Its mousedown would take the focus, and with it the message, from a field that the first click found invalid.
// If the first click has scrolled or redrawn the page, the second is no longer on the button.
let beganOnButton = false;
function dropRepeatedClick(event) {
  const isOnButton = Boolean(event.target.closest("button:not([data-repeats])"));
  if (event.type === "mousedown" && event.detail === 1) beganOnButton = isOnButton;
  if (event.detail < 2 || !(isOnButton || beganOnButton)) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}
for (const type of ["mousedown", "click"]) addEventListener(type, dropRepeatedClick, { capture: true });

try {
  await import(`./${document.body.dataset.page}.js`);
  $("#page-state").hidden = true;
} catch (error) {
  if ($("main .failure")) $("#page-state").hidden = true;
  else setChildren($("#page-state"), failure(error, () => location.reload()));
  if (error instanceof TypeError || error instanceof ReferenceError || error instanceof SyntaxError) reportError(error); // a bug in the console
}
