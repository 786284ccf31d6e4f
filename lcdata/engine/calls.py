"""A step that calls a node, and what it adds to the run's record of writes."""

from typing import Any

from lcdata.catalog import Node, NodeType
from lcdata.catalog.steps import Call, Sequence, combine
from lcdata.engine.context import Context
from lcdata.engine.run import Frame
from lcdata.engine.sequences import sequence
from lcdata.engine.writes import Scope, Writes
from lcdata.errors import LcdataError, StepError


async def call(frame: Frame, step: Call, scope: Scope) -> Any:
    run = frame.run
    node = step.inline or frame.catalog.nodes[step.node]
    frame.record.input = input = run.carry(step.input.get(scope))
    try:
        node.check_input(input, True)
    finally:
        if not node.secret_inputs.isdisjoint(input):
            run.hide(input, node.secret_inputs)
    assert frame.parent is not None
    frame.depth = frame.parent.depth + 1
    if frame.depth > (limit := run.services.settings.max_depth):
        raise StepError(f"nodes call each other more than {limit} deep (max_depth)", "limit")
    if run.mock is not None and (mocked := run.mock(frame.path)) is not None:
        return mocked
    if frame.recovery is not None and frame.writes is None:
        frame.writes = frame.recovery.claim(node.name, input, is_handler=frame.recovery.handler is frame)
        if frame.writes is not None and frame.writes.completed:
            frame.writes.reusable = True
            return frame.writes.output
    if frame.writes is not None:
        frame.writes.enter_again()
    body = node.body
    if isinstance(body, Sequence):
        return await call_pipeline(frame, node, body, input)

    context, output = Context(frame, node), None
    if not body.pure:
        await _begin_effect(frame, node, body)
    try:
        output = await body.execute(context, input)
    except LcdataError:
        if not context.sent:
            frame.record.write = None
        raise
    finally:
        if frame.record.write is not None or frame.writes is not None:
            _record_writes(context, frame, step, input, output)
    if context.text_mask is not None and (held := context.text_mask.rest()):
        run.emit("chunk", frame, kind="text", data=held)
    if node.secret_outputs or frame.taps:
        _after_output(frame, node, output)
    return output


async def call_pipeline(frame: Frame, node: Node, body: Sequence, input: dict[str, Any]) -> Any:
    try:
        output = await sequence(frame, body, {"input": input})
    finally:
        if frame.writes is not None and node.idempotent:
            frame.forget_writes()
        elif frame.writes is not None:
            frame.writes.node, frame.writes.input = node.name, input
    if frame.writes is not None:
        frame.writes.completed, frame.writes.output = True, output
    return output


async def _begin_effect(frame: Frame, node: Node, body: NodeType) -> None:
    run = frame.run
    if run.hold is not None:
        await run.hold.wait()
    if node.effect == "write":
        if run.before_write is not None:
            await run.before_write()
        frame.record.write = None if body.marks_writes else "begun"


def _record_writes(context: Context, frame: Frame, step: Call, input: dict[str, Any], output: Any) -> None:
    """Record how an attempt at the node ended. `output` is None if it did not complete."""
    node, record = context.node, frame.record
    if node.idempotent or (record.write is None and not (frame.writes and frame.writes.parts)):
        frame.forget_writes()
        return
    frame.writes = writes = frame.writes or Writes(frame.path)
    writes.node, writes.input, writes.resumable = node.name, input, False
    if output is not None:
        writes.reuse(output)
        record.write = record.write and "finished"
    elif record.write is not None:
        assert isinstance(node.body, NodeType)
        limits = node.limits if context.sent else combine(step.limits, node.limits)
        writes.in_doubt = True
        writes.may_repeat = bool(limits and limits.retry_count) and (
            node.body.resends_on_retry or not context.sent
        )


def _after_output(frame: Frame, node: Node, output: dict[str, Any]) -> None:
    frame.run.hide(output, node.secret_outputs)
    # The last sentence need not wait for whatever steps follow this one in a nested pipeline.
    for tap in frame.taps:
        if tap.live.pieces:
            tap.live.end()
