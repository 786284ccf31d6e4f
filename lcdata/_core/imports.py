"""Slow imports are made in worker threads, one at a time.

Two threads that enter one package at different modules wait for each other. Python ends that by giving one of
them a half-made module, and a native one, such as numpy's, then stays broken. So a worker thread imports
`with importing(name)`. The loop never does, since its turn may be seconds away.
"""

import sys
import threading
from contextlib import AbstractContextManager, nullcontext

_TURN = threading.RLock()


def importing(module: str) -> AbstractContextManager[object]:
    """Only a first import takes a turn. A later one at most waits for that module, and holds nothing."""
    return nullcontext() if module in sys.modules else _TURN
