"""The manual's plugin, installed the way that pip leaves a package."""

import json
import subprocess
import sys
import tomllib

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
