"""list, show, graph, validate, schema and version."""

import json
from pathlib import Path

import jsonschema
import pytest

import lcdata
from tests.projects import call, pipeline

ROOT = Path(__file__).parents[2]
SAY = {"type": "transform", "description": "Says it", "template": "{{.input.text}}"}
FLOW = pipeline(
    {
        "id": "pick",
        "switch": "{{.input.kind}}",
        "cases": {'a"b': {"node": "inner"}, "default": {"node": "say"}},
    },
    {"id": "fast", "race": [call("x", "say"), call("y", "say", on_error="say")]},
    {"id": "each", "map": {"over": "{{.input.items}}", "node": "say"}},
    {
        "id": "again",
        "loop": {"max_iterations": 2, "steps": [call("self", "flow", **{"if": "{{.input.deep}}"})]},
    },
)
NODES = {"say": SAY, "inner": pipeline(call("one", "say")), "flow": FLOW}


def test_version_and_help(cli):
    assert cli("version").stdout == cli("--version").stdout == f"lcdata {lcdata.__version__}\n"
    assert "validate" in cli().stdout
    assert "--save-audio" in cli("run", "--help").stdout
    assert 'Did you mean "run"' in cli.refused("rnu")
    assert "takes a folder" in cli.refused("-C")


def test_list_has_a_line_a_node_and_names_the_broken(cli):
    assert "lcdata init" in cli("list").stderr
    cli.write({"say": SAY | {"description": "[red]Says\nit\x1b[0m"}, "bad": {}})
    done = cli("list")
    assert done.stdout == "say  transform  [red]Says it\\u001b[0m\n"
    assert "bad" in done.stderr
    listed = json.loads(cli("list", "--json").stdout)
    assert (listed["count"], listed["nodes"][0]["output"]["result"]["type"]) == (1, "string")


def test_show_has_fields_steps_and_the_file_without_secrets(cli, no_real_credentials):
    no_real_credentials.write_text('{"environments": {"default": {"openaiKey": "made-up-key"}}}')
    fields = {"tone": {"enum": ["dry"], "default": "dry"}, "token": {"default": "made-up-token"}}
    cli.write({"say": SAY, "p": pipeline(call("one", "say", {"text": "made-up-key"}), input=fields)})
    shown, document = cli("show", "p").stdout, cli("show", "p", "--json").stdout
    assert 'default "dry", one of ["dry"]' in shown and "└─ one: say (transform) - Says it" in shown
    assert json.loads(document)["config"]["steps"][0]["input"] == {"text": "***"}
    assert "made-up" not in shown + document


def test_graph_draws_every_kind_of_step(cli):
    cli.write(NODES)
    assert cli("graph", "flow").stdout.splitlines() == [
        "flow (pipeline)",
        "├─ pick: switch {{.input.kind}}",
        '│  ├─ case a"b: inner (pipeline)',
        "│  │  └─ one: say (transform)",
        "│  └─ case default: say (transform)",
        "├─ fast: race",
        "│  ├─ x: say (transform)",
        "│  └─ y: say (transform)",
        "│     └─ on_error: say (transform)",
        "├─ each: map {{.input.items}} as item, 1 at a time",
        "│  └─ each: say (transform)",
        "└─ again: loop, at most 2 times",
        "   └─ self: flow (pipeline), recursive, if {{.input.deep}}",
    ]


def test_mermaid_follows_the_flow_and_escapes_labels(cli):
    cli.write(NODES)
    lines = [line.strip() for line in cli("graph", "flow", "--format", "mermaid").stdout.splitlines()]
    assert lines[0] == "flowchart TD"
    assert {'n1 -->|"a#34;b"| n3', 'n1 -->|"default"| n5', "n3 --> n6", "n5 --> n6"} <= set(lines)
    assert sum(line.startswith("subgraph") for line in lines) == lines.count("end") == 3


def test_validate_reports_settings_credentials_and_nodes_at_once(cli, no_real_credentials):
    no_real_credentials.write_text('{"environments": {"default": {"openaiKye": "made-up-key"}}}')
    cli.write(
        {"a": {"type": "transfrom"}, "b": pipeline(call("x", "gone"))}, {"prot": 1, "nodes_path": "mine"}
    )
    (cli.root / "nodes").rename(cli.root / "mine")
    report = cli("validate", status=1).stdout
    for problem in ("lcdata.json: $.prot", "openaiKye", "\nmine/a/a.json: $.type", "$.steps[0].node"):
        assert problem in report
    assert report.endswith("\n2 nodes, 4 errors, 0 warnings\n") and "made-up" not in report


def test_validate_checks_the_chosen_environment_and_providers(cli, no_real_credentials):
    no_real_credentials.write_text('{"environments": {"prod": {"defaults": {"llm": {"provider": "locl"}}}}}')
    cli.write({"say": SAY}, {"env": "prd"})
    report = cli("validate", status=1).stdout
    assert 'did you mean "local"' in report and 'did you mean "prod"' in report


def test_validate_passes_with_warnings_but_not_with_no_nodes(cli):
    assert "no nodes" in cli("validate", status=1).stdout
    cli.write({"say": SAY | {"name": "other"}})
    assert cli("validate").stdout.endswith("1 node, 0 errors, 1 warning\n")


def test_the_schema_accepts_every_shipped_node_and_refuses_a_typo(cli):
    schema = json.loads(cli("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    files = [file for file in ROOT.glob("nodes/*/*.json") if file.stem == file.parent.name]
    assert files
    for file in files:
        validator.validate(json.loads(file.read_text()))
    with pytest.raises(jsonschema.ValidationError, match="tempalte"):
        validator.validate({"type": "transform", "tempalte": ""})
