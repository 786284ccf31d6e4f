"""A run in a conversation's test case: it has mocks, and may be interrupted at an exact step."""

from collections.abc import Callable
from typing import Any

import trio
from msgspec.structs import replace

from lcdata.catalog import NodeType, reachable
from lcdata.engine import Frame, Run
from lcdata.errors import StepError
from lcdata.testing.case_file import Script
from lcdata.testing.mocks import ScriptedModel, StepMocks, key_for


class CaseRun(Run):
    """The step `interrupt_at` is interrupted when its first write has begun, or as it starts if it has none.

    The run stops there at once, as a caller's words would stop it, since a message to the conversation
    could come too late. It then holds back its final event until the conversation has had that message.
    """

    def __init__(
        self, run: Run, mocks: list[StepMocks], script: Script | None = None, interrupt_at: str = ""
    ) -> None:
        self.model = None if script is None else ScriptedModel(script)
        services = replace(run.services, scripted_model=lambda node: self.model)
        super().__init__(run.spec, run.catalog, run.env, services, mock=self._mock, root=run.node)
        self.was_interrupted, self.interruption_delivered = False, trio.Event()
        self.on_interrupt: Callable[[], object] = lambda: None
        self._mocks, self._interrupt_at = mocks, interrupt_at
        self._targets: set[Frame] = set()
        self.refuses_writes = False
        self._writers: set[str] = set()  # the paths of the steps that may themselves write

    @property
    def prefix(self) -> str:
        """What the paths of the node's own steps begin with. A pipeline's have none, unless it is wrapped."""
        node = self.catalog.nodes[self.spec.node]
        return "" if self.node is node and not isinstance(node.body, NodeType) else f"{node.name}/"

    def start_step(self, *arguments: Any, **options: Any) -> Frame:
        frame = super().start_step(*arguments, **options)
        if self.refuses_writes and _writes_itself(frame):
            self._writers.add(frame.path)
        if key_for(self._spellings(frame.path), [self._interrupt_at]) is not None:
            self._targets.add(frame)
            if not self._may_write(frame):
                self._interrupt_once()
        return frame

    def protect_write(self, frame: Frame) -> None:
        super().protect_write(frame)
        if not self._targets.isdisjoint(frame.lineage()):
            self._interrupt_once()

    def end_step(self, frame: Frame, *arguments: Any, **options: Any) -> None:
        if frame in self._targets:  # it has written nothing after all
            self._interrupt_once()
        super().end_step(frame, *arguments, **options)

    async def wait_while_held(self) -> None:
        await super().wait_while_held()
        if self.was_interrupted and not self.provisional:
            await self.interruption_delivered.wait()

    def _interrupt_once(self) -> None:
        if not self.cancel_requested:
            self.was_interrupted = True
            self.interrupt()
            self.on_interrupt()

    def _may_write(self, frame: Frame) -> bool:
        if (node := frame.catalog.nodes.get(frame.record.node or "")) is None:
            return True
        nodes = [node] if isinstance(node.body, NodeType) else reachable(frame.catalog, node)
        return any(isinstance(n.body, NodeType) and not (n.body.pure or n.body.interruptible) for n in nodes)

    def _spellings(self, path: str) -> tuple[str, str]:
        """Return a step's path without the node's name in front, and with it."""
        if self.prefix:
            return path.removeprefix(self.prefix), path
        return path, f"{self.spec.node}/{path}"

    def _mock(self, path: str) -> dict[str, Any] | None:
        outputs = (mocks.output_for(*self._spellings(path)) for mocks in self._mocks)
        output = next((output for output in outputs if output is not None), None)
        if output is None and path in self._writers:
            raise StepError(f'the step may write, and the case has "writes": false; give "{path}" a mock')
        return output


def _writes_itself(frame: Frame) -> bool:
    node = frame.catalog.nodes.get(frame.record.node or "")
    body = node.body if node else None
    return isinstance(body, NodeType) and not (body.pure or body.interruptible)
