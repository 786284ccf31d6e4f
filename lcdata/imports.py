"""Slow imports are made in worker threads, one at a time.

Two threads that enter one package at different modules wait for each other. Python ends that by giving one of
them a half-made module, and a native one, such as numpy's, then stays broken. So a first import in a worker
thread is made `with IMPORTING`. The loop never takes this lock, since it may be held for seconds.
"""

import threading

IMPORTING = threading.RLock()
