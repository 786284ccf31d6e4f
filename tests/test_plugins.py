"""The manual's plugin, installed the way that pip leaves a package."""

import json
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

from lcdata._core.imports import importing
from lcdata._core.registry import PluginRegistry
from tests.projects import call, pipeline, write_project
from tests.test_docs import ROOT, blocks

PAGE = [ROOT / "docs/plugins.md"]


def test_a_package_adds_a_node_type_and_a_provider(tmp_path):
    groups = tomllib.loads(*blocks("toml", PAGE))["project"]["entry-points"]
    groups["lcdata.node_types"] |= {"faulty": "not_installed:Thing", "transform": "my_plugin:Repeat"}
    lines = [line for name, its in groups.items() for line in (f"[{name}]", *map(" = ".join, its.items()))]
    (info := tmp_path / "my_plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("\n".join(lines))
    (tmp_path / "my_plugin.py").write_text(*blocks("python", PAGE))
    nodes = {
        "thrice": {"type": "repeat", "times": 3},
        "bird": {"type": "llm", "provider": "parrot"},
        "own": {"type": "transform", "template": "{{.input.text}}!"},
        "main": pipeline(
            call("a", "thrice", {"text": "ha"}),
            call("b", "bird", {"message": "{{.a.result}}"}),
            call("c", "own", {"text": "{{.b.response}}"}),
        ),
        "unlucky": {"type": "faulty"},
    }
    write_project(tmp_path, nodes)

    def lcdata(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "lcdata", *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    assert json.loads(lcdata("run", "main").stdout)["c"] == {"result": "hahaha!"}
    assert 'the plugin "faulty" (not_installed:Thing) cannot be imported' in lcdata("validate").stdout


def test_two_threads_may_enter_one_package_at_different_modules(tmp_path, monkeypatch):
    """As when models warm side by side: one imports numpy, and onnxruntime imports a module inside it."""
    (package := tmp_path / "slow_package").mkdir()
    outer = "import time; base = 7; time.sleep(0.3); from slow_package.inner import value"
    (package / "__init__.py").write_text(outer)
    (package / "inner.py").write_text("from slow_package import base; value = base")
    monkeypatch.syspath_prepend(tmp_path)
    table = PluginRegistry("none", {"outer": "slow_package:value", "inner": "slow_package.inner:value"})
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(table.__getitem__, ["outer", "inner"])) == [7, 7]


def test_what_is_imported_already_does_not_wait_for_a_slow_import():
    table = PluginRegistry("none", {"ready": "json:loads"})
    with ThreadPoolExecutor() as threads, importing("slow_to_come"):
        assert threads.submit(table.__getitem__, "ready").result(timeout=60) is json.loads
