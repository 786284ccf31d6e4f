"""Runs an lcdata command once for each point at which it changes the disk, and signals it at that point.

    python interrupted.py SIGNAL PROJECT COPIES COMMAND...

Run N works on the copy COPIES/N of the project, and gets the signal just before its Nth rename or deletion
there. The last run gets none, since it has fewer. Each run's exit status is printed. The runs are forks of
this process, which saves their imports.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import lcdata.cli
import lcdata.cli.app
import lcdata.cli.registry


def run(root, point, number, command):
    count = itertools.count(1)

    def hook(event, arguments):
        changes = event in ("os.rename", "os.remove", "os.rmdir") and str(arguments[0]).startswith(str(root))
        if changes and next(count) == point:
            (root / "signalled").touch()
            os.kill(os.getpid(), number)

    for usual in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(usual, signal.SIG_DFL)
    os.dup2(os.open(root / "output", os.O_WRONLY | os.O_CREAT), 1)
    sys.addaudithook(hook)
    sys.argv = ["lcdata", *command, "-C", str(root)]
    lcdata.cli.main()


if __name__ == "__main__":
    name, project, copies, *command = sys.argv[1:]
    for point in itertools.count(1):
        root = Path(shutil.copytree(project, Path(copies, str(point))))
        if not (child := os.fork()):
            run(root, point, signal.Signals[name], command)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        if not (root / "signalled").exists():
            break
