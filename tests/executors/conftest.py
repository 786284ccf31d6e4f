import pytest

from tests.models import small_models  # noqa: F401
from tests.projects import finish, load, opened


@pytest.fixture
def run_node(tmp_path):
    """Runs one node, with `files` in its folder, as a trusted run. Gives the record and the events."""

    async def run(node, input, files=None, settings=None):
        nodes = {"it": node} | {f"it/{name}": text for name, text in (files or {}).items()}
        async with opened(tmp_path, nodes, settings) as project:
            return await finish(project.start("it", input))

    return run


@pytest.fixture
def problems(tmp_path):
    """What the checks at load say about one node, as text."""
    return lambda node: "\n".join(map(str, load(tmp_path, {"it": node}).catalog.problems))
