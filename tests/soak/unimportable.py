"""A plugin that raises when it is imported."""

raise RuntimeError("planted in an import")
