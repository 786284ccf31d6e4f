"""Tells the author of a pipeline which of its steps a retry will not repeat."""

from collections.abc import Set

from lcdata.catalog.nodes import Node
from lcdata.catalog.steps import Call, Limits, Step, Switch
from lcdata.config.documents import Place


def warn_unrepeated_writes(node: Node, body: Step, writing: Set[str], pipelines: Set[str]) -> None:
    """Warn at each `retry_count` that covers a call of one of the `writing` nodes."""
    if not node.idempotent:
        _warn(node.limits, body.parts(), body.place, writing)
    for step in body.walk():
        if isinstance(step, Call):
            _warn(step.limits, [step] * (step.node in pipelines), step.place, writing, handlers=False)
        elif not isinstance(step, Switch):  # its cases carry its limits
            _warn(step.limits, step.parts(), step.place, writing)


def _warn(
    limits: Limits | None, steps: list[Step], place: Place, writing: Set[str], handlers: bool = True
) -> None:
    if limits is None or not limits.retry_count:
        return
    inside = (part for step in steps for part in (step.walk() if handlers else [step]))
    if call := next((part for part in inside if isinstance(part, Call) and part.node in writing), None):
        (place / "retry_count").warn(
            f'a retry will not repeat a write that step "{call.id}" has made, and goes on after it; '
            f'to repeat it, set "idempotent" on the node "{call.node}"'
        )
