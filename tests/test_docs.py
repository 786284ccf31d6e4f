"""The manual's examples work, and its links and tables match the product."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lcdata
from lcdata.config.credentials import load_credentials
from lcdata.config.settings import Settings
from lcdata.runtime import read_project
from tests.projects import write_project

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, pages=PAGES):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in pages for block in pattern.findall(page.read_text())]


def documents():
    return [value for value in map(json.loads, blocks("json")) if isinstance(value, dict)]


@pytest.fixture
def manual(tmp_path):
    """A project with the shipped nodes and every node that the manual shows."""
    shipped = {
        str(p.relative_to(ROOT / "nodes")): p.read_text() for p in ROOT.glob("nodes/*/*") if is_text(p)
    }
    [logic] = blocks("python", [ROOT / "docs/node-types.md"])
    write_project(tmp_path, shipped | {"add_tax/logic.py": logic})
    return write_project(tmp_path, {n["name"]: n for n in documents() if {"name", "type"} <= n.keys()})


def is_text(path):
    return path.suffix in (".json", ".md", ".j2", ".sql", ".txt")


def test_every_node_in_the_manual_loads(manual):
    catalog = read_project(manual).catalog
    assert catalog.problems == []
    assert {"haiku", "greet", "repeat"} <= catalog.nodes.keys()


@pytest.mark.parametrize(
    ("node", "input", "output"),
    [
        ("welcome", {}, {"text": "Hello, Ada."}),
        ("route", {"mood": "Happy"}, {"text": "Hello, friend! Hello, left. Hello, right."}),
        (
            "repeat",
            {},
            {
                "last": "Hello, Hello, Hello, you...",
                "greetings": [{"result": "Hello, Ada."}, {"result": "Hello, Alan."}],
            },
        ),
    ],
)
async def test_the_pipelines_in_the_manual_run(manual, node, input, output):
    async with lcdata.open(manual) as project:
        assert (await project.run(node, input)).output == output


def test_the_case_in_the_manual_passes(manual):
    [cases] = [document for document in documents() if "cases" in document and document["version"] == 1]
    write_project(manual, {"help_desk/tests.json": cases})
    printed = subprocess.check_output(
        [sys.executable, "-m", "lcdata", "test", "help_desk"], cwd=manual, text=True
    )
    assert "1 of 1 passed" in printed


def test_the_refund_in_the_manual_waits_and_goes_on(manual):
    start, answer = blocks("sh", [ROOT / "docs/durable.md"])[0].splitlines()
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.run(start, shell=True, cwd=manual, env=env, capture_output=True).returncode == 3
    assert json.loads(subprocess.check_output(answer, shell=True, cwd=manual, env=env)) == {"refunded": True}


def test_the_python_example_runs(manual):
    [script] = blocks("python", [ROOT / "docs/python.md"])
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=manual, text=True)
    assert printed.endswith("4 run_completed None\n")


def test_the_credentials_in_the_manual_load(tmp_path):
    examples = [document for document in documents() if "environments" in document]
    assert examples
    for example in examples:
        (tmp_path / "env.json").write_text(json.dumps(example))
        assert (
            example["environments"].keys()
            <= load_credentials(str(tmp_path / "env.json"), "").environments.keys()
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    assert [key for key in Settings.__struct_fields__ if f"`{key}`" not in manual] == []
