"""Masking ten times the text, or ten times the secrets. The sizes take turns, and CPU time is compared."""

import hashlib
from collections.abc import Callable
from statistics import median
from time import process_time

import msgspec
from results import Options, Row, Target, WrongResult

from lcdata._core.masking import MASK, Mask, StreamMask

_LINE = "GET /posts/1234 200 from postgres\n"


def _whole_text(lines: int) -> bool:
    return Mask(["postgres"]).text(_LINE * lines).count(MASK) == lines


def _one_piece(lines: int) -> bool:
    stream = StreamMask(Mask(["postgres"]))
    return (stream.feed(_LINE * lines) + stream.rest()).count(MASK) == lines


def _many_pieces(lines: int) -> bool:
    stream = StreamMask(Mask(["postgres"]))
    pieces = [stream.feed(piece) for _ in range(lines) for piece in (_LINE[:-4], _LINE[-4:])]
    return "".join(pieces).count(MASK) == lines


def _secrets(count: int) -> bool:
    """As in a map whose items each bring a token: it is added, and then the item's events are masked."""
    mask, masked = Mask(), 0
    for index in range(count):
        mask.add(token := hashlib.sha1(str(index).encode()).hexdigest())
        events = [{"path": f"m[{index}]", "output": text} for text in ("started", f"Bearer {token}", "done")]
        for event in events:
            if mask.found_in(msgspec.json.encode(event)):
                masked += mask.clean(event)["output"] == f"Bearer {MASK}"
    return masked == count


WORKS: dict[str, tuple[Callable[[int], bool], int]] = {
    "lines in one text": (_whole_text, 6000),
    "lines in one chunk": (_one_piece, 6000),
    "lines in many chunks": (_many_pieces, 1000),
    "secrets": (_secrets, 90),
}


def _seconds(work: Callable[[int], bool], size: int) -> float:
    start = process_time()
    if not work(size):
        raise WrongResult("a secret was not masked")
    return process_time() - start


def measure(options: Options) -> Row:
    row = Row("Masking ten times as much")
    for things, (work, size) in WORKS.items():
        sizes = (20, 200) if options.quick else (size, 10 * size)
        rounds = [[_seconds(work, size) for size in sizes] for _ in range(1 if options.quick else 11)]
        for size, seconds in zip(sizes, zip(*rounds, strict=True), strict=True):
            row.add("lcdata", f"{size:,} {things}", "ms", seconds, sum(seconds))
        ratio = median(many / few for few, many in rounds)
        row.targets.append(Target(f"Masking ten times the {things}: CPU time", ratio, 12))
    return row
