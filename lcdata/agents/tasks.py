"""What a member is given."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from lcdata.agents.conditions import Result
from lcdata.executors.llm.node import as_message
from lcdata.templates import to_text


class Task(Struct, frozen=True, kw_only=True):
    parts: dict[str, Result]  # by the member that each comes from; "" is the agent's own input
    seen: dict[str, Result] = {}  # from dependencies and reports
    verdicts: dict[str, Result] = {}  # from routers and validators: for templates, and not for a model
    rejected: str = ""  # its last answer, and why
    reason: str = ""

    @property
    def text(self) -> str:
        if len(self.parts) == 1:
            return text_of(*self.parts.values())
        return _labelled(self.parts)

    @property
    def message(self) -> str:
        """All that a model is told."""
        sections = [self.text, _labelled(self.seen)]
        if self.reason:
            sections.append(
                f"Your last answer:\n{self.rejected}\n\nIt was rejected: {self.reason}\nTry again."
            )
        return "\n\n".join(filter(None, sections))

    @property
    def results(self) -> dict[str, Result]:
        return {id: result for id, result in (self.verdicts | self.parts | self.seen).items() if id}

    def scope(self, input: dict[str, Any]) -> dict[str, Any]:
        result = {key: value for part in self.parts.values() for key, value in part.items()}
        own = {"task": self.text, "result": result, "results": self.results, "reason": self.reason}
        return input | own | {"input": input}


def first_task(input: dict[str, Any], secrets: frozenset[str]) -> Task:
    """Secrets are among its fields, and not in its text, which is what a model is told."""
    given = {name: value for name, value in input.items() if name != "history" and value is not None}
    told = {name: value for name, value in given.items() if name == "message" or name not in secrets}
    return Task(parts={"": given | {"response": as_message(told)}})


def joined(tasks: list[Task], order: Iterable[str]) -> Task:
    """In the order of the file, and so not of who ended first."""
    ids = ["", *order]

    def gathered(boxes: Iterable[dict[str, Result]]) -> dict[str, Result]:
        found = {id: result for box in boxes for id, result in box.items()}
        return {id: found[id] for id in ids if id in found}

    if len(tasks) == 1:
        return tasks[0]
    return Task(
        parts=gathered(task.parts for task in tasks),
        seen=gathered(task.seen for task in tasks),
        verdicts=gathered(task.verdicts for task in tasks),
    )


def text_of(result: Result) -> str:
    return to_text(next((result[key] for key in ("response", "result", "text") if key in result), result))


def _labelled(results: dict[str, Result]) -> str:
    return "\n\n".join(f"From {id}:\n" * bool(id) + text_of(result) for id, result in results.items())
