import json
import time
from urllib.parse import urlencode

import httpx
import trio

from lcdata.store import triggers
from tests.projects import call, pipeline
from tests.servers import bearer, serving, until
from tests.triggers.conftest import record_when, signed, stored_runs, triggered, triggers_of, webhook
from tests.triggers.test_signatures import standard_headers

NODES = {"job": triggered(webhook(), input={"tag": {"type": "string", "required": True}, "seconds": "int"})}


def as_admin(server):
    server.headers.update(bearer("root", admin=True))


async def test_a_delivery_starts_an_untrusted_durable_run_of_the_triggers_client(tmp_path):
    nodes = {"job": triggered(webhook(input={"tag": "{{.request.json.tag}}", "seconds": 999}))}
    async with serving(tmp_path, nodes) as server:
        assert (await triggers_of(server, "job"))[0]["last_firing"] is None
        reply = await server.post("/hooks/job", **signed({"tag": "a"}))
        id = reply.json()["run_id"]
        assert (reply.status_code, reply.json()["duplicate"]) == (202, False)
        assert (await server.get(reply.headers["Location"])).status_code == 404
        own = await server.get(reply.headers["Location"], headers=bearer("trigger:job"))
        assert own.json()["input"] == {"tag": "a", "seconds": 999}
        await until(lambda: id in server.runtime.active)
        spec = server.runtime.active[id].spec
        assert (spec.client, spec.trusted, await stored_runs(server)) == ("trigger:job", False, [id])
        listed = {node["name"]: node["triggers"] for node in (await server.get("/api/nodes")).json()["nodes"]}
        [shown] = listed["job"]
        assert (shown["path"], shown["last_run_id"], listed["echo"]) == ("/hooks/job", id, [])
        assert shown["last_firing"].startswith("20") and shown["problem"] is None
        await server.post(f"/api/runs/{id}/cancel", headers=bearer("trigger:job"))


async def test_a_repeated_delivery_starts_nothing_also_after_a_restart(tmp_path):
    async with serving(tmp_path, NODES) as server:
        as_admin(server)
        replies = []

        async def deliver():
            replies.append(await server.post("/hooks/job", **signed({"tag": "a"})))

        async with trio.open_nursery() as nursery:
            for _ in range(8):
                nursery.start_soon(deliver)
        assert sorted(reply.status_code for reply in replies) == [200] * 7 + [202]
        [id] = {reply.json()["run_id"] for reply in replies}
        await record_when(server, id)
        assert len(server.seen.started) == 1
    async with serving(tmp_path, NODES) as server:
        again = await server.post("/hooks/job", **signed({"tag": "a"}))
        assert (again.status_code, again.json()) == (200, {"run_id": id, "duplicate": True})
        assert (await stored_runs(server), server.seen.started) == ([id], [])


async def test_a_delivery_is_known_for_seven_days(tmp_path):
    async with serving(tmp_path, NODES) as server:
        write, older = (
            server.state.launcher.write,
            "UPDATE webhook_deliveries SET received_at = received_at - ?",
        )
        statuses = []
        for seconds in (0, 7 * 86400 - 100, 200, 0):
            await write(lambda db, seconds=seconds: db.execute(older, [seconds]))
            await write(lambda db: triggers.prune_deliveries(db, time.time() - 1000))
            statuses.append((await server.post("/hooks/job", **signed({"tag": "a"}))).status_code)
        assert statuses == [202, 200, 202, 200]


async def test_a_bad_delivery_gets_a_clear_error_and_starts_nothing(tmp_path):
    nodes = NODES | {
        "timed": triggered(webhook("standard", "standard")),
        "unset": triggered(webhook(secret="hok")),
        "broken": triggered(webhook(), {"schedule": "never"}),
    }
    stale = {"content": "{}", "headers": standard_headers(age=400, body="{}")}
    cases = [
        ("job", signed({"tag": "a"}, key="other"), 401, "X-Signature is wrong"),
        ("job", {"json": {"tag": "a"}}, 401, "lacks the header X-Signature"),
        ("timed", stale, 401, "stale: its signed time is 40"),
        ("job", signed({"tag": "a" * 20_000}), 413, "larger than 0.01 MB (max_body_mb)"),
        ("job", signed(b"a" * 20_000, "application/pdf"), 413, "(max_body_mb)"),
        ("job", signed(b'{"tag": '), 400, "not valid JSON"),
        ("job", signed(b"\xff=1", "application/x-www-form-urlencoded"), 400, "no valid form"),
        ("job", signed(b"nonsense", "multipart/form-data"), 400, "form"),
        ("job", signed({"other": 1}), 400, 'input "tag" is required'),
        ("job", signed([1]), 400, "the trigger's input cannot be made"),
        ("unset", signed({"tag": "a"}, key=""), 503, 'secret "hok" is not set'),
        *((name, signed({}), 404, f'no webhook "{name}"') for name in ("echo", "broken", "missing")),
    ]
    async with serving(tmp_path, nodes, max_body_mb=0.01) as server:
        for name, request, status, message in cases:
            reply = await server.post(f"/hooks/{name}", **request)
            assert (reply.status_code, message in reply.json()["error"]) == (status, True), reply.text
        assert (await stored_runs(server), server.seen.started) == ([], [])
        assert 'secret "hok" is not set' in (await triggers_of(server, "unset"))[0]["problem"]


async def test_templates_read_each_part_of_the_request(tmp_path):
    parts = {part: f"{{{{.request.{part}}}}}" for part in ("json", "form", "files", "query", "headers")}
    nodes = {"job": triggered(webhook(input=parts), webhook("github", input=parts))}
    async with serving(tmp_path, nodes, max_body_mb=0.01) as server:
        as_admin(server)

        async def input_of(request):
            reply = (await server.post("/hooks/job?page=2", **request)).raise_for_status()
            return (await record_when(server, reply.json()["run_id"]))["input"]

        got = await input_of(signed({"a": [1]}))
        assert (got["json"], got["query"], got["files"]) == ({"a": [1]}, {"page": "2"}, {})
        assert got["headers"]["content-type"] == "application/json"
        assert not got["headers"].keys() & {"x-signature", "authorization"}
        encoded = "application/x-www-form-urlencoded"
        assert (await input_of(signed(b"a=Zo%C3%AB+B&b=", encoded)))["form"] == {"a": "Zoë B", "b": ""}
        assert (await input_of(signed({"from": "curl"}, encoded)))["json"] == {"from": "curl"}

        request = signed(urlencode({"payload": json.dumps({"zen": "a&b"})}).encode(), encoded)
        request["headers"]["X-Hub-Signature-256"] = "sha256=" + request["headers"].pop("X-Signature")
        assert (await input_of(request))["json"] == {"zen": "a&b"}

        content = bytes(range(256)) * 100
        form = httpx.Request("POST", server.url, data={"note": "hi"}, files={"bill": ("bill.pdf", content)})
        got = await input_of(signed(form.read(), form.headers["Content-Type"]))
        assert (got["form"], (await server.get(got["files"]["bill"])).content) == ({"note": "hi"}, content)
        got = await input_of(signed(content, "application/pdf"))
        assert (await server.get(got["files"]["body"])).content == content


async def test_the_backlog_is_bounded_and_outlives_a_restart(tmp_path):
    input = {"tag": "{{.request.json.tag}}", "seconds": "{{.request.json.seconds}}"}
    nodes = {"job": triggered(webhook(input=input))}
    async with serving(tmp_path, nodes, max_concurrent_runs=1, max_queued_runs=2) as server:
        as_admin(server)
        await server.detach("work", {"seconds": 999})
        await server.detach("work", {"seconds": 999})
        ids = []
        for tag in range(30):
            if (reply := await server.post("/hooks/job", **signed({"tag": tag}))).status_code != 202:
                break
            ids.append(reply.json()["run_id"])
            assert (await server.get(reply.headers["Location"])).json()["status"] == "pending"
        assert (reply.status_code, "max_queued_runs" in reply.text) == (429, True)
        assert "Retry-After" in reply.headers and await stored_runs(server) == ids
        assert (await server.post("/hooks/job", **signed({"tag": 0}))).status_code == 200
        await trio.sleep(0.6)  # the server looks for due runs meanwhile, and must leave them in the store
        assert (await server.post("/hooks/job", **signed({"tag": tag}))).status_code == 429
    async with serving(tmp_path, nodes) as server:
        as_admin(server)
        assert [(await record_when(server, id))["input"]["tag"] for id in ids] == list(range(len(ids)))
        assert (await server.post("/hooks/job", **signed({"tag": tag}))).status_code == 202


async def test_a_delivery_whose_run_cannot_be_stored_may_come_again(tmp_path):
    refuse = "CREATE TRIGGER full BEFORE INSERT ON durable_runs BEGIN SELECT RAISE(ABORT, 'disk full'); END"
    async with serving(tmp_path, NODES) as server:
        await server.state.launcher.write(lambda db: db.execute(refuse))
        reply = await server.post("/hooks/job", **signed({"tag": "a"}))
        assert (reply.status_code, (await triggers_of(server, "job"))[0]["last_firing"]) == (503, None)
        await server.state.launcher.write(lambda db: db.execute("DROP TRIGGER full"))
        assert (await server.post("/hooks/job", **signed({"tag": "a"}))).status_code == 202


async def test_a_file_is_kept_for_its_run_across_a_restart(tmp_path):
    hook = webhook(input={"file": "{{.request.files.body}}"})
    nodes = {"job": pipeline(call("read", "read", {"file": "{{.input.file}}"}), triggers=[hook])}
    nodes["read"] = {"type": "document"}
    async with serving(tmp_path, nodes, max_concurrent_runs=1, audio_ttl=0.001) as server:
        await server.detach("work", {"seconds": 999})
        reply = await server.post("/hooks/job", **signed(b"Pay 12 euros.", "text/plain"))
    async with serving(tmp_path, nodes, audio_ttl=0.001) as server:
        as_admin(server)
        record = await record_when(server, reply.json()["run_id"])
    assert record["output"]["read"]["text"] == "Pay 12 euros."
