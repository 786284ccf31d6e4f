"""The nodes that ship with lcdata."""

from pathlib import Path

# The built-in registry, and the builder's templates.
STARTER_AGENTS = ("research_assistant", "careful_writer", "support_desk")


def starter_folder() -> Path:
    """Return the folder of `nodes` and `examples`: in the package for a wheel, else beside the package."""
    package = Path(__file__).parent.parent
    return package / "starter" if (package / "starter").is_dir() else package.parent
