"""Creates a project's first files, and new nodes. Every function blocks, and none overwrites a file."""

import os
from pathlib import Path
from typing import Any

from lcdata.catalog import NODE_NAME, NodeTypes
from lcdata.errors import ConflictError, InputError, did_you_mean
from lcdata.workspace.editing import node_file

# The built-in registry, and the builder's templates.
STARTER_AGENTS = ("research_assistant", "careful_writer", "support_desk")


def starter_folder() -> Path:
    """Return the folder of `nodes` and `examples`: in the package for a wheel, else beside the package."""
    package = Path(__file__).parent.parent
    return package / "starter" if (package / "starter").is_dir() else package.parent


def copy_starter_nodes(starters: Path, nodes: Path) -> tuple[int, int]:
    """Copy each starter node that the project lacks. Returns how many were copied, and how many exist."""
    folders = [folder for folder in sorted(starters.iterdir()) if (folder / f"{folder.name}.json").is_file()]
    new = [folder for folder in folders if not os.path.lexists(nodes / folder.name)]
    for folder in new:
        for file in filter(Path.is_file, folder.rglob("*")):
            create_file(nodes / folder.name / file.relative_to(folder), file.read_bytes())
    return len(new), len(folders)


def extend_gitignore(project: Path, nodes: Path) -> list[str]:
    """Make git ignore the project's state and credentials. Returns the patterns that were added."""
    file = project / ".gitignore"
    present = file.read_text(errors="replace") if file.exists() else ""
    known = {line.strip().removeprefix("/") for line in present.splitlines()}
    credentials = Path(os.path.relpath(nodes / "env.json", project))
    patterns = ["lcdata.db*", ".lcdata/", *([] if credentials.parts[0] == ".." else [credentials.as_posix()])]
    if not (missing := [pattern for pattern in patterns if pattern not in known]):
        return []
    with file.open("a") as appended:
        appended.write("\n" * (present[-1:] not in ("", "\n")) + "".join(f"{line}\n" for line in missing))
    return missing


def example_nodes(name: str, kind: str | None, types: NodeTypes) -> dict[str, dict[str, Any]]:
    """Return an example node of this type, then any node that it calls, by name. Raises InputError."""
    kinds = sorted([*types, "pipeline"])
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
        return {name: {"name": name, "type": kind, "description": "", **types[kind].example}}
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
    return {name: pipeline, **example_nodes(callee, "transform", types)}


def create_nodes(nodes: Path, configs: dict[str, dict[str, Any]], types: NodeTypes) -> list[Path]:
    """Write the example nodes' files, and return their paths. Raises ConflictError first if one exists."""
    files = {}
    for name, config in configs.items():
        files[nodes / name / f"{name}.json"] = node_file(config)
        others = {} if config["type"] == "pipeline" else types[config["type"]].example_files
        files |= {nodes / name / path: text.encode() for path, text in others.items()}
    for file in files:
        if os.path.lexists(file):
            raise ConflictError(f"{file} exists; choose another name, or delete it first")
    for file, content in files.items():
        create_file(file, content)
    return list(files)


def create_file(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("xb") as created:
        created.write(content)
