import json

import pytest

from lcdata._core.masking import Mask
from lcdata.catalog.describe import detail, summary
from tests.projects import call, load, pipeline


def config_of(root, extra):
    catalog = load(root, {"node": {"type": "work", "x-config": extra}}).catalog
    return detail(catalog, "node", Mask(["known-s3cret"]))["config"]["x-config"]


def test_a_pipeline_s_outputs_are_inferred(tmp_path):
    fields = {
        "n": {"type": "int", "required": True, "default": 2},
        "text": {"type": "string", "required": True},
    }
    node = pipeline(call("a", "echo"), input=fields, output={"said": "{{.a.result}}"})
    described = summary(load(tmp_path, {"p": node}).catalog, "p")
    assert described["input"]["n"] == {
        "type": "int",
        "required": False,
        "default": 2,
        "enum": None,
        "description": "",
    }
    assert described["input_schema"]["required"] == ["text"]
    assert described["output_schema"]["properties"] == {"said": {"type": "string"}}


@pytest.mark.parametrize(
    "written",
    [
        {"connection": "postgres://me:s3cret@db/app"},
        {"connection": "me:s3cret@tcp(db)/app"},
        {"connection": "me:my s3cret@tcp(db)/app"},
        {"connection": "host=db password='my s3cret' user=me"},
        {"url": "https://example.com/?q={{.input.q}}&api_key=s3cret"},
        {"headers": {"Authorization": "Bearer s3cret", "X-Api-Key": "s3cret{{.input.n}}"}},
        {"headers": {"Authorization": '{{default "s3cret" .input.token}}'}},
        {"env": {"ANYTHING": "s3cret"}},
        {"args": ["-H", "Authorization: Bearer s3cret", "--url=https://me:s3cret@example.com"]},
        {"args": ["--password", "s3cret"]},
        {"body": '{"password": "s3cret"}'},
        {"note": "the known-s3cret", "client_secret": "s3cret"},
    ],
)
def test_literal_secrets_are_hidden(tmp_path, written):
    shown = config_of(tmp_path, written)
    assert shown.keys() == written.keys()
    assert "s3cret" not in json.dumps(shown)


def test_what_is_no_secret_is_kept(tmp_path):
    written = {
        "headers": {"Authorization": "Bearer {{.input.token}}", "Accept": "text/html"},
        "env": {"NAME": "{{.input.name}}"},
        "url": "https://example.com:8080/a?token={{.input.token}}&q=1",
        "max_tokens": 5,
        "prompt": "Note: write to ada@example.com",
    }
    assert config_of(tmp_path, written) == written


def test_secret_fields_show_no_value_in_any_caller(tmp_path):
    fields = {
        "pin": {"secret": True, "default": "s3cret-a", "enum": ["s3cret-a", "s3cret-b"]},
        "token": "string",
        "db": {"default": "mysql://me:s3cret-c@db"},
    }
    nodes = {
        "inner": {"type": "work", "input": fields},
        "outer": pipeline(call("a", "inner", {"pin": "s3cret-b"})),
    }
    catalog = load(tmp_path, nodes).catalog
    described = [summary(catalog, "inner"), *(detail(catalog, name, Mask()) for name in nodes)]
    assert "s3cret" not in json.dumps(described)
    assert described[1]["config"]["input"]["token"] == "string"
    assert [field.get("secret") for field in described[0]["input"].values()] == [True, None, None]


def test_shared_pipelines_do_not_expand_without_bound(tmp_path):
    nodes = {f"p{n}": pipeline(call("a", f"p{n + 1}"), call("b", f"p{n + 1}")) for n in range(30)}
    catalog = load(tmp_path, nodes | {"p30": {"type": "work"}}).catalog
    steps = detail(catalog, "p0", Mask())["steps"]
    assert steps[0]["steps"][0]["node"] == "p2"
    assert steps[1]["cut"] == "size"
