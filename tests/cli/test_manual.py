import os
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

from cyclopts import App

from lcdata.cli.app import COMMANDS

PAGE = (Path(__file__).parents[2] / "docs/cli.md").read_text()


def test_the_examples_print_what_the_page_shows(tmp_path):
    transcript = "".join(re.findall(r"^```console\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
    examples = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", transcript, re.MULTILINE)
    assert examples
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command, shown in examples:
        printed = subprocess.check_output(command, shell=True, cwd=tmp_path, env=env, encoding="utf-8")
        assert not shown or printed == shown, command


def test_every_command_and_option_is_in_the_manual():
    manual = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    for name, (function, _) in COMMANDS.items():
        assert f"`{name}" in PAGE
        command = resolve_name(f"lcdata.cli.{function}")
        for argument in App(default_command=command).assemble_argument_collection():
            assert not argument.name.startswith("--") or argument.name in manual, name
