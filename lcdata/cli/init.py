"""`lcdata init`. Files are only ever created, or in the case of .gitignore added to."""

import os
import shlex
from pathlib import Path
from typing import Any

from lcdata.catalog import NODE_NAME
from lcdata.cli import output
from lcdata.cli.options import HERE, ProjectFolder
from lcdata.config.settings import load_settings
from lcdata.errors import ConflictError, InputError, LcdataError, did_you_mean
from lcdata.packages.starters import starter_folder
from lcdata.runtime import NODE_TYPES

_QUESTION = Path("examples", "question.wav")


def init(name: str | None = None, type: str | None = None, /, *, project: ProjectFolder = HERE) -> None:
    """Start a project with the starter nodes, or add one node to a project. Nothing is overwritten.

    Parameters
    ----------
    name
        The name of a new node.
    type
        Its type, such as llm, transform or pipeline.
    """
    wanted = None if name is None else _new_nodes(name, type)
    try:
        project.mkdir(parents=True, exist_ok=True)
        nodes = Path(load_settings(project).nodes_path)
        lines = _start_project(project, nodes) if wanted is None else _add_nodes(project, nodes, wanted)
    except OSError as error:
        raise LcdataError(f"cannot create {error.filename or project}: {error.strerror}") from None
    output.result(*lines)


def _start_project(project: Path, nodes: Path) -> list[str]:
    starter = starter_folder()
    folders = [folder for folder in sorted((starter / "nodes").iterdir()) if _is_node(folder)]
    # A node that is there is the user's own, and gets no files of ours.
    new = [folder for folder in folders if not os.path.lexists(nodes / folder.name)]
    for folder in new:
        for file in filter(Path.is_file, folder.rglob("*")):
            _create(nodes / folder.name / file.relative_to(folder), file.read_bytes())
    lines = [f"Created {len(new)} of the {len(folders)} starter nodes in {nodes}; the others were there"]
    if len(new) == len(folders):
        lines = [f"Created {len(new)} starter nodes in {nodes}"]
    if not os.path.lexists(question := project / _QUESTION):
        _create(question, (starter / _QUESTION).read_bytes())
        lines.append(f"Created {question}")
    lines += _ignore(project, nodes)
    command = _run_command(project, "voice_assistant", {"audio_url": str(question)})
    return [
        *lines,
        "",
        "Try this; the first run downloads the models:",
        f"  {command} --save-audio answer.wav",
    ]


def _is_node(folder: Path) -> bool:
    return (folder / f"{folder.name}.json").is_file()


def _ignore(project: Path, nodes: Path) -> list[str]:
    file = project / ".gitignore"
    present = file.read_text(errors="replace") if file.exists() else ""
    known = {line.strip().removeprefix("/") for line in present.splitlines()}
    credentials = Path(os.path.relpath(nodes / "env.json", project))
    patterns = ["lcdata.db*", ".lcdata/", *([] if credentials.parts[0] == ".." else [credentials.as_posix()])]
    if not (missing := [pattern for pattern in patterns if pattern not in known]):
        return []
    with file.open("a") as appended:
        appended.write("\n" * (present[-1:] not in ("", "\n")) + "".join(f"{line}\n" for line in missing))
    return [f"Added {', '.join(missing)} to {file}"]


def _new_nodes(name: str, kind: str | None) -> dict[str, dict[str, Any]]:
    """The files to write, by node name, with the one that was asked for first."""
    kinds = sorted([*NODE_TYPES, "pipeline"])
    if not NODE_NAME.fullmatch(name) or name.startswith("__") or name == "env.json":
        raise InputError(f'"{name:.100}" cannot be a node\'s name; use letters, digits, "_", "-" and "."')
    if kind is None:
        raise InputError(
            f"give the node's type too, one of: {', '.join(kinds)}. "
            f"For a project in a new folder, run: lcdata init -C {name}"
        )
    if kind not in kinds:
        raise InputError(f'unknown node type "{kind:.100}"{did_you_mean(kind, kinds)}')
    if kind != "pipeline":
        return {name: {"name": name, "type": kind, "description": "", **NODE_TYPES[kind].example}}
    # A pipeline is only valid with a node to call, and the project may have none.
    callee = f"{name[:90]}_greet"
    pipeline = {
        "name": name,
        "type": kind,
        "description": "",
        "steps": [{"id": "greet", "node": callee, "input": {"name": "{{.input.name}}"}}],
        "input": {"name": {"type": "string", "required": True}},
        "output": {"greeting": "{{.greet.result}}"},
    }
    return {name: pipeline, **_new_nodes(callee, "transform")}


def _add_nodes(project: Path, nodes: Path, wanted: dict[str, dict[str, Any]]) -> list[str]:
    files = {name: nodes / name / f"{name}.json" for name in wanted}
    for file in files.values():
        if os.path.lexists(file):
            raise ConflictError(f"{file} exists; choose another name, or delete it first")
    for name, file in files.items():
        _create(file, f"{output.json_text(wanted[name], indent=2)}\n".encode())
    name, node = next(iter(wanted.items()))
    fields = node.get("input", {}).items()
    needed = {key: key.upper() for key, field in fields if isinstance(field, dict) and field.get("required")}
    return [
        *(f"Created {file}" for file in files.values()),
        "",
        "Try:",
        f"  {_run_command(project, name, needed)}",
    ]


def _create(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("xb") as created:
        created.write(content)


def _run_command(project: Path, name: str, inputs: dict[str, str]) -> str:
    words = ["lcdata", *([] if project == HERE else ["-C", str(project)]), "run", name]
    return shlex.join(words + [word for key, value in inputs.items() for word in ("-i", f"{key}={value}")])
