"""The command line. A command is a function in one of these modules, and a line of `app.COMMANDS`."""

import signal
import sys
from typing import NoReturn

from lcdata._core.faults import primary_error
from lcdata.cli import output
from lcdata.errors import InputError, LcdataError, NotFoundError


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Imported here, so that Ctrl-C during the import is as quiet as at any other time.
        from lcdata.cli.app import dispatch

        status = dispatch(sys.argv[1:])
    except (LcdataError, BrokenPipeError, KeyboardInterrupt, BaseExceptionGroup) as error:
        if (reported := _report(primary_error(error))) is None:
            raise
        status = reported
    # The exit may wait for a model's thread, and a signal then should end it without a traceback.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    sys.exit(status)


def _report(error: BaseException) -> int | None:
    """Print an expected error and return its exit status. Returns None for one that needs a traceback."""
    if isinstance(error, KeyboardInterrupt):
        return output.INTERRUPTED
    if isinstance(error, BrokenPipeError):
        return output.FAILED
    if isinstance(error, LcdataError):
        output.note(f"lcdata: {error}")
        return output.USAGE if isinstance(error, InputError | NotFoundError) else output.FAILED
    return None
