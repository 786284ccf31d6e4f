// The Builder page. Each part listens to `builder`, the state that they share.

import "./builder/checks.js";
import "./builder/inspector.js";
import "./builder/palette.js";
import "./builder/side-tabs.js";
import "./builder/talk.js";
import "./builder/testing.js";
import "./builder/toolbar.js";
import "./builder/wizard.js";
import { openFromUrl } from "./builder/start-dialog.js";

await openFromUrl();
