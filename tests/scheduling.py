"""A pytest plugin that decides which tests `--quick` runs, in what order, and in how many processes."""

import os

import pytest

# A test is marked `slow` if it uses one of these fixtures or has one of these in its path or name.
SLOW_FIXTURES = {"steady_voice", "small_models", "ollama", "browser", "database_server"}
SLOW_NAMES = ("providers/local/", "by_meaning", "schemathesis", "test_waves.py", "test_package_changes.py")
# Fixtures that ask for a server or a model only with some of their parameters.
SLOW_PARAMETERS = {
    "store": lambda value: value == "postgres",
    "db": lambda value: value in ("postgres", "mariadb"),
    "setup": lambda value: value == "local" or str(value).endswith(" on ollama"),
}
# A parallel run starts with these, so that it does not end with one worker still in a long file.
LONGEST_FIRST = (
    *("test_bench.py", "providers/chat/test_contract.py", "test_voice_assistant.py", "soak/", "cluster/"),
    *(
        "manual/",
        "voice/",
        "cli/test_serving.py",
        "server/console/",
        "providers/local/",
        "test_",
        "cli/",
        "providers/",
    ),
    *("executors/", "server/"),
)
MAX_WORKERS = 8  # each loads its own models


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the tests that are marked slow")


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    """No workers for one file, `-k` or `-s`. Else one more than the cores, since tests also wait."""
    files = {argument.partition("::")[0] for argument in config.args}
    one_file = len(files) == 1 and files.pop().endswith(".py")
    if one_file or config.option.keyword or config.option.capture == "no":
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores + 1, MAX_WORKERS)


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the marks
def pytest_collection_modifyitems(config, items):
    for item in filter(_is_slow, items):
        item.add_marker("slow")
    if config.option.quick:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    if hasattr(config, "workerinput"):
        items.sort(key=_rank)


def _is_slow(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return (
        any(name in _path(item).partition("[")[0] for name in SLOW_NAMES)
        or not SLOW_FIXTURES.isdisjoint(item.fixturenames)
        or any(is_slow(parameters.get(name)) for name, is_slow in SLOW_PARAMETERS.items())
    )


def _rank(item):
    path = _path(item)
    return next((n for n, start in enumerate(LONGEST_FIRST) if path.startswith(start)), len(LONGEST_FIRST))


def _path(item):
    return item.nodeid.removeprefix("tests/")
