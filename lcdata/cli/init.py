"""`lcdata init`"""

import os
import shlex
from pathlib import Path
from typing import Any

from lcdata.cli import output
from lcdata.cli.options import CURRENT_FOLDER, ProjectFolder
from lcdata.config.settings import load_settings
from lcdata.errors import LcdataError
from lcdata.runtime import NODE_TYPES
from lcdata.workspace import scaffolding

_QUESTION = Path("examples", "question.wav")


def init(
    name: str | None = None, type: str | None = None, /, *, project: ProjectFolder = CURRENT_FOLDER
) -> None:
    """Start a project with the starter nodes, or add one node to a project. Nothing is overwritten.

    Args:
        name: The name of a new node.
        type: Its type, such as llm, transform or pipeline.
    """
    wanted = None if name is None else scaffolding.example_nodes(name, type, NODE_TYPES)
    try:
        project.mkdir(parents=True, exist_ok=True)
        nodes = Path(load_settings(project).nodes_path)
        lines = _start_project(project, nodes) if wanted is None else _add_nodes(project, nodes, wanted)
    except OSError as error:
        raise LcdataError(f"cannot create {error.filename or project}: {error.strerror}") from None
    output.result(*lines)


def _start_project(project: Path, nodes: Path) -> list[str]:
    starter = scaffolding.starter_folder()
    copied, total = scaffolding.copy_starter_nodes(starter / "nodes", nodes)
    lines = [f"Created {copied} of the {total} starter nodes in {nodes}; the others were there"]
    if copied == total:
        lines = [f"Created {copied} starter nodes in {nodes}"]
    if not os.path.lexists(question := project / _QUESTION):
        scaffolding.create_file(question, (starter / _QUESTION).read_bytes())
        lines.append(f"Created {question}")
    if patterns := scaffolding.extend_gitignore(project, nodes):
        lines.append(f"Added {', '.join(patterns)} to {project / '.gitignore'}")
    command = _run_command(project, "voice_assistant", {"audio_url": str(question)})
    lines += ["", "Try this; the first run downloads the models:"]
    return [*lines, f"  {command} --save-audio answer.wav"]


def _add_nodes(project: Path, nodes: Path, wanted: dict[str, dict[str, Any]]) -> list[str]:
    created = [f"Created {file}" for file in scaffolding.create_nodes(nodes, wanted, NODE_TYPES)]
    name, node = next(iter(wanted.items()))
    fields = node.get("input", {}).items()
    needed = {key: key.upper() for key, field in fields if isinstance(field, dict) and field.get("required")}
    return [*created, "", "Try:", f"  {_run_command(project, name, needed)}"]


def _run_command(project: Path, name: str, inputs: dict[str, str]) -> str:
    words = ["lcdata", *([] if project == CURRENT_FOLDER else ["-C", str(project)]), "run", name]
    return shlex.join(words + [word for key, value in inputs.items() for word in ("-i", f"{key}={value}")])
