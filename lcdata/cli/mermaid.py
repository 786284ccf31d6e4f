"""Draws the steps of `describe.detail` as a Mermaid flowchart."""

import re
from typing import Any

from lcdata.cli.output import one_line
from lcdata.cli.tree import Step, caption, edge_caption, heading, member_caption

# The boxes that the next step's arrows start from, each with its arrow's label.
Exits = list[tuple[str, str]]


def flowchart(node: dict[str, Any]) -> list[str]:
    chart = _Chart()
    start = chart.add_box(heading(node), [], "([", "])")
    chart.add_callees(node, start)
    for key, named in node.get("conversation_nodes", {}).items():
        chart.add_box(caption(named), [(start, key)])
    if node["steps"]:
        chart.add_box("output", chart.add_sequence(node["steps"], [(start, "")]), "([", "])")
    # An arrow inside a subgraph would pull both of its boxes in, so arrows come last.
    return ["flowchart TD", *chart.boxes, *chart.arrows]


class _Chart:
    def __init__(self) -> None:
        self.boxes: list[str] = []
        self.arrows: list[str] = []
        self._depth = 1

    def add_box(self, text: str, exits: Exits, opening: str = "[", closing: str = "]") -> str:
        name = f"n{len(self.boxes)}"
        self._add(f"{name}{opening}{_quoted(text)}{closing}")
        self._add_arrows(exits, name)
        return name

    def add_sequence(self, steps: list[Step], exits: Exits) -> Exits:
        for step in steps:
            exits = self._step(step, exits)
        return exits

    def add_callees(self, step: Step, box: str) -> None:
        if graph := step.get("graph"):
            boxes = {member["id"]: self.add_box(member_caption(member), []) for member in graph["members"]}
            self._add_arrows([(box, "entry")], boxes[graph["entry"]])
            for edge in graph["edges"]:
                arrow = "-->" if edge["type"] == "Delegates To" else "-.->"
                self._add_arrows([(boxes[edge["source"]], edge_caption(edge))], boxes[edge["target"]], arrow)
            return
        for callee in step.get("calls", []):
            self._add_arrows([(box, "may call")], self.add_box(caption(callee), []), "-.->")

    def _step(self, step: Step, exits: Exits) -> Exits:
        kind, inner, text = step["kind"], step.get("steps", []), f"{step['id']}: {caption(step)}"
        if kind == "switch":
            head = self.add_box(text, exits, "{", "}")
            exits = [
                end for label, case in step["cases"].items() for end in self._step(case, [(head, label)])
            ]
        elif not inner:
            head = self.add_box(text, exits)
            self.add_callees(step, head)
            exits = [(head, "")]
        elif kind in ("parallel", "race"):
            head = self.add_box(text, exits, "[/", "\\]")
            exits = [end for branch in inner for end in self._step(branch, [(head, "")])]
        else:
            head = f"n{len(self.boxes)}"
            self._add(f"subgraph {head} [{_quoted(text)}]")
            self._depth += 1
            first = len(self.boxes)
            exits = self.add_sequence(inner, exits)
            if kind == "loop":
                self._add_arrows([(end, "again") for end, _ in exits], f"n{first}", "-.->")
            self._depth -= 1
            self._add("end")
        if "on_error" in step:
            exits = exits + self._step(step["on_error"], [(head, "fails")])
        if "on_cancel" in step:  # nothing follows it
            self._step(step["on_cancel"], [(head, "cancelled")])
        return exits

    def _add(self, line: str) -> None:
        self.boxes.append("  " * self._depth + line)

    def _add_arrows(self, exits: Exits, target: str, arrow: str = "-->") -> None:
        for source, label in exits:
            self.arrows.append(f"  {source} {arrow}{f'|{_quoted(label)}|' if label else ''} {target}")


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["#<>&`|%\\]', lambda found: f"#{ord(found[0])};", one_line(text)) + '"'
