"""Loads a project's nodes folder, which a package install may be changing at that moment."""

from lcdata.catalog import load_catalog
from lcdata.workspace.journal import consistent_read

# As `load_catalog`, but it sees a change whole or not at all, and first undoes one that was cut short.
load_nodes = consistent_read(load_catalog)
