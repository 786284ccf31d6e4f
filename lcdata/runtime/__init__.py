"""Starts, admits and records runs, and reloads nodes."""

from lcdata.runtime.node_types import NODE_TYPES
from lcdata.runtime.project import ProjectFiles, read_project
from lcdata.runtime.runtime import RunPurpose, Runtime, open_runtime
