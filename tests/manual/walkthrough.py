"""Follow a page of the manual in a folder, as its reader would.

| A fenced block | What is done with it |
|---|---|
| `console` | Each `$` command must succeed and print what is shown; `…` matches any text |
| `sh`, after "in another terminal" | It starts a server, which runs until the page ends or starts it again |
| `sh`, all of whose lines start with `sudo` | It would change the machine, so only its syntax is checked |
| Any other, after "… `path`:" | It is saved at that path |

Any other block is an error, so that a page cannot show something that is not tested.
"""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from tests.programs import free_port, running

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"(.*?)^```(\w*)\n(.*?)^```\n", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
DOWNLOAD_NOTICE = re.compile(r"^Preparing the model .*\n", re.MULTILINE)  # only while the cache is empty
END_OF_OUTPUT = "-- exit status:"


def matches(shown, printed):
    pattern = ".+".join(map(re.escape, shown.strip().split("…")))
    return re.fullmatch(pattern, printed.strip(), re.DOTALL) is not None


class Walkthrough(ExitStack):
    """A shell in `folder`. Leaving the block stops it, and any server that a page started."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.port, self.api_port = free_port(), free_port()  # in place of 8080 and 8000
        self._serving = False
        self._servers = {port: self.enter_context(ExitStack()) for port in (self.port, self.api_port)}
        self._env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "LCDATA_PORT": str(self.port),
            "no_proxy": "127.0.0.1",
        }
        self._shell = self.enter_context(
            subprocess.Popen(
                ["sh"],
                cwd=folder,
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                start_new_session=True,
            )
        )
        self.callback(self._stop_shell)

    def follow(self, page):
        text = re.sub(r"\b8080\b", str(self.port), page.read_text())
        text = re.sub(r"\b8000\b", str(self.api_port), text)
        for prose, language, block in BLOCK.findall(text):
            lead_in = " ".join(prose.strip().rpartition("\n\n")[2].split())
            if language == "console":
                assert block.startswith("$ "), block
                for command, shown in COMMAND.findall(block):
                    printed = self.run(command)
                    assert matches(shown, printed), f"$ {command}\n{printed}\nThe page shows:\n{shown}"
            elif language == "sh" and "in another terminal" in lead_in:
                self._start_server(block)
            elif language == "sh":
                assert all(line.startswith("sudo ") for line in block.splitlines()), block
                subprocess.run(["sh", "-n", "-c", block], check=True)
            else:
                named = re.search(r"`([^`]+)`:$", lead_in)
                assert named, f"the page does not say where to save this:\n{block}"
                self._save(Path(named[1]), block)

    def run(self, command):
        """Return what the command prints on stdout and stderr. It must exit with 0."""
        script = f'{{ {command}\n}} </dev/null; printf "\\n%s %s\\n" "{END_OF_OUTPUT}" $?'
        print(script, file=self._shell.stdin, flush=True)
        printed = ""
        for line in self._shell.stdout:
            if line.startswith(END_OF_OUTPUT):
                assert line.split()[-1] == "0", f"$ {command}\n{printed}{line}"
                return DOWNLOAD_NOTICE.sub("", printed)
            printed += line
        raise AssertionError(f"the shell ended at: {command}\n{printed}")

    def _save(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)
        if self._serving and path.parts[0] == "nodes":
            self._wait_for_reload(path.parts[1])

    def _wait_for_reload(self, node):
        """A reader takes longer to type the next command than the server takes to reload."""
        headers = {"Authorization": f"Bearer {self.run('lcdata generate-jwt').strip()}"}
        url, deadline = f"http://127.0.0.1:{self.port}/api/nodes/{node}", time.monotonic() + 60
        while (reply := httpx.get(url, headers=headers, trust_env=False, verify=False, timeout=60)).is_error:
            assert time.monotonic() < deadline, reply.text
            time.sleep(0.05)

    def _start_server(self, script):
        *setup, command = script.splitlines()
        is_lcdata = command.startswith("lcdata serve")
        port = self.port if is_lcdata else self.api_port
        shell = ["sh", "-ec", "\n".join([*setup, f"exec {command}"])]
        self._servers[port].close()
        self._servers[port].enter_context(
            running(shell, port, self.folder / f"{port}.log", cwd=self.folder, env=self._env)
        )
        self._serving |= is_lcdata

    def _stop_shell(self):
        with suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)
