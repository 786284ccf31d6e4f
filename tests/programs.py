"""Real servers for tests. `.ci/programs` installs them."""

import glob
import os
import random
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

FOLDERS = [
    str(Path(__file__).parent.parent / ".programs/bin"),
    *glob.glob("/usr/lib/postgresql/*/bin"),
    "/usr/sbin",
]
_reservations = []


def program(name):
    """Its path; without it the test is skipped, which fails in CI."""
    path = shutil.which(name, path=os.pathsep.join([*FOLDERS, os.environ["PATH"]]))
    return path or pytest.skip(f"{name} is not installed; .ci/programs installs it")


def free_port():
    """A loopback port that stays free until the caller uses it, though other tests run at the same time.

    It is below the range from which the system assigns ports. This process holds the UDP port of the same
    number until it exits, which keeps other callers from choosing it.
    """
    for port in random.SystemRandom().sample(range(20_000, 32_768), 100):
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            return port
    raise OSError("no loopback port is free")


@contextmanager
def running(command, port, log, stop=subprocess.Popen.terminate, **options):
    """The process, from when it accepts connections on the loopback port until the end of the block."""
    with open(log, "ab") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    try:
        deadline = time.monotonic() + 120
        while True:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            assert process.poll() is None and time.monotonic() < deadline, Path(log).read_text()[-3000:]
            time.sleep(0.02)
        yield process
    finally:
        stop(process)
        try:
            process.wait(30)
        finally:
            process.kill()
