"""`.redstring-agent` packages, and registries of them.

Only `measuring` is for a running Trio loop. The rest blocks, and some of it runs a loop of its own.
"""
