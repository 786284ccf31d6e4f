"""Reads the project that a command was pointed at."""

from pathlib import Path

from lcdata.cli.options import project_root
from lcdata.masking import Mask
from lcdata.runtime import ProjectFiles, read_project


def load(project: Path) -> ProjectFiles:
    return read_project(project_root(project))


def mask_of(files: ProjectFiles) -> Mask:
    return Mask([*files.credentials.secrets(), files.settings.jwt_secret])
