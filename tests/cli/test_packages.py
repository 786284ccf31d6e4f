import codecs
import errno
import hashlib
import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

import pytest
import trio

from lcdata._core.masking import Mask
from lcdata.errors import ForbiddenError, InputError, LcdataError
from lcdata.packages import formats, packing
from lcdata.packages.permissions import permissions
from lcdata.runtime import NODE_TYPES, read_project
from lcdata.workspace.editing import earlier_versions, node_file
from lcdata.workspace.versions import Workspace
from tests.loopback import serve
from tests.projects import call, pipeline, write_project

ROOT = Path(__file__).parents[2]
FORMAT_1 = Path(__file__).with_name("format_1.redstring-agent")
FILE = "a.redstring-agent"
ECHO = {"type": "command", "command": "touch", "args": ["ran"], "pure": True}


def tree(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def changed(rehash=True, **keys):
    document = json.loads(FORMAT_1.read_text()) | keys
    if rehash:
        del document["hash"]
        canonical = json.dumps(document, sort_keys=True, separators=(",", ":"))
        document["hash"] = f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"
    return json.dumps(document).encode()


def with_file(path, node="greet"):
    own = {"greet": {"greet.json": {"text": '{"type": "transform", "template": "x"}'}}}
    return changed(nodes=own | {node: own.get(node, {}) | {path: {"text": "x"}}})


@pytest.fixture
def empty(cli):
    (cli.root / "empty").mkdir()
    return cli.root / "empty"


def test_an_exported_agent_installs_and_runs_in_an_empty_project(cli, empty):
    lookup = {"type": "database", "connection": "./shop.db", "query": "SELECT a FROM t", "read_only": True}
    agent = {"agentMeta": {"version": "2.1.0"}, "nodes": [{"id": "look", "node": "lookup", "input": {}}]}
    cli.write(
        {"clerk": agent, "lookup": lookup, "unrelated": ECHO, "clerk/env.json": {}, "clerk/.env": "A=1"}
    )
    with closing(sqlite3.connect(cli.root / "nodes/lookup/shop.db")) as db:
        db.executescript("CREATE TABLE t (a); INSERT INTO t VALUES ('teapot');")
    done = cli("export", "clerk", "-o", FILE)
    assert "clerk 2.1.0, with the nodes clerk, lookup\n  not measured" in done.stdout
    assert "clerk/env.json is left out" in done.stderr
    refused = cli("import", FILE, "-C", "empty", status=1)
    assert "read the database ./shop.db" in refused.stdout and "--yes" in refused.stderr
    assert tree(empty) == {}
    cli("import", FILE, "-C", "empty", "--yes")
    assert os.listdir(empty) == ["nodes"] and os.listdir(empty / "nodes/clerk") == ["clerk.json"]
    assert "teapot" in cli("run", "clerk", "-i", "message=hi", "-C", "empty").stdout


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_format_1_opens_with_or_without_a_byte_order_mark(mark):
    content = mark + FORMAT_1.read_bytes().replace(b"\n", b"\r\n")
    package = formats.read_package(content)
    assert formats.is_package(content) and str(package.listing) == "greet 1.0.0"
    assert package.nodes["greet"]["logo.bin"] == b"\x00\xff"
    assert packing.compile_standalone(package.nodes, NODE_TYPES).problems == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: FORMAT_1.read_bytes().replace(b"Hello", b"Hullo"), "does not match its hash"),
        (lambda: changed(False, version="9.0.0"), "does not match its hash"),
        (lambda: FORMAT_1.read_bytes() + b" " * formats.MAX_BYTES, "larger than 50 MB"),
        (lambda: with_file("../../climbed"), "no plain path"),
        (lambda: with_file("x.json", ".."), "cannot name a node"),
        (lambda: with_file("greet.json/under"), "cannot write the files"),
        (lambda: changed(format_version=2), "upgrade lcdata"),
    ],
)
def test_a_bad_package_is_refused_and_writes_nothing(cli, empty, content, cause):
    (cli.root / FILE).write_bytes(content())
    assert cause in cli.refused("import", FILE, "-C", "empty", "--yes", "--force")
    assert tree(cli.root).keys() == {FILE, "empty"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: with_file("/absolute"), "no plain path"),
        (lambda: with_file("..\\climbed"), "no plain path"),
        (lambda: with_file("env.json"), "may not hold"),
        (lambda: with_file("Greet.json"), "letter case"),
        (lambda: changed(version="../1"), "no semantic version"),
        (lambda: changed(name="other"), "lacks its own node"),
        (lambda: changed(nodes=[]), "malformed"),
        (lambda: changed(nodes={"greet": {f"f{n}": {"text": ""} for n in range(5001)}}), "5000 files"),
        (lambda: b"[" * 100_000, "not a valid JSON"),
        (lambda: b'{"a": "\xff"}', "not a valid JSON"),
    ],
)
def test_a_malformed_package_says_why(content, cause):
    with pytest.raises(InputError, match=cause):
        formats.read_package(content())


def test_versions_sort_semantically():
    ordered = ["1.0.0-2", "1.0.0-10", "1.0.0-rc", "1.0.0-rc.1", "1.0.0", "1.9.0", "1.10.0+build"]
    assert sorted(set(ordered), key=formats.version_key) == ordered


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({"a/notes.md": "one\nmy swordfish"}, "a/notes.md, line 2: one of your credentials"),
        (
            {"a": ECHO | {"input": {"pin": {"type": "string", "secret": True, "default": "hunter"}}}},
            "pin.default",
        ),
        ({"a": ECHO | {"env": {"API_KEY": "hunter"}}}, "$.env.API_KEY"),
        (
            {"a": {"type": "http", "url": "http://a.test", "headers": {"Authorization": "hunter"}}},
            "$.headers",
        ),
        ({"a": {"type": "database", "connection": "postgres://u:hunter@h/d", "query": "SELECT 1"}}, "$.conn"),
        (
            {"a": {"nodes": [{"id": "m", "agentConfig": {"prompt": "p", "apiKeyOverride": "hunter"}}]}},
            "Override",
        ),
        ({"a/run.sh": "PASSWORD=hunter22"}, "a/run.sh, line 1"),
    ],
)
def test_a_secret_stops_the_export_and_is_not_quoted(tmp_path, files, place):
    catalog = read_project(write_project(tmp_path, {"a": ECHO} | files)).catalog
    with pytest.raises(ForbiddenError, match=re.escape(place)) as caught:
        packing.collect_files(catalog, "a", NODE_TYPES, Mask(["swordfish"]))
    assert not re.search("hunter|swordfish", str(caught.value))


@pytest.mark.parametrize(
    ("secret", "is_refused"),
    [("stripeSigningKey", False), ("whsec_abcdefghijklmnop", True), ("9f3a7c1e5b2d", True)],
)
def test_a_webhook_may_name_its_secret_in_a_package_but_not_hold_it(tmp_path, secret, is_refused):
    hooked = ECHO | {"triggers": [{"webhook": {"scheme": "stripe", "secret": secret}}]}
    catalog = read_project(write_project(tmp_path, {"a": hooked})).catalog
    with pytest.raises(LcdataError, match="secret") if is_refused else nullcontext():
        assert "a" in packing.collect_files(catalog, "a", NODE_TYPES, Mask())[0]


def test_every_shipped_node_and_a_plain_variable_can_be_packaged(tmp_path):
    shipped = read_project(ROOT).catalog
    for name in shipped.nodes:
        assert name in packing.collect_files(shipped, name, NODE_TYPES, Mask())[0]
    catalog = read_project(write_project(tmp_path, {"a": ECHO | {"env": {"LANG": "C"}}})).catalog
    assert "a" in packing.collect_files(catalog, "a", NODE_TYPES, Mask())[0]


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({"type": "llm"}, []),
        (ECHO, ["run the command: touch ran"]),
        ({"type": "http", "url": "https://a.test/{{.input.x}}"}, ["send GET requests to a.test"]),
        (
            {"type": "http", "url": "https://a.test{{.input.x}}", "body": "b"},
            ["send POST requests to any host"],
        ),
        ({"type": "file", "operation": "delete", "root": "/"}, ["use files in /: delete"]),
        ({"type": "scaffold", "operation": "create"}, ["use this project's nodes: create"]),
        ({"type": "knowledge", "operation": "apply"}, ["use any graph: apply"]),
        ({"type": "vector", "operation": "get", "index": "i"}, ["use the vector index i: get"]),
        ({"type": "druid", "self_edit": True}, ["keep its mind in any graph, and rewrite its own node"]),
        (
            {"nodes": [{"id": "m", "agentConfig": {"prompt": "p", "provider": "openai"}}]},
            ["call the provider openai, with your key"],
        ),
    ],
)
def test_permissions_come_from_the_nodes(node, expected):
    assert permissions({"a": {"a.json": node_file(node)}}, NODE_TYPES) == expected


def test_a_plugin_and_a_changed_script_need_consent():
    plugin = {"a": {"a.json": node_file({"type": "odd", "template": "x"})}}
    assert 'plugin type "odd"' in permissions(plugin, {"odd": NODE_TYPES["transform"]})[0]
    one, two = (permissions({"a": {"a.json": node_file(ECHO), "x.sh": s}}, NODE_TYPES) for s in (b"1", b"2"))
    assert one != two


def test_a_package_may_not_depend_on_the_projects_nodes(cli):
    cli.write({"mine": ECHO})
    text = json.dumps(pipeline(call("c", "mine")))
    (cli.root / FILE).write_bytes(changed(nodes={"greet": {"greet.json": {"text": text}}}))
    assert 'unknown node "mine"' in cli.refused("import", FILE, "--yes")


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 1)])
def test_consent_is_asked_on_a_terminal_and_installing_runs_nothing(cli, empty, terminal, answer, status):
    cli.write({"a": ECHO})
    cli("export", "a", "-o", FILE)
    process = terminal.start("import", FILE, "-C", "empty")
    terminal.wait_for("[y/N]")
    terminal.type(answer)
    assert "run the command: touch ran" in terminal.rest() and process.wait() == status
    assert (empty / "nodes/a").exists() == (status == 0) and not list(cli.root.rglob("ran"))


def test_a_node_of_the_same_name_is_replaced_only_by_force_and_never_through_a_link(cli, empty):
    cli.write({"greet": {"type": "transform", "template": "mine"}})
    before = tree(cli.root)
    assert "greet/greet.json: exists, and differs" in cli("import", FORMAT_1, "--yes", status=1).stderr
    assert tree(cli.root) == before
    (empty / "nodes").mkdir()
    (empty / "nodes/greet").symlink_to(cli.root / "nodes/greet")
    assert "link" in cli.refused("import", FORMAT_1, "--force", "-C", "empty", status=1)
    assert "overwrite your greet/greet.json" in cli("import", FORMAT_1, "--force").stdout


async def test_both_formats_come_from_a_url(cli, empty):
    run = partial(trio.to_thread.run_sync, lambda *words, status=0: cli(*words, status=status))
    refused = partial(trio.to_thread.run_sync, partial(cli.refused, status=1))
    plain = codecs.BOM_UTF8 + json.dumps({"nodes": [{"id": "a", "description": "Help."}]}).encode()

    async def handler(request, reply):
        if request.path == "/endless":
            await reply.start()
            for _ in range(60):
                await reply.write(b" " * 1_000_000)
            return
        body = {"/package": FORMAT_1.read_bytes(), "/help.redstring": plain}.get(request.path)
        await reply.send(body or b"", 200 if body else 404)

    async with serve(handler) as server:
        assert "larger than 50 MB" in await refused("import", f"{server.url}/endless")
        error = await refused("import", f"{server.url}/gone?key=hunter")
        assert "HTTP 404" in error and "hunter" not in error and not (cli.root / "nodes").exists()
        assert "Installed greet 1.0.0" in (await run("import", f"{server.url}/package")).stdout
        assert "Wrote agent" in (await run("import", f"{server.url}/help.redstring", "--as", "agent")).stdout


async def test_results_name_the_model_that_really_answered(cli, monkeypatch):
    async def ollama(request, reply):
        message = {"role": "assistant", "content": "Hi"}
        await reply.send(
            json.dumps({"message": message, "done": True, "prompt_eval_count": 7, "eval_count": 2})
        )

    cases = [{"input": {"message": "a"}, "expect": {"contains": {"response": word}}} for word in ("hi", "no")]
    cli.write({"a": {"type": "llm", "provider": "ollama", "model": "tiny"}, "a/tests.json": {"cases": cases}})
    async with serve(ollama) as server:
        monkeypatch.setenv("OLLAMA_ENDPOINT", server.url)
        done = await trio.to_thread.run_sync(cli, "export", "a", "-o", FILE, "--measure", "--rounds", "2")
    results = formats.read_package((cli.root / FILE).read_bytes()).listing.results
    assert (results.passed, results.cases, results.input_tokens, results.output_tokens) == (1, 2, 14, 4)
    assert (results.benchmark.runs, results.benchmark.failed) == (4, 2)
    assert "model: ollama/tiny\n" in done.stdout and f"{os.cpu_count()} cores" in results.machine


@pytest.mark.parametrize("failing", range(1, 11))
async def test_a_disk_error_puts_back_what_a_save_replaced(tmp_path, monkeypatch, failing):
    def node(text):
        return {"type": "transform", "template": text}

    write_project(tmp_path, {"a": node("old"), "a/extra.md": "x", "b": node("old"), "d": node("old")})
    files, before, moves = read_project(tmp_path), tree(tmp_path / "nodes"), []

    def flaky(real, source, target):
        moves.append(source)
        if len(moves) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(source, target)

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, partial(flaky, getattr(os, name)))
    drafts = {name: {f"{name}.json": node_file(node("new"))} for name in "acd"} | {"b": None}
    drafts["a"]["deep/new.md"] = b"x"
    with pytest.raises(LcdataError, match="No space left"):
        await Workspace(files.settings, files.types, files.catalog).save(drafts)
    assert tree(tmp_path / "nodes") == before and earlier_versions(files.settings, "a") == []


def test_the_examples_in_the_manual_work(tmp_path):
    transcript = re.search(r"```console\n(.*?)```", (ROOT / "docs/packages.md").read_text(), re.DOTALL)[1]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", transcript, re.MULTILINE):
        printed = subprocess.check_output(command, shell=True, cwd=tmp_path, env=env, encoding="utf-8")
        assert not shown or printed == shown, command
    assert printed.startswith("support_desk 1.1.0 -> 1.0.0")
