// The tabs beside the canvas. Each button names its section in aria-controls.

import { $ } from "../dom.js";

const buttons = [...$("#side-tabs").children];

export function showTab(id) {
  for (const button of buttons) {
    const own = button.getAttribute("aria-controls");
    button.setAttribute("aria-pressed", own === id);
    document.getElementById(own).hidden = own !== id;
  }
}

for (const button of buttons) button.addEventListener("click", () => showTab(button.getAttribute("aria-controls")));
