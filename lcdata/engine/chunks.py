"""Turns what a node emits into masked `chunk` events."""

from collections import deque
from typing import Any

import msgspec

from lcdata._core.masking import MASK, LineMask, StreamMask
from lcdata._core.offload import charge, compute_in_thread
from lcdata.config.documents import is_large
from lcdata.engine.encoding import masked_value
from lcdata.engine.run import Frame, concealed

_LARGE_TEXT = 131_072


class ChunkWriter:
    """The chunks of one call of a node.

    `write` cannot wait, so a large chunk and those after it are queued until `flush` is called.
    """

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self.text_mask, self._lines = StreamMask(frame.run.mask), LineMask(frame.run.mask)
        self._flushing = False
        self.queue: deque[tuple[str, Any, dict[str, Any]]] = deque()

    def write(self, kind: str, data: Any, details: dict[str, Any]) -> None:
        if self._frame.concealed:
            details = details | {"text": MASK} if "text" in details else details
            self._emit(kind, data if kind == "audio" else concealed(data), details)
        elif self.queue or _is_large(data):
            self.queue.append((kind, data, details))
        else:
            for ready in self._ready(kind, data):
                self._emit(kind, ready, details)

    async def flush(self) -> None:
        """Send the queued chunks, unless another task is doing so."""
        if self._flushing:
            return
        self._flushing, run = True, self._frame.run
        try:
            while self.queue:
                kind, data, details = self.queue[0]
                if _is_large(data):
                    for encoded in await compute_in_thread(self._encoded, kind, data):
                        raw = msgspec.Raw(encoded)
                        run.emit("chunk", self._frame, masked=True, kind=kind, data=raw, **details)
                        await run.breathe()
                else:
                    for ready in self._ready(kind, data):
                        self._emit(kind, ready, details)
                    await run.breathe()
                self.queue.popleft()
        finally:
            self._flushing = False

    async def close(self, completed: bool) -> None:
        """Send what is left. Text that was held back leaves only if the node completed."""
        if self.queue:
            await self.flush()
        for line in self._lines.last_lines():
            self._emit("line", line, {})
        if completed and (held := self.text_mask.rest()):
            self._emit("text", held, {})

    def _ready(self, kind: str, data: Any) -> list[Any]:
        """Return what may leave now, since the rest may turn out to be a secret."""
        if kind == "text":
            return [ready] if (ready := self.text_mask.feed(data, False, charge)) else []
        return self._lines.lines(data, charge) if kind == "line" and isinstance(data, str) else [data]

    def _encoded(self, kind: str, data: Any) -> list[bytes]:
        return [masked_value(ready, self._frame.run.mask) for ready in self._ready(kind, data)]

    def _emit(self, kind: str, data: Any, details: dict[str, Any]) -> None:
        run = self._frame.run
        # Samples are never masked, so only their sentence needs to be searched for secrets.
        if (is_audio := kind == "audio") and "text" in details:
            details = details | {"text": run.mask.clean(details["text"], charge)}
        run.emit("chunk", self._frame, masked=is_audio, kind=kind, data=data, **details)


def _is_large(data: Any) -> bool:
    return len(data) > _LARGE_TEXT if type(data) is str else is_large(data)
