"""A child process whose descendants end with it."""

import os
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

_KILL_TIMEOUT = 2.0  # a process that is stuck inside the kernel cannot be waited for


@asynccontextmanager
async def process_tree(
    command: Sequence[str], cwd: Path, env: Mapping[str, str]
) -> AsyncIterator[trio.Process]:
    """Start a process with pipes and its own session, and kill that whole session when the block ends."""
    pipe = subprocess.PIPE
    process = await trio.lowlevel.open_process(
        command, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    try:
        yield process
    finally:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        with trio.move_on_after(2 * _KILL_TIMEOUT, shield=True):
            for stream in (process.stdin, process.stdout, process.stderr):
                assert stream is not None
                await stream.aclose()
            await process.wait()
            # With a limiter of its own, so that it never queues behind other work.
            await trio.to_thread.run_sync(_end_session, process.pid, limiter=trio.CapacityLimiter(1))


def _end_session(session: int) -> None:
    """On Linux, kill the session's other process groups, such as those of `timeout` or of job control."""
    deadline = time.monotonic() + _KILL_TIMEOUT
    while time.monotonic() < deadline and os.path.isdir("/proc/self"):
        alive = False
        for name in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError):
                if os.getsid(int(name)) == session and not _is_zombie(name):
                    os.kill(int(name), signal.SIGKILL)
                    alive = True
        if not alive:
            return
        time.sleep(0.0005)


def _is_zombie(pid: str) -> bool:
    return Path("/proc", pid, "stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
