"""What the holder of a public token may send in one conversation, and how much of it."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio
from msgspec.structs import replace

from lcdata.catalog import input_checker
from lcdata.engine import Run
from lcdata.errors import BusyError, ForbiddenError, InputError, LcdataError
from lcdata.server.auth.buckets import Buckets
from lcdata.server.auth.rights import authorize
from lcdata.server.auth.tokens import PublicAccess
from lcdata.server.requests import parse_json_object
from lcdata.server.state import RequestContext
from lcdata.server.ws.public_events import PublicEvents
from lcdata.voice.protocol import Message, Start, Text, read_message

MAX_MESSAGE_CHARS = 4000
AUDIO_LEAD = 20.0  # the seconds by which a call's audio may be ahead of the clock
_RUNS_PER_TURN = 4  # a turn may need speculative runs before it, and an announcement after it


class PublicCall:
    def __init__(
        self, context: RequestContext, name: str, limits: PublicAccess, events: PublicEvents
    ) -> None:
        self._context, self._name, self._limits, self._events = context, name, limits, events
        self._opened_at = trio.current_time()
        self.deadline = self._opened_at + limits.max_duration
        self._buckets = Buckets()
        self._audio_seconds, self._bytes_per_second = 0.0, 0

    async def read(self, frame: str | bytes) -> bytes | Message:
        """Return the frame's audio or message. Raises an LcdataError if the token does not allow it."""
        with self._callers_mistakes():
            if isinstance(frame, bytes):
                seconds = self._audio_seconds + len(frame) / (self._bytes_per_second or _rate_of(Start()))
                if seconds > trio.current_time() - self._opened_at + AUDIO_LEAD:
                    raise BusyError("the audio comes faster than it can be spoken; send it in real time")
                self._audio_seconds = seconds
                return frame
            if len(frame) > MAX_MESSAGE_CHARS:
                raise InputError(f"a message may have at most {MAX_MESSAGE_CHARS} characters")
            message = read_message(await parse_json_object(frame, "the message"))
            if isinstance(message, Text) and not message.text.strip():
                raise InputError("a typed turn needs some text")
            return message

    def admit(self, start: Start) -> Start:
        """Return `start` with the token's environment. Raises an LcdataError if it sets what it may not."""
        caller = self._context.caller
        node = self._context.runtime.workspace.catalog_for(self._name).node(self._name)
        allowed = node.conversation.public_inputs if node.conversation else ()
        with self._callers_mistakes():
            if start.env:
                raise ForbiddenError('a public token cannot set "env"')
            if start.speak is not None and node.conversation is None:
                raise ForbiddenError('a public token cannot set "speak" for this agent')
            for name in start.input.keys() - allowed:
                raise ForbiddenError(f'a public token cannot set the input "{name:.100}"')
            own = {name: node.inputs[name] for name in allowed if name not in caller.pinned_input}
            input_checker("start", own)(dict(start.input), False)
        # The lowest, since the conversation may refuse this start and keep an earlier format.
        self._bytes_per_second = min(filter(None, (self._bytes_per_second, _rate_of(start))))
        wanted = start.wanted_events()
        visible = [name for name in ("audio", "sentence") if wanted is None or name in wanted]
        # `PublicEvents` filters the events one by one.
        return replace(
            start, env=caller.envs[0] if caller.envs else "", run_events=visible, batch=False, on_silence=True
        )

    def permit(self, env: str, turns: int) -> None:
        """Count turns for this call alone, so that no caller can use up another's."""
        authorize(self._context.caller, node=self._name, env=env)
        if turns:
            self._charge("turns", self._limits.turns_per_minute)

    def count_run(self, run: Run, is_on_end: bool) -> Run:
        """Limit runs too, since a sound calls a provider even if it never becomes a turn."""
        if not is_on_end:
            self._charge("runs", self._limits.turns_per_minute * _RUNS_PER_TURN)
        return run

    def _charge(self, kind: str, per_minute: int) -> None:
        with self._callers_mistakes():  # the burst has one more, for the start
            if wait := self._buckets.take(kind, per_minute / 60, per_minute + 1):
                raise BusyError("too many turns in a short time; wait a moment", wait)

    @contextmanager
    def _callers_mistakes(self) -> Iterator[None]:
        try:
            yield
        except LcdataError as error:
            self._events.show(error)
            raise


def _rate_of(start: Start) -> int:
    """Return the bytes that a second of audio takes."""
    return start.sample_rate * (2 if start.encoding == "pcm16" else 1)
