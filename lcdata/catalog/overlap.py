"""Finds the steps that may start while the previous step is still streaming its text.

Such a step has no side effect, and reads the unfinished text only as one whole reference, given to an input
that takes live text. Then starting early cannot change the run's result.
"""

from collections.abc import Mapping, Set
from itertools import pairwise

from lcdata.catalog.nodes import Node, NodeType
from lcdata.catalog.shapes import Reference
from lcdata.catalog.steps import Call, Loop, Sequence, Sleep, Step, Switch, Wait


class OverlapAnalysis:
    def __init__(self, nodes: Mapping[str, Node], pure: Set[str]) -> None:
        self.nodes, self.pure = nodes, pure
        self._visiting: set[str] = set()

    def mark(self, body: Sequence) -> None:
        """Set `live_source` on each step of the pipeline that may start early."""
        for owner in body.walk():
            for producer, consumer in pairwise(owner.parts() if isinstance(owner, Sequence | Loop) else ()):
                pending: list[Reference] = [(name,) for name in (producer.id, *producer.exports())]
                found = (
                    reference
                    for step in consumer.walk()
                    if isinstance(step, Call)
                    for value in step.input.members.values()
                    if (reference := value.reference) and len(reference) > 1 and reference[0] == producer.id
                )
                if self._may_stream(producer) and (text := next(found, None)):
                    # The consumer's own handler waits for the producer, so these rules do not apply to it.
                    consumer.live_source = text if self._accepts(consumer, text, pending) else None

    def _may_stream(self, step: Step) -> bool:
        body = self.nodes[step.node].body if isinstance(step, Call) and step.on_error is None else None
        return step.live_source is None and (not isinstance(body, NodeType) or body.live_output)

    def _accepts(self, step: Step, text: Reference, pending: list[Reference]) -> bool:
        if not step.overlap or (step.when is not None and step.when.touches(pending)):
            return False
        if isinstance(step, Call):
            reading = [(key, value) for key, value in step.input.members.items() if value.touches(pending)]
            return bool(reading) and all(
                value.reference == text and self._node_accepts(step.node, key) for key, value in reading
            )
        if isinstance(step, Switch):
            return not step.selector.touches(pending) and all(
                self._part_accepts(case, text, pending) or self._is_independent(case, pending)
                for case in step.cases.values()
            )
        if isinstance(step, Sequence) and step.steps:
            return (
                self._part_accepts(step.steps[0], text, pending)
                and all(self._is_independent(later, pending) for later in step.steps[1:])
                and not (step.output is not None and step.output.touches(pending))
            )
        return False

    def _part_accepts(self, step: Step, text: Reference, pending: list[Reference]) -> bool:
        handled = step.on_error is None or self._is_independent(step.on_error, pending)
        return handled and self._accepts(step, text, pending)

    def _is_independent(self, step: Step, pending: list[Reference]) -> bool:
        all_pure = all(part.node in self.pure for part in step.walk() if isinstance(part, Call))
        all_pure = all_pure and not any(isinstance(part, Wait | Sleep) for part in step.walk())
        return all_pure and not step.exports() and not step.touches(pending)

    def _node_accepts(self, name: str, key: str) -> bool:
        if name not in self.pure or name in self._visiting or len(self._visiting) > 32:
            return False
        node = self.nodes[name]
        field = node.inputs.get(key)
        if key in node.secret_inputs or (field and (field.enum or field.type not in ("string", "any"))):
            return False
        if isinstance(node.body, NodeType):
            return node.body.live_input == key
        # Only a pipeline's first step sees the unfinished text: the engine waits for all of it after that.
        self._visiting.add(name)
        accepts = self._part_accepts(node.body.steps[0], ("input", key), [("input", key)])
        self._visiting.remove(name)
        return accepts
