import json

from lcdata.redstring.reading import MAX_BYTES
from tests.redstring.test_files import PLAIN, pond

INNER = {"name": "inner", "type": "agent", "nodes": [{"id": "say", "description": "Say it."}]}
OUTER = {"name": "outer", "type": "agent", "nodes": [{"id": "ask", "node": "inner"}]}


def put(cli, document, name="in.redstring"):
    (cli.root / name).write_text(json.dumps(document))
    return name


def node(cli, name):
    return json.loads((cli.root / "nodes" / name / f"{name}.json").read_text())


def test_an_agent_survives_export_and_import_and_replaces_only_by_force(cli):
    cli.write({"inner": INNER, "outer": OUTER, "inner/notes.txt": "kept"})
    assert "outer, inner" in cli("export", "outer", "--output", "a.redstring").stdout
    assert "--force" in cli.refused("export", "inner", "--output", "a.redstring", status=1)
    cli.write({"inner": INNER | {"description": "edited"}})
    assert '"inner"' in cli.refused("import", "a.redstring", "--name", "copy", status=1)
    assert not (cli.root / "nodes/copy").exists()
    said = cli("import", "a.redstring", "--name", "copy", "--force").stdout
    assert "as an agent" in said and "Wrote agent copy" in said and "Replaced agent inner" in said
    assert (node(cli, "copy"), node(cli, "inner")) == (OUTER | {"name": "copy"}, INNER)
    assert (cli.root / "nodes/inner/notes.txt").read_text() == "kept"


def test_side_effects_need_consent(cli):
    cli.write({"shell": {"type": "command", "command": "true"}})
    file = put(cli, {"nodes": [{"id": "a", "node": "shell"}]}, "risky.json")
    assert "It would call: shell" in cli.refused("import", file, "--as", "agent", status=1)
    assert not (cli.root / "nodes/risky").exists()
    assert "It calls: shell" in cli("import", file, "--as", "agent", "--yes").stdout


def test_a_key_is_neither_written_nor_printed(cli):
    done = cli("import", put(cli, PLAIN, "desk.json"))
    assert "dropped apiKeyOverride" in done.stdout
    assert "sk-hidden" not in done.stdout + done.stderr + json.dumps(node(cli, "help_desk"))


def test_a_graph_is_one_revision_and_a_replaced_one_can_be_undone(cli):
    def shown(name):
        return json.loads(cli("knowledge", name, "--json").stdout)

    assert "as a graph" in cli("import", put(cli, pond()), "--name", "pond").stdout
    first = shown("pond")
    assert (first["revision"], first["total"]) == (1, 4)
    assert "pond, Frog" in cli("export", "pond", "--graph", "-o", "b.redstring").stdout
    assert '"Frog"' in cli.refused("import", "b.redstring", "--name", "other", status=1)
    assert "other" not in cli("knowledge").stdout
    cli("import", put(cli, {"nodes": [{"id": "alone"}]}), "--name", "pond", "--force")
    assert shown("pond")["total"] == 1
    cli("knowledge", "pond", "--undo")
    assert shown("pond")["nodes"] == first["nodes"]


def test_an_exported_graph_keeps_the_punctuation_of_its_name(cli):
    cli("import", put(cli, {"nodes": [{"id": "Anna"}]}), "--name", "Anna's family")
    cli("export", "Anna's family", "--graph", "-o", "b.redstring")
    cli("import", "b.redstring", "--force")
    assert [graph["name"] for graph in json.loads(cli("knowledge", "--json").stdout)] == ["Anna's family"]


def test_what_an_agent_cannot_have_is_noted(cli):
    sensor = {"nodes": [{"id": "a", "agentConfig": {"enabled": True, "type": "sensor", "prompt": "Watch."}}]}
    assert (
        'Note: in: dropped "type" of "a": "sensor" is not allowed' in cli("import", put(cli, sensor)).stdout
    )
    assert node(cli, "in")["nodes"][0]["agentConfig"] == {"enabled": True, "prompt": "Watch."}


def test_what_is_refused_writes_nothing(cli):
    assert "must end in .redstring" in cli.refused("export", "x", "--output", "x.json")
    assert "cannot read" in cli.refused("import", "absent.redstring")
    with (cli.root / "large.redstring").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    assert "larger than 50 MB" in cli.refused("import", "large.redstring")
    assert "no graph with a node" in cli.refused("import", put(cli, {"nodes": []}))
    assert {path.name for path in cli.root.iterdir()} == {"large.redstring", "in.redstring"}
