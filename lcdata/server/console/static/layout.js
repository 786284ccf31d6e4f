// Places the boxes of a directed graph in rows, from the top down.

export const BOX = { width: 176, height: 54 };
export const GAP = { x: 76, y: 66 };

// A validator stands below what it checks, and a dependency above what needs it.
export const flowOf = (edge) => (edge.type === "Validates" || edge.type === "Depends On" ? [edge.target, edge.source] : [edge.source, edge.target]);

// `links` are pairs of ids, and the first id is the start. Gives each id's centre.
export function layout(ids, links, gap = GAP) {
  const next = new Map(ids.map((id) => [id, []]));
  for (const [from, to] of links) if (next.has(to)) next.get(from)?.push(to);
  const parents = new Map(ids.map((id) => [id, []]));
  const done = new Set();
  const trail = new Set();
  function visit(id) {
    if (done.has(id)) return;
    trail.add(id);
    for (const to of next.get(id).toReversed()) {
      if (trail.has(to)) continue; // it leads back
      parents.get(to).push(id);
      visit(to);
    }
    trail.delete(id);
    done.add(id);
  }
  ids.forEach(visit);

  const depth = new Map();
  const rows = [];
  for (const id of [...done].reverse()) {
    depth.set(id, Math.max(-1, ...parents.get(id).map((parent) => depth.get(parent))) + 1);
    (rows[depth.get(id)] ??= []).push(id);
  }
  const places = new Map();
  const mean = (numbers) => numbers.reduce((sum, n) => sum + n, 0) / (numbers.length || 1);
  rows.forEach((row, level) => {
    const wanted = new Map(row.map((id) => [id, mean(parents.get(id).map((parent) => places.get(parent).x))]));
    row.sort((a, b) => wanted.get(a) - wanted.get(b));
    let last = -Infinity;
    const spread = row.map((id) => (last = Math.max(wanted.get(id), last + BOX.width + gap.x)));
    const shift = mean([...wanted.values()]) - mean(spread);
    row.forEach((id, n) => places.set(id, { x: Math.round(spread[n] + shift), y: level * (BOX.height + gap.y) }));
  });
  return places;
}
