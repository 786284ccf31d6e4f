"""Supplies `.run`, `.step`, `.conversation` and `secret`, only around the templates that use them."""

import hashlib
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

from lcdata._core.offload import compute
from lcdata.catalog import Value
from lcdata.config.credentials import Environment
from lcdata.config.documents import encode_json
from lcdata.engine.encoding import encode
from lcdata.engine.run import Frame
from lcdata.engine.spec import Conversation
from lcdata.engine.writes import Scope
from lcdata.templates import GLOBALS, Globals

T = TypeVar("T")

_KEY_NAMESPACE = uuid.UUID("6c0f5a0e-3b7d-4c52-9a41-d2e87b19f6a3")
_REPEAT_MARK = re.compile(r"#\d+")  # what `Run.start_step` adds to a path that has run before


class StepGlobals(Struct, frozen=True):
    """The globals of the step at `path`: the step of `frame`, or one under it that has not started."""

    frame: Frame
    path: str

    def value(self, name: str) -> dict[str, Any]:
        run = self.frame.run
        if name == "run":
            return {"id": run.id, "node": run.spec.node, "env": run.spec.env}
        if name == "step":
            return {"path": self.path, "key": _step_key(self.frame, self.path)}
        return _conversation_fields(run.services.conversation)

    def secret(self, name: str) -> str:
        run = self.frame.run
        run.journal_secret(value := run.env.secret(name))
        return value


class _CallGlobals(Struct):
    """The globals of a call that the node type of `caller` is preparing."""

    caller: StepGlobals
    id: str
    subject: Any
    key: str = ""

    def value(self, name: str) -> dict[str, Any]:
        if name != "step":
            return self.caller.value(name)
        self.key = self.key or call_key(self.caller.frame, self.id, self.subject)
        return {"path": self.caller.frame.below(self.id), "key": self.key}

    def secret(self, name: str) -> str:
        return self.caller.secret(name)


class _ConversationGlobals(Struct, frozen=True):
    conversation: Conversation | None
    env: Environment

    def value(self, name: str) -> dict[str, Any]:
        return _conversation_fields(self.conversation) if name == "conversation" else {}

    def secret(self, name: str) -> str:
        return self.env.secret(name)


@contextmanager
def providing(globals: Globals) -> Iterator[None]:
    token = GLOBALS.set(globals)
    try:
        yield
    finally:
        GLOBALS.reset(token)


def evaluate(value: Value, scope: Scope, frame: Frame, path: str) -> Any:
    """Return a pipeline's value for the step at `path`, at or under `frame`. Use it with `compute`."""
    with providing(StepGlobals(frame, path)):
        return value.get(scope)


def getter(value: Value, frame: Frame) -> Callable[[Scope], Any]:
    """Return the `get` of a value that belongs to the step of `frame`, with its globals if it uses any."""
    return partial(evaluate, value, frame=frame, path=frame.path) if value.globals else value.get


@contextmanager
def preparing_call(id: str, subject: Any) -> Iterator[None]:
    """Inside a node type's `execute`, make `.step` stand for its call `id`, such as an agent's member.

    `subject` is a JSON value that tells this call from others with the same id.
    """
    caller = GLOBALS.get()
    if isinstance(caller, StepGlobals):
        with providing(_CallGlobals(caller, id, subject)):
            yield
    else:
        yield


async def render_outside_run(
    render: Callable[[Mapping[str, Any]], T], conversation: Conversation | None, env: Environment
) -> T:
    """Call a template's `render` or a value's `get` with `.conversation`, as for a greeting.

    It has no other data, and the fields of `.run` and `.step` are null. Raises `LcdataError`.
    """
    with providing(_ConversationGlobals(conversation, env)):
        return await compute(render, {})


def _conversation_fields(conversation: Conversation | None) -> dict[str, Any]:
    if conversation is None:
        return dict.fromkeys(("id", "input", "state", "transcript", "end_reason"))
    # These are copies, because a record may keep them while the conversation goes on.
    return {
        "id": conversation.id,
        "input": dict(conversation.input),
        "state": dict(conversation.state),
        "transcript": list(conversation.transcript),
        "end_reason": conversation.end_reason,
    }


def _step_key(frame: Frame, path: str) -> str:
    """Return the idempotency key of the step at `path`, which is at or under `frame`.

    Within pipelines, a path repeats only in another attempt at the same step. A node type, however, may call
    one node many times. So a path counts from the nearest such call, which has a key of its own.
    """
    start = frame.run.spec.first_id or frame.run.id
    for outer in frame.lineage():
        if (caller := _calling_step(outer)) is not None:
            assert outer.parent is not None
            outer.call_key = outer.call_key or outer.parent.call_key
            outer.call_key = outer.call_key or call_key(caller, outer.record.id, outer.record.input)
            start, path = outer.call_key, path[len(outer.path) :]
            break
    return _uuid(start, without_repeats(path))


def without_repeats(path: str) -> str:
    return _REPEAT_MARK.sub("", path)


def _calling_step(frame: Frame) -> Frame | None:
    """Return the step whose node type started this one through `Context.call`, if one did."""
    between = frame.parent
    if between is None or between.parent is None or between.record is not None:
        return None
    # The only other frame without a record is that of an early start, which awaits a text of its own.
    return between.parent if between.awaited is between.parent.awaited else None


def call_key(caller: Frame, id: str, input: Any) -> str:
    """Return a key that the caller's next attempt gets again for the same call, in any order."""
    call = f"{id} {hashlib.sha256(encode_json(input, encode)).hexdigest()}"
    start = _step_key(caller, caller.path)
    counts = caller.call_counts = caller.call_counts or {}
    counts[call] = count = counts.get(call, 0) + 1
    return _uuid(start, f"{call} {count}")


def _uuid(start: str, rest: str) -> str:
    return str(uuid.uuid5(_KEY_NAMESPACE, f"{start}\n{rest}"))
