import pytest

from lcdata._core.masking import Mask
from lcdata.packages.packing import collect_files
from lcdata.packages.permissions import permissions
from lcdata.runtime import NODE_TYPES
from lcdata.workspace.editing import node_file
from tests.projects import load, pipeline


def test_consent_shows_an_mcp_nodes_command_or_server():
    files = {
        "near": {"type": "mcp", "tool": "t", "command": "serve", "args": ["--all"]},
        "far": {"type": "mcp", "tool": "t", "url": "https://example.com/mcp"},
    }
    nodes = {name: {f"{name}.json": node_file(file)} for name, file in files.items()}
    assert permissions(nodes, NODE_TYPES) == [
        "call the tool t at https://example.com/mcp",
        "run the command: serve --all",
    ]


def test_consent_shows_the_folder_whose_files_a_form_sends():
    form = {"type": "http", "url": "https://a.test/", "headers": {"content-type": "multipart/form-data"}}
    for body, end in [({"f": "text"}, ""), ({"f": [{"file": "notes.txt"}]}, ", with files from ~")]:
        nodes = {"up": {"up.json": node_file(form | {"root": "~", "body": body})}}
        assert permissions(nodes, NODE_TYPES) == [f"send POST requests to a.test{end}"]


def test_python_code_needs_consent_again_once_it_changes():
    def asked(code):
        file = node_file({"type": "python", "function": "logic.py:run", "idempotent": True})
        return permissions({"tax": {"tax.json": file, "logic.py": code}}, NODE_TYPES)

    [first], [second] = asked(b"def run(input): ..."), asked(b"def run(input): return input")
    assert first.startswith("run Python code: logic.py:run of tax, with logic.py (")
    assert first != second


def test_a_document_node_needs_consent_although_it_only_reads():
    nodes = {"a": {"a.json": node_file({"type": "document"})}}
    assert permissions(nodes, NODE_TYPES) == ["read documents from any file or host"]


def test_a_plugins_python_type_is_shown_as_a_plugins():
    nodes = {"a": {"a.json": node_file({"type": "python", "template": "Hi"})}}
    [asked] = permissions(nodes, {"python": NODE_TYPES["transform"]})
    assert 'plugin type "python"' in asked


def test_triggers_need_consent_even_on_a_node_without_side_effects():
    triggers = [
        {"webhook": {"scheme": "github", "secret": "hookKey"}},
        {"schedule": "0 7 * * 1-5", "timezone": "Europe/Berlin", "input": {"name": "all"}},
    ]
    nodes = {"a": {"a.json": node_file({"type": "transform", "template": "Hi", "triggers": triggers})}}
    assert permissions(nodes, NODE_TYPES) == [
        'start a by itself, on each github webhook that is signed with your secret "hookKey"',
        'start a by itself, on the schedule "0 7 * * 1-5" (Europe/Berlin), with the input {"name":"all"}',
    ]


@pytest.mark.parametrize("handler", ["on_error", "on_cancel"])
@pytest.mark.parametrize(
    "step",
    [
        {"node": "echo"},
        {"switch": "{{.input.kind}}", "cases": {"a": {"node": "echo"}}},
        {"map": {"over": [1], "node": "echo"}},
        {"sleep": "1s"},
    ],
    ids=lambda step: next(iter(step)),
)
def test_a_handler_is_packed_and_needs_consent(tmp_path, handler, step):
    nodes = {
        "main": pipeline({"id": "a", handler: "undo"} | step),
        "undo": {"type": "command", "command": "true"},
    }
    packed, _ = collect_files(load(tmp_path, nodes).catalog, "main", NODE_TYPES, Mask())
    assert "undo" in packed
    assert permissions(packed, NODE_TYPES) == ["run the command: true"]
