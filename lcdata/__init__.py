"""A declarative engine for LLM and voice pipelines. These names are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING

from lcdata.errors import LcdataError

if TYPE_CHECKING:
    from lcdata import plugin
    from lcdata.api import Project, Run, open
    from lcdata.engine import Event, Record

__version__ = "0.1.0"
__all__ = ["Event", "LcdataError", "Project", "Record", "Run", "open", "plugin"]


def __getattr__(name: str) -> object:
    # Loaded on use, so that a command such as `lcdata version` does not pay for the engine.
    if name == "plugin":
        return import_module("lcdata.plugin")
    if name in __all__:
        return getattr(import_module("lcdata.api"), name)
    raise AttributeError(f"module 'lcdata' has no attribute '{name}'")
