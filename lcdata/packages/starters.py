"""The nodes that ship with lcdata."""

from pathlib import Path

# The built-in registry, and the builder's templates.
STARTER_AGENTS = ("research_assistant", "careful_writer", "support_desk")


def starter_folder() -> Path:
    """It holds `nodes` and `examples`. A wheel has it inside the package, an editable install beside it."""
    package = Path(__file__).parent.parent
    return package / "starter" if (package / "starter").is_dir() else package.parent
