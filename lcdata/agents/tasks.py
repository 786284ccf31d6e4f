"""The task that a member receives: the results that lead to it, and any rejection to address."""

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
    rejected: str = ""  # the member's last answer, if a validator rejected it for `reason`
    reason: str = ""

    @property
    def text(self) -> str:
        if len(self.parts) == 1:
            return text_of(*self.parts.values())
        return _with_sources(self.parts)

    @property
    def message(self) -> str:
        """The full message for a model: the task, the results it depends on, and any rejection."""
        sections = [self.text, _with_sources(self.seen)]
        if self.reason:
            sections += [f"Your last answer:\n{self.rejected}", f"It was rejected: {self.reason}\nTry again."]
        return "\n\n".join(filter(None, sections))

    @property
    def results(self) -> dict[str, Result]:
        return {id: result for id, result in (self.verdicts | self.parts | self.seen).items() if id}

    @property
    def fields(self) -> Result:
        return {key: value for part in self.parts.values() for key, value in part.items()}

    def scope(self, input: dict[str, Any]) -> dict[str, Any]:
        own = {"task": self.text, "result": self.fields, "results": self.results, "reason": self.reason}
        return input | own | {"input": input}


def initial_task(input: dict[str, Any], secrets: frozenset[str]) -> Task:
    """Build the entry's task. Secret inputs stay in its fields, but not in the text that a model sees."""
    given = {name: value for name, value in input.items() if name != "history" and value is not None}
    visible = {name: value for name, value in given.items() if name == "message" or name not in secrets}
    return Task(parts={"": given | {"response": as_message(visible)}})


def merge_tasks(tasks: list[Task], order: Iterable[str]) -> Task:
    """Merge tasks into one, with results in `order` rather than in the order in which they finished."""
    ids = ["", *order]

    def merged(mappings: Iterable[dict[str, Result]]) -> dict[str, Result]:
        found = {id: result for mapping in mappings for id, result in mapping.items()}
        return {id: found[id] for id in ids if id in found}

    if len(tasks) == 1:
        return tasks[0]
    return Task(
        parts=merged(task.parts for task in tasks),
        seen=merged(task.seen for task in tasks),
        verdicts=merged(task.verdicts for task in tasks),
    )


def text_of(result: Result) -> str:
    return to_text(next((result[key] for key in ("response", "result", "text") if key in result), result))


def _with_sources(results: dict[str, Result]) -> str:
    return "\n\n".join(f"From {id}:\n" * bool(id) + text_of(result) for id, result in results.items())
