from lcdata.packages.permissions import permissions
from lcdata.runtime import NODE_TYPES
from lcdata.workspace.editing import node_file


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
