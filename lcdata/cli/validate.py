"""`lcdata validate`"""

import os
from pathlib import Path

from lcdata._core.masking import Mask
from lcdata.cli import output
from lcdata.cli.options import HERE, ProjectFolder, project_root
from lcdata.config.credentials import load_credentials
from lcdata.config.documents import Place, read_json
from lcdata.config.settings import SETTINGS_FILE, Settings, load_settings
from lcdata.errors import ConfigError, InputError
from lcdata.providers import check_defaults
from lcdata.runtime import NODE_TYPES
from lcdata.workspace.loading import load_nodes


def validate(*, project: ProjectFolder = HERE) -> int:
    """Check the nodes, the settings and the credentials, and report every problem."""
    # Not `read_project`, which stops at the first file that it cannot use.
    root, mask = project_root(project), Mask()
    errors: list[str] = []
    settings = _settings(root, errors)
    mask.add(settings.jwt_secret)
    _check_credentials(settings, errors, mask)
    catalog = load_nodes(Path(settings.nodes_path), NODE_TYPES)
    count = len(catalog.nodes) + len(catalog.broken)
    if not count:
        errors.append(f"{settings.nodes_path}: there are no nodes; `lcdata init` makes some")
    errors += [str(problem) for problem in catalog.problems if problem.severity == "error"]
    warnings = [str(problem) for problem in catalog.problems if problem.severity == "warning"]
    totals = {"node": count, "error": len(errors), "warning": len(warnings)}
    output.result(
        *(mask.text(line).removeprefix(os.getcwd() + os.sep) for line in errors + warnings),
        ", ".join(f"{number} {noun}{'s' * (number != 1)}" for noun, number in totals.items()),
    )
    return output.FAILED if errors else 0


def _settings(root: Path, errors: list[str]) -> Settings:
    """If they are faulty, only the paths that the other checks need."""
    try:
        return load_settings(root)
    except ConfigError as error:
        errors += str(error).splitlines()
    written = read_json(root / SETTINGS_FILE, Place("")) or {}

    def path(key: str) -> str:
        given = os.environ.get(f"LCDATA_{key.upper()}") or written.get(key)
        chosen = given if isinstance(given, str) and given else getattr(Settings(), key)
        return str(root / os.path.expanduser(chosen)) if chosen else ""

    return Settings(nodes_path=path("nodes_path"), credentials_path=path("credentials_path"))


def _check_credentials(settings: Settings, errors: list[str], mask: Mask) -> None:
    try:
        credentials = load_credentials(settings.credentials_path, settings.nodes_path)
    except ConfigError as error:
        errors += str(error).splitlines()
        return
    mask.add(list(credentials.secrets()))
    for name, env in credentials.environments.items():
        try:
            check_defaults(name, env)
        except ConfigError as error:
            errors += str(error).splitlines()
    try:
        credentials.environment(settings.env)
    except InputError as error:
        errors.append(f'the setting "env": {error}')
