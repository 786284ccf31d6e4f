"""A run's progress on a terminal: a line for each ended step, and under those the steps that are running.

Between frames the cursor rests at the top of the running steps. Whatever else writes to the terminal, such as
a model's download, then overwrites only those and keeps its own lines, and no frame has to count them.
"""

import os
from collections.abc import AsyncIterable
from contextlib import suppress
from itertools import islice
from textwrap import wrap

import trio
from msgspec import Struct
from rich.cells import cell_len, chop_cells, set_cell_size

from lcdata.audio.pcm import seconds_of
from lcdata.cli import output
from lcdata.engine import Event
from lcdata.errors import EventsLostError

_FRAME_SECONDS = 0.08
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_TEXT_LINES = 6
_TEXT_TAIL_CHARS = 4000
_DIM, _RED, _GREEN, _YELLOW, _CYAN = 2, 31, 32, 33, 36
_END_MARKS = {"step_completed": ("✓", _GREEN), "step_failed": ("✗", _RED), "step_cancelled": ("-", _YELLOW)}
_ERASE_BELOW = "\r\x1b[J"


class _Step(Struct):
    title: str
    started: float
    state: str = ""
    text: str = ""
    speech_seconds: float = 0


class ProgressDisplay:
    """Turns a run's events into terminal frames. It does no I/O and reads no clock."""

    def __init__(self, colour: bool) -> None:
        self._colour = colour
        self._running: dict[str, _Step] = {}
        self._ended: list[tuple[str, int, str, str]] = []  # not drawn yet: mark, colour, title, detail

    def handle(self, event: Event, now: float) -> None:
        path = event.path or ""
        if event.event == "step_started":
            named = event.node not in (None, path)
            self._running[path] = _Step(f"{path} ({event.node})" if named else path, now)
        elif (step := self._running.get(path)) is None:
            return
        elif event.event in _END_MARKS:
            del self._running[path]
            # The passes of a map or a loop can be thousands, and their parent's line counts them.
            if "[" not in path or event.error:
                detail = f"{_duration(event.duration_ms or 0)}  {step.state}  {event.error or step.text}"
                self._ended.append((*_END_MARKS[event.event], step.title, detail))
        elif event.event == "map_progress":
            step.state = f"{event.completed}/{event.total}"
        elif event.event == "loop_iteration":
            step.state = f"pass {event.iteration}"
        elif event.event == "retry":
            step.state = f"attempt {event.attempt}, after: {event.error}"
        elif event.event == "thought":
            self._ended.append(("·", _CYAN, event.kind or "", event.text or ""))
        elif event.kind == "audio" and event.sample_rate:
            step.speech_seconds += seconds_of(len(event.pcm), event.sample_rate)
            step.state = f"{step.speech_seconds:.1f}s of speech"
        elif event.event == "chunk":
            piece = event.data if isinstance(event.data, str) else output.json_text(event.data)
            step.text = (step.text + piece + "\n" * (event.kind in ("line", "row")))[-_TEXT_TAIL_CHARS:]

    def frame(self, now: float, width: int, height: int, *, last: bool = False) -> str:
        """Return the text that redraws the display. The `last` frame leaves out the running steps."""
        width = max(width - 1, 10)  # some terminals wrap as soon as the last column is filled
        ended = "".join(f"{self._line(*line, width)}\n" for line in self._ended)
        self._ended.clear()
        space = 0 if last else max(height - 2, 1)
        spinner = _SPINNER[int(now / _FRAME_SECONDS) % len(_SPINNER)]
        shown = list(islice(self._running.values(), space))
        text_lines = min(_TEXT_LINES, (space - len(shown)) // max(sum(bool(step.text) for step in shown), 1))
        live = []
        for step in shown:
            live.append(
                self._line(spinner, _CYAN, step.title, f"{now - step.started:.1f}s  {step.state}", width)
            )
            if step.text and text_lines:
                live += [f"  {row}" for row in _last_rows(step.text, width - 2, text_lines)]
        back = f"\x1b[{len(live) - 1}A" if len(live) > 1 else ""
        return _ERASE_BELOW + ended + "\n".join(live) + back + "\r"

    def _line(self, mark: str, colour: int, title: str, detail: str, width: int) -> str:
        title = _fit(output.one_line(title), width - 2)
        space = width - 4 - cell_len(title)
        detail = f"  {self._colorize(_DIM, _fit(output.one_line(detail), space))}" if space > 1 else ""
        return f"{self._colorize(colour, mark)} {title}{detail}"

    def _colorize(self, code: int, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self._colour else text


async def show_progress(events: AsyncIterable[Event]) -> None:
    display, ended = ProgressDisplay(colour=not os.environ.get("NO_COLOR")), trio.Event()

    async def read() -> None:
        with suppress(EventsLostError):  # the run matters more than its display
            async for event in events:
                display.handle(event, trio.current_time())
        ended.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(read)
        last = False
        while not last:
            with trio.move_on_after(_FRAME_SECONDS):
                await ended.wait()
            last = ended.is_set()
            with suppress(OSError):  # the terminal has gone
                size = os.get_terminal_size(output.STDERR)
                frame = display.frame(trio.current_time(), size.columns or 80, size.lines or 24, last=last)
                await trio.to_thread.run_sync(output.write, output.STDERR, frame, abandon_on_cancel=True)


def _last_rows(text: str, width: int, count: int) -> list[str]:
    lines = output.escape_controls(text.replace("\r\n", "\n").rstrip()).split("\n")[-count:]
    # `wrap` counts characters, and some are two cells wide.
    return [row for line in lines for part in wrap(line, width) for row in chop_cells(part, width)][-count:]


def _fit(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def _duration(milliseconds: float) -> str:
    return f"{milliseconds:.0f}ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f}s"
