"""Finds the steps that may start on text which the step before is still writing.

Such a step has no side effect, and reads the unfinished text only as one whole reference, given to an input
that takes live text. Then starting early cannot change the run's result.
"""

from collections.abc import Mapping, Set
from itertools import pairwise

from lcdata.catalog.nodes import Node, NodeType
from lcdata.catalog.steps import Call, Loop, Sequence, Step, Switch, exports
from lcdata.catalog.values import Reference


class Overlaps:
    def __init__(self, nodes: Mapping[str, Node], pure: Set[str]) -> None:
        self.nodes, self.pure = nodes, pure
        self._entered: set[str] = set()

    def mark(self, body: Sequence) -> None:
        for owner in body.walk():
            for producer, consumer in pairwise(owner.parts() if isinstance(owner, Sequence | Loop) else ()):
                unready: list[Reference] = [(name,) for name in (producer.id, *exports(producer))]
                found = (
                    reference
                    for step in consumer.walk()
                    if isinstance(step, Call)
                    for value in step.input.members.values()
                    if (reference := value.reference) and len(reference) > 1 and reference[0] == producer.id
                )
                if self._may_write(producer) and (text := next(found, None)):
                    # The consumer's own handler waits for the producer, so it is free of these rules.
                    consumer.live_source = text if self._takes(consumer, text, unready) else None

    def _may_write(self, step: Step) -> bool:
        body = self.nodes[step.node].body if isinstance(step, Call) and step.on_error is None else None
        return step.live_source is None and (not isinstance(body, NodeType) or body.live_output)

    def _takes(self, step: Step, text: Reference, unready: list[Reference]) -> bool:
        if not step.overlap or (step.when is not None and step.when.touches(unready)):
            return False
        if isinstance(step, Call):
            reading = [(key, value) for key, value in step.input.members.items() if value.touches(unready)]
            return bool(reading) and all(
                value.reference == text and self._node_takes(step.node, key) for key, value in reading
            )
        if isinstance(step, Switch):
            return not step.selector.touches(unready) and all(
                self._part_takes(case, text, unready) or self._unconcerned(case, unready)
                for case in step.cases.values()
            )
        if isinstance(step, Sequence) and step.steps:
            return (
                self._part_takes(step.steps[0], text, unready)
                and all(self._unconcerned(later, unready) for later in step.steps[1:])
                and not (step.output is not None and step.output.touches(unready))
            )
        return False

    def _part_takes(self, step: Step, text: Reference, unready: list[Reference]) -> bool:
        handled = step.on_error is None or self._unconcerned(step.on_error, unready)
        return handled and self._takes(step, text, unready)

    def _unconcerned(self, step: Step, unready: list[Reference]) -> bool:
        harmless = all(part.node in self.pure for part in step.walk() if isinstance(part, Call))
        return harmless and not exports(step) and not step.touches(unready)

    def _node_takes(self, name: str, key: str) -> bool:
        if name not in self.pure or name in self._entered or len(self._entered) > 32:
            return False
        node = self.nodes[name]
        field = node.inputs.get(key)
        if key in node.secret_inputs or (field and (field.enum or field.type not in ("string", "any"))):
            return False
        if isinstance(node.body, NodeType):
            return node.body.live_input == key
        # Only a pipeline's first step sees the unfinished text: the engine waits for all of it after that.
        self._entered.add(name)
        takes = self._part_takes(node.body.steps[0], ("input", key), [("input", key)])
        self._entered.remove(name)
        return takes
