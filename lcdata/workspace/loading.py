"""Loads a project's nodes folder, which a package install may be changing at that moment."""

from lcdata.catalog import load_catalog
from lcdata.workspace.journal import consistent_read

# Like `load_catalog`, but it never sees part of a change, and first rolls back an interrupted one.
load_nodes = consistent_read(load_catalog)
