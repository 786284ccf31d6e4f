"""The tree of a run's steps, which follows from their ids and paths, and the step that made the run fail.

A path is its parent's, then `/ID`, `[INDEX]` for a map's item or `[INDEX]/ID` in a loop, and then `#COUNT` if
that was taken. A call's id may contain any of these characters, so a path is only ever read with its id.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Protocol

_REPEAT = re.compile(r"#\d+\Z")
_INDEX = re.compile(r"\[\d+\]\Z")


class TreeStep(Protocol):
    id: str
    path: str
    status: str
    error: str | None


def parents_of(steps: Sequence[TreeStep]) -> dict[str, str | None]:
    """Return the path of each step's parent, by its own. A handler's parent is the step that it handles."""
    parents: dict[str, str | None] = {}
    failed: dict[str, str] = {}  # the latest step that did not complete, by its path without `#COUNT`
    for step in steps:
        path = step.path if _ends_with(step.path, step.id) else _REPEAT.sub("", step.path)
        if _ends_with(path, step.id):
            outer = path[: -len(step.id)][:-1]
            if step.id == "on_error":
                outer = failed.get(outer, outer)
            outer = outer if outer in parents else _INDEX.sub("", outer)
        else:
            outer = _INDEX.sub("", path)
        parents[step.path] = outer if outer in parents else None
        if step.status != "completed":
            failed[path] = step.path
    return parents


def _ends_with(path: str, id: str) -> bool:
    return path == id or path.endswith(f"/{id}")


def failed_step(
    steps: Sequence[TreeStep], parents: Mapping[str, str | None], error: str | None
) -> str | None:
    """Return the path of the innermost step whose error became the run's `error`, if any did."""
    if error is None:
        return None
    named = [step for step in steps if error.startswith(f'step "{step.path}": ')]
    if not named:
        return None
    cause, failures = max(named, key=lambda step: len(step.path)), [step for step in steps if step.error]
    while True:
        # An error that is passed on keeps its path. But a node type, such as an agent, may quote one.
        own = cause.error or ""
        children = (step for step in failures if parents[step.path] == cause.path)
        quoted = [step for step in children if step.error != own and str(step.error) in own]
        if len({step.id for step in quoted}) != 1:
            return cause.path
        cause = quoted[-1]
