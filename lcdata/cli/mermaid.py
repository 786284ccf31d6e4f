"""Draws the steps of `describe.detail` as a Mermaid flowchart."""

import re
from typing import Any

from lcdata.cli.output import one_line
from lcdata.cli.tree import Step, caption, edge_caption, member_caption

# The boxes that the next step's arrows start from, each with its arrow's label.
Ends = list[tuple[str, str]]


def flowchart(node: dict[str, Any]) -> list[str]:
    chart = _Chart()
    start = chart.box(f"{node['name']} ({node['type']})", [], "([", "])")
    chart.calls(node, start)
    if node["steps"]:
        chart.box("output", chart.sequence(node["steps"], [(start, "")]), "([", "])")
    # An arrow inside a subgraph would pull both of its boxes in, so arrows come last.
    return ["flowchart TD", *chart.boxes, *chart.arrows]


class _Chart:
    def __init__(self) -> None:
        self.boxes: list[str] = []
        self.arrows: list[str] = []
        self._depth = 1

    def box(self, text: str, ends: Ends, opening: str = "[", closing: str = "]") -> str:
        name = f"n{len(self.boxes)}"
        self._add(f"{name}{opening}{_quoted(text)}{closing}")
        self._join(ends, name)
        return name

    def sequence(self, steps: list[Step], ends: Ends) -> Ends:
        for step in steps:
            ends = self._step(step, ends)
        return ends

    def calls(self, step: Step, box: str) -> None:
        if graph := step.get("graph"):
            boxes = {member["id"]: self.box(member_caption(member), []) for member in graph["members"]}
            self._join([(box, "entry")], boxes[graph["entry"]])
            for edge in graph["edges"]:
                arrow = "-->" if edge["type"] == "Delegates To" else "-.->"
                self._join([(boxes[edge["source"]], edge_caption(edge))], boxes[edge["target"]], arrow)
            return
        for callee in step.get("calls", []):
            self._join([(box, "may call")], self.box(caption(callee), []), "-.->")

    def _step(self, step: Step, ends: Ends) -> Ends:
        kind, inner, text = step["kind"], step.get("steps", []), f"{step['id']}: {caption(step)}"
        if kind == "switch":
            head = self.box(text, ends, "{", "}")
            ends = [end for label, case in step["cases"].items() for end in self._step(case, [(head, label)])]
        elif not inner:
            head = self.box(text, ends)
            self.calls(step, head)
            ends = [(head, "")]
        elif kind in ("parallel", "race"):
            head = self.box(text, ends, "[/", "\\]")
            ends = [end for branch in inner for end in self._step(branch, [(head, "")])]
        else:
            head = f"n{len(self.boxes)}"
            self._add(f"subgraph {head} [{_quoted(text)}]")
            self._depth += 1
            first = len(self.boxes)
            ends = self.sequence(inner, ends)
            if kind == "loop":
                self._join([(end, "again") for end, _ in ends], f"n{first}", "-.->")
            self._depth -= 1
            self._add("end")
        if "on_error" in step:
            ends = ends + self._step(step["on_error"], [(head, "fails")])
        return ends

    def _add(self, line: str) -> None:
        self.boxes.append("  " * self._depth + line)

    def _join(self, ends: Ends, target: str, arrow: str = "-->") -> None:
        for source, label in ends:
            self.arrows.append(f"  {source} {arrow}{f'|{_quoted(label)}|' if label else ''} {target}")


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["#<>&`|%\\]', lambda found: f"#{ord(found[0])};", one_line(text)) + '"'
