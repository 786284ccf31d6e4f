"""What `lcdata run` says about input as people really save and type it."""

import json

import pytest

from lcdata.cli.inputs import read_input
from lcdata.errors import InputError
from tests.cli.test_serving import Served


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n  // the topic\n  "a": 1}', "line 2, column 3: JSON has no comments"),
        (b'```json\n{"a": 1}\n```', "remove the code fence"),
        (b'{"a": 1,}', "remove the trailing comma"),
        ("{“a”: 1}".encode(), "use straight double quotes"),
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b'{"a": "\xe9"}', "save it as UTF-8"),
        (b'{"a": NaN}', "not valid JSON"),
        (b'{"a": "\\udc00"}', "surrogate"),
        (b"[" * 100_000, "nested"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_json_file_that_does_not_parse_gives_the_cause(tmp_path, content, cause):
    (file := tmp_path / "in.json").write_bytes(content)
    with pytest.raises(InputError, match=f'in.json" .*{cause}'):
        read_input(f"@{file}", [], 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_as_windows_saves_them(tmp_path, encoding):
    (file := tmp_path / "in.json").write_text('{"a": "é"}', encoding)
    assert read_input(f"@{file}", [f"b=@{file}"], 1) == {"a": "é", "b": '{"a": "é"}'}


@pytest.mark.parametrize("remote", [False, True])
def test_a_misspelt_input_still_runs_with_a_warning(cli, monkeypatch, remote):
    field = {"type": "bool", "default": False}
    cli.write({"job": {"type": "transform", "template": "{{.input.dry_run}}", "input": {"dry_run": field}}})
    arguments = ["run", "job"]
    if remote:
        server = Served(cli, "-p", "0")
        monkeypatch.setenv("LCDATA_TOKEN", server.token)
        arguments += ["--server", server.url]
    done = cli(*arguments, "-i", "dry-run=true", "--json")
    record = json.loads(done.stdout)
    [warning] = record["warnings"]
    assert record["output"] == {"result": "false"} and 'did you mean "dry_run"?' in warning
    assert done.stderr == f"lcdata: warning: {warning}\n"
    assert cli(*arguments, "-i", "dry_run=true").stderr == ""
