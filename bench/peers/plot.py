"""Draws results.json: plot.py RESULTS PICTURE. Work that several engines did gets a panel."""

import json
import math
import sys
from pathlib import Path

import matplotlib

matplotlib.use("agg")
matplotlib.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "lcdata", "font.size": 9}
matplotlib.rcParams |= {"axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": 9}
from matplotlib import pyplot  # noqa: E402

OWN, PEER, MISSED = "#1f6fb2", "#a6a6a6", "#c8452d"

results = json.loads(Path(sys.argv[1]).read_text())
panels: dict[str, dict[str, float]] = {}
for row in results["rows"].values():
    for timing in row["timings"]:
        work = timing["work"].replace("`", "")
        panels.setdefault(f"{work}\n{timing['unit']} at p50; lower is better", {})[timing["who"]] = timing[
            "p50"
        ]
    panels[f"{row['title'].lower()}\nhigher is better"] = row["counts"]
panels = {title: bars for title, bars in panels.items() if len(bars) > 1}
targets = [target for row in results["rows"].values() for target in row["targets"]]

lines = max(1, math.ceil(len(panels) / 3))
heights = [1.6 * lines, 0.9 + 0.22 * len(targets)]
figure = pyplot.figure(figsize=(11, sum(heights)), layout="constrained")
top, bottom = figure.subfigures(2, height_ratios=heights)
for index, (title, bars) in enumerate(panels.items()):
    axes = top.add_subplot(lines, 3, index + 1, title=title, xticks=[], xmargin=0.25)
    drawn = axes.barh(
        list(bars), list(bars.values()), color=[OWN if who == "lcdata" else PEER for who in bars]
    )
    axes.bar_label(
        drawn, [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in bars.values()], padding=3
    )
    axes.spines["bottom"].set_visible(False)
    axes.invert_yaxis()

axes = bottom.add_subplot(title="Share of each target's allowance that is used; past the line is a miss")
shares = [t["limit"] / max(t["value"], 1e-9) if t["at_least"] else t["value"] / t["limit"] for t in targets]
names = [target["what"].replace("`", "") for target in targets]
drawn = axes.barh(names, shares, color=[OWN if target["met"] else MISSED for target in targets])
axes.bar_label(drawn, [f"{share:.0%}" for share in shares], label_type="center", color="white")
axes.axvline(1, color="black", linewidth=1)
axes.set(xticks=[], xlabel=results["machine"], ymargin=0.02)
axes.invert_yaxis()
figure.savefig(sys.argv[2], metadata={"Date": None})
