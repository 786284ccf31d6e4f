"""Logs and counts unexpected exceptions, so that the code which caught one can go on."""

import logging
import threading
import traceback
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from lcdata.errors import LcdataError, encodable

_MAX_TRACEBACK_CHARS = 20_000

logger = logging.getLogger("lcdata")
# A fault at load is also told as the node's problem, so a command that has set up no log does not print it.
logger.getChild("load").addHandler(logging.NullHandler())

_counts: Counter[str] = Counter()
_counts_lock = threading.Lock()


class Masker(Protocol):
    def text(self, text: str, /) -> str: ...


class RunContext(NamedTuple):
    """The run that a task or thread works for."""

    run_id: str
    node: str
    mask: Masker


CURRENT_RUN: ContextVar[RunContext | None] = ContextVar("lcdata_current_run", default=None)


def report_fault(kind: str, error: BaseException, mask: Masker | None = None, **fields: Any) -> None:
    """Log `error` with its traceback, and count it in `lcdata_faults_total{kind}`.

    `kind` is a fixed word for what failed, such as "run" or "store". `fields` are added to the log line.
    Inside a run, its id and node are added too, and its mask is the default. Any thread may call this.
    """
    with _counts_lock:
        _counts[kind] += 1
    if (run := CURRENT_RUN.get()) is not None:
        mask, fields = mask or run.mask, {"run_id": run.run_id, "node": run.node} | fields

    def clean(text: str) -> str:
        text = encodable(text)
        return text if mask is None else mask.text(text)

    # Cut after masking, or the start of a secret could be left in clear.
    trace = clean("".join(traceback.format_exception(error))).rstrip()
    if len(trace) > _MAX_TRACEBACK_CHARS:
        half = _MAX_TRACEBACK_CHARS // 2
        trace = f"{trace[:half]}\n[{len(trace) - 2 * half} characters left out]\n{trace[-half:]}"
    fields = {key: clean(value) if isinstance(value, str) else value for key, value in fields.items()}
    extra = {"fields": {"fault": kind} | fields}
    logger.getChild(kind).error("unexpected fault (%s)\n%s", kind, trace, extra=extra)


def report_secondary(error: BaseException) -> None:
    """Log an expected error that came beside the one which is being raised. It is not counted."""
    run, text = CURRENT_RUN.get(), describe(error)
    fields = {} if run is None else {"run_id": run.run_id, "node": run.node}
    text = text if run is None else run.mask.text(text)
    logger.info("a second error at the same time: %.2000s", text, extra={"fields": fields})


def describe(error: BaseException) -> str:
    """Return the exception's type and message as encodable text, even if its `__str__` raises."""
    return encodable("".join(traceback.format_exception_only(error)).strip())


def fault_counts() -> dict[str, int]:
    """Return how many faults of each kind this process has reported."""
    with _counts_lock:
        return dict(_counts)


def primary_error(error: BaseException, expected: tuple[type[BaseException], ...] = ()) -> BaseException:
    """Return the one error that stands for an exception group, or `error` itself if it is no group.

    That is an interrupt, else the first `LcdataError`, else the first other error. The rest are logged, and
    counted as faults unless they are an `LcdataError` or of an `expected` type. A cancellation is no error.
    """
    if not isinstance(error, BaseExceptionGroup):
        return error
    leaves = list(_leaves(error))
    preferred = (KeyboardInterrupt, LcdataError, Exception, SystemExit, BaseException)
    chosen = next(leaf for kind in preferred for leaf in leaves if isinstance(leaf, kind))
    for leaf in leaves:
        if leaf is chosen:
            continue
        if isinstance(leaf, (LcdataError, *expected)):
            report_secondary(leaf)
        elif isinstance(leaf, Exception | SystemExit):
            report_fault("task", leaf)
    return chosen


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error
