import pytest

from lcdata._core.faults import fault_counts
from tests import projects
from tests.runtime.plugins import WITH_PLUGINS


@pytest.fixture(autouse=True)
def plugins(monkeypatch):
    monkeypatch.setattr(projects, "TYPES", WITH_PLUGINS)


@pytest.fixture
def new_faults():
    """A function that gives the faults counted since the test began, by kind."""
    before = fault_counts()
    return lambda: {k: n - before.get(k, 0) for k, n in fault_counts().items() if n > before.get(k, 0)}
