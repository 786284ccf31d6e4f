"""`.redstring-agent` packages, and registries of them.

Only `measuring` is async. The other modules block, and some start a Trio loop of their own.
"""
