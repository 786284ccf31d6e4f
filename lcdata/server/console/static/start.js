// Starts the page's own module. Until it has started, the page says that it is loading, or why it could not.

import { $, failure, setChildren } from "./dom.js";

// The second click of a double click does nothing, except on a button that is meant to be pressed again and again.
function dropRepeatedClick(event) {
  if (event.detail < 2 || !event.target.closest("button:not([data-repeats])")) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}
addEventListener("click", dropRepeatedClick, { capture: true });

try {
  await import(`./${document.body.dataset.page}.js`);
  $("#page-state").hidden = true;
} catch (error) {
  if ($("main .failure")) $("#page-state").hidden = true;
  else setChildren($("#page-state"), failure(error, () => location.reload()));
  if (error instanceof TypeError || error instanceof ReferenceError || error instanceof SyntaxError) reportError(error); // a bug in the console
}
