// Chooses which labels to draw, and where, so that none overlaps another or leaves the frame. All lengths are screen pixels.

const HEIGHT = 18;
const GAP = 3;
const MAX_LABELS = 150;
const MIN_LABELS = 8; // until there are this many, a label may cover dots

const context = document.createElement("canvas").getContext("2d");
context.font = `540 13px ${getComputedStyle(document.documentElement).fontFamily}`; // as in graphs.css

const overlap = (a, b) => Math.abs(a.x - b.x) * 2 < a.width + b.width && Math.abs(a.y - b.y) * 2 < a.height + b.height;

// Returns the centres that a label may have: below, above, right and left of a dot, or on an edge.
function placesFor({ x, y, isEdge }, width, radius, frame) {
  if (isEdge) return [{ x, y }];
  const within = Math.max(width / 2, Math.min(frame.width - width / 2, x));
  const [dx, dy] = [radius + GAP + width / 2, radius + 1 + HEIGHT / 2];
  return [{ x: within, y: y + dy }, { x: within, y: y - dy }, { x: x + dx, y }, { x: x - dx, y }];
}

// `labels` have a `text` and the point that they name, the most important first. `reserved` is a box to keep clear.
// Returns those that fit, each with its centre.
export function placeLabels(labels, dots, radius, frame, reserved) {
  const isInFrame = ({ x, y, width = 0, height = 0 }) =>
    x >= width / 2 && x <= frame.width - width / 2 && y >= height / 2 && y <= frame.height - height / 2;
  const dotBoxes = dots.filter(isInFrame).map(({ x, y }) => ({ x, y, width: radius * 2, height: radius * 2 }));
  const placed = [];
  for (const label of labels.filter(isInFrame)) {
    const width = Math.ceil(context.measureText(label.text).width) + 2 * GAP;
    const free = placesFor(label, width, radius, frame)
      .map((centre) => ({ ...label, ...centre, width, height: HEIGHT }))
      .filter((box) => isInFrame(box) && !overlap(box, reserved) && !placed.some((other) => overlap(box, other)));
    const clear = free.find((box) => !dotBoxes.some((dot) => overlap(box, dot)));
    const chosen = clear ?? (!label.isEdge && placed.length < MIN_LABELS && free[0]);
    if (chosen) placed.push(chosen);
    if (placed.length === MAX_LABELS) break;
  }
  return placed;
}
