"""A step that calls a node, and what it adds to the run's record of writes."""

from typing import Any

from lcdata.catalog import Call, Node, NodeType, Sequence, combine
from lcdata.config.documents import is_large
from lcdata.engine.context import Context
from lcdata.engine.durable_steps import before_node
from lcdata.engine.encoding import DEEPEST, check_nesting, encode
from lcdata.engine.globals import StepGlobals, evaluate, providing
from lcdata.engine.reuse import EarlierResults
from lcdata.engine.run import Frame
from lcdata.engine.sequences import sequence
from lcdata.engine.writes import Scope, Writes
from lcdata.errors import LcdataError, StepError


async def call(frame: Frame, step: Call, scope: Scope, earlier: EarlierResults | None = None) -> Any:
    run = frame.run
    node = step.inline or frame.catalog.nodes[step.node]
    if step.input.renders or is_large(input := step.input.get(scope)):
        input, size, fault = await frame.compute(_render_input, frame, node, step, scope)
    else:  # the usual step is spared the cost of counting its work
        input, size, fault = _check_input(node, input, encode(input))
    run.record_input(frame, input, size, node.secret_inputs)
    if fault is not None:
        raise fault
    assert frame.parent is not None
    frame.depth = frame.parent.depth + 1
    if frame.depth > (limit := run.services.settings.max_depth):
        raise StepError(f"nodes call each other more than {limit} deep (max_depth)", "limit")
    if run.mock is not None and (mocked := run.mock(frame.path)) is not None:
        return mocked
    if frame.recovery is not None and frame.writes is None:
        is_handler = frame.recovery.handler is frame and "error" not in node.inputs
        frame.writes = frame.recovery.claim(node.name, input, is_handler)
        if frame.writes is not None and frame.writes.completed:
            frame.writes.reusable = True
            return frame.writes.output
    if earlier is not None and (reused := await earlier.output_of(frame, node, input)) is not None:
        return reused
    if frame.writes is not None:
        frame.writes.enter_again()
    body = node.body
    if not isinstance(body, NodeType):
        return await call_pipeline(frame, node, body, input)

    context, output = Context(frame, node), None
    if node.secret_outputs:
        frame.concealed = True
    if run.journal is not None:
        await before_node(run.journal, frame, node, body)
    if not body.pure:
        await _begin_effect(frame, node, body)
    try:
        if node.uses.globals:
            with providing(StepGlobals(frame, frame.path)):
                output = await body.execute(context, input)
        else:
            output = await body.execute(context, input)
    except LcdataError:
        if not context.sent:
            frame.record.write = None
        if context.chunks is not None:
            await context.chunks.close(completed=False)
        raise
    finally:
        if frame.record.write is not None or frame.writes is not None:
            _record_writes(context, frame, step, input, output)
    if context.chunks is not None:
        await context.chunks.close(completed=True)
    if node.secret_outputs or frame.subscriptions:
        _after_output(frame, node, output)
    return output


def _render_input(
    frame: Frame, node: Node, step: Call, scope: Scope
) -> tuple[Scope, int, LcdataError | None]:
    input = evaluate(step.input, scope, frame, frame.path) if step.input.globals else step.input.get(scope)
    return _check_input(node, input, frame.run.encode_input(input))


def _check_input(node: Node, input: Scope, encoded: bytes) -> tuple[Scope, int, LcdataError | None]:
    """Return a step's input, its size, and why the node refuses it, if it does: it is recorded even then."""
    if (size := len(encoded)) > 2 * DEEPEST:
        check_nesting(input, encoded)
    try:
        node.check_input(input, True)
    except LcdataError as fault:
        return input, size, fault
    return input, size, None


async def call_pipeline(frame: Frame, node: Node, body: Sequence, input: dict[str, Any]) -> Any:
    if node.secret_outputs:
        frame.concealed = True
    try:
        output = await sequence(frame, body, {"input": input})
        if node.secret_outputs:
            frame.run.register_secrets(output, node.secret_outputs)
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
    await run.wait_while_held()
    if run.services.conversation is not None:
        await run.wait_while_paused(frame)
        if not (body.interruptible or body.marks_writes):
            run.protect_write(frame)
    if node.effect == "write":
        await run.wait_to_write()
        frame.record.write = None if body.marks_writes else "begun"


def _record_writes(context: Context, frame: Frame, step: Call, input: dict[str, Any], output: Any) -> None:
    """Record how an attempt at the node ended. `output` is None if it did not complete."""
    node, record = context.node, frame.record
    failed_again = record.write is None and frame.writes is not None and frame.writes.in_doubt
    if failed_again:  # an earlier attempt may still have done the write
        record.write = "begun"
        if output is None:
            return
    if node.idempotent or (record.write is None and not (frame.writes and frame.writes.parts)):
        frame.forget_writes()
        return
    frame.writes = writes = frame.writes or Writes(frame.path)
    writes.node, writes.input, writes.resumable = node.name, input, False
    if output is not None:
        writes.reuse(output)
        if record.write is not None and not failed_again:
            record.write = "finished"
    elif record.write is not None:
        assert isinstance(node.body, NodeType)
        limits = node.limits if context.sent else combine(step.limits, node.limits)
        writes.in_doubt = True
        writes.may_repeat = bool(limits and limits.retry_count) and (
            node.body.resends_on_retry or not context.sent
        )


def _after_output(frame: Frame, node: Node, output: dict[str, Any]) -> None:
    frame.run.register_secrets(output, node.secret_outputs)
    # The last sentence need not wait for whatever steps follow this one in a nested pipeline.
    for subscription in frame.subscriptions:
        if subscription.live.pieces:
            subscription.live.end()
