// Places the boxes of a directed graph in rows, from the top down.

export const BOX = { width: 176, height: 54 };
export const GAP = { x: 76, y: 66 };

// Returns an edge's ends as [upper, lower]. A validator goes below what it checks, and a dependency above what needs it.
export const layoutDirection = (edge) => (edge.type === "Validates" || edge.type === "Depends On" ? [edge.target, edge.source] : [edge.source, edge.target]);

// `links` are pairs of ids, and the first id is the start. Returns a map from each id to its box's centre.
export function layout(ids, links, gap = GAP) {
  const children = new Map(ids.map((id) => [id, []]));
  for (const [from, to] of links) if (children.has(to)) children.get(from)?.push(to);
  const parents = new Map(ids.map((id) => [id, []]));
  const visited = new Set();
  const ancestors = new Set();
  function visit(id) {
    if (visited.has(id)) return;
    ancestors.add(id);
    for (const to of children.get(id).toReversed()) {
      if (ancestors.has(to)) continue; // ignore an edge that closes a cycle
      parents.get(to).push(id);
      visit(to);
    }
    ancestors.delete(id);
    visited.add(id);
  }
  ids.forEach(visit);

  const depth = new Map();
  const rows = [];
  for (const id of [...visited].reverse()) {
    depth.set(id, Math.max(-1, ...parents.get(id).map((parent) => depth.get(parent))) + 1);
    (rows[depth.get(id)] ??= []).push(id);
  }
  const positions = new Map();
  const mean = (numbers) => numbers.reduce((sum, n) => sum + n, 0) / (numbers.length || 1);
  rows.forEach((row, level) => {
    const idealX = new Map(row.map((id) => [id, mean(parents.get(id).map((parent) => positions.get(parent).x))]));
    row.sort((a, b) => idealX.get(a) - idealX.get(b));
    let last = -Infinity;
    const spread = row.map((id) => (last = Math.max(idealX.get(id), last + BOX.width + gap.x)));
    const shift = mean([...idealX.values()]) - mean(spread);
    row.forEach((id, n) => positions.set(id, { x: Math.round(spread[n] + shift), y: level * (BOX.height + gap.y) }));
  });
  return positions;
}
