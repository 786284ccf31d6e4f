import json
from urllib.parse import parse_qsl

import pytest
import trio

import lcdata
from lcdata.net import Http
from lcdata.runtime import open_runtime
from tests.loopback import serve
from tests.projects import call, finish, load, opened, pipeline

TEXT = 'a "quote", a \\ and\na line & more=é'
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


async def ok(request, reply):
    await reply.send({"ok": True})


async def fetch(tmp_path, handler, input=None, settings=None, path="", **keys):
    async with serve(handler) as server:
        node = {"type": "http", "url": server.url + path, **keys}
        async with opened(tmp_path, {"main": node}, settings) as project:
            record, events = await finish(project.start("main", input))
    return record, "".join(event.data for event in events if event.kind == "text"), server.requests


@pytest.mark.parametrize(
    ("keys", "content_type", "decode"),
    [
        ({"body": '{"m": "{{.input.m}}"}'}, "application/json", json.loads),
        ({"body": '{"m": {{.input.m}}}'}, "application/json", json.loads),
        ({"body": "{{toJSON .input}}"}, "application/json", json.loads),
        ({"body": {"m": "{{.input.m}}"}}, "application/json", json.loads),
        (
            {"body": '["{{.input.m}}"]', "headers": {"content-type": "a/b+json"}},
            "a/b+json",
            lambda b: {"m": json.loads(b)[0]},
        ),
        ({"body": "m={{.input.m}}", "headers": FORM}, FORM["Content-Type"], lambda b: dict(parse_qsl(b))),
        (
            {"body": {"m": "{{.input.m}}"}, "headers": FORM},
            FORM["Content-Type"],
            lambda b: dict(parse_qsl(b)),
        ),
        ({"body": "{{.input.m}}"}, "text/plain; charset=utf-8", lambda b: {"m": b}),
    ],
)
async def test_the_receiver_decodes_the_same_string(tmp_path, keys, content_type, decode):
    record, text, [request] = await fetch(tmp_path, ok, {"m": TEXT}, **keys)
    assert (request.method, request.headers["content-type"]) == ("POST", content_type)
    assert decode(request.body.decode()) == {"m": TEXT}
    assert (record.output["status"], record.output["json"], record.output["body"]) == (
        200,
        {"ok": True},
        text,
    )


async def test_input_stays_in_its_place_in_a_url_or_a_header(tmp_path):
    _, _, [request] = await fetch(
        tmp_path, ok, {"id": "../x?y", "n": 9007199254740993}, path="/u/{{.input.id}}?n={{.input.n}}"
    )
    assert request.target == "/u/..%2Fx%3Fy?n=9007199254740993"
    record, _, requests = await fetch(tmp_path, ok, {"v": "a\r\nX-Evil: 1"}, headers={"X-V": "{{.input.v}}"})
    assert (record.error_code, requests) == ("template", [])


async def test_a_body_streams_across_split_characters_and_a_cancel_closes_it(tmp_path):
    async def drip(request, reply):
        await reply.start(200, {"content-type": "text/plain"})
        await reply.write(b"caf\xc3")
        await heard.wait()
        await reply.write(b"\xa9")
        await trio.sleep_forever()

    heard, text = trio.Event(), ""
    async with (
        serve(drip) as server,
        opened(tmp_path, {"main": {"type": "http", "url": server.url}}) as project,
    ):
        run = project.start("main")
        async for event in run.events():
            if event.kind == "text":
                heard.set()
                if (text := text + event.data) == "café":
                    await run.cancel()
        await server.requests[0].abandoned.wait()
    assert run.record.status == "cancelled"


async def test_strip_html(tmp_path):
    async def page(request, reply):
        html = """<title>T</title><style>p{}</style><script>if (a<b) x("</p>")</script><!-- <p>no -->
        <p title="a>b">Caf\xe9 &amp; <b>te</b>a,\n hot<br>1 &lt; 2<table><tr><td>x<td>y</table>"""
        await reply.send(html.encode("latin-1"), headers={"content-type": "text/html; charset=iso-8859-1"})

    record, text, _ = await fetch(tmp_path, page, strip_html=True)
    assert record.output["body"] == text == "T\nCafé & tea, hot\n1 < 2\nx y"


async def test_a_reply_past_the_limit(tmp_path):
    async def endless(request, reply):
        await reply.start()
        while True:
            await reply.write(b"x" * 65536)

    record, _, _ = await fetch(tmp_path, endless, settings={"max_output_mb": 1})
    assert record.error_code == "limit" and "max_output_mb" in record.error


async def busy(request, reply):
    await reply.send("try later", 503)


async def test_an_error_status_is_an_output_unless_the_node_says_otherwise(tmp_path):
    record, _, _ = await fetch(tmp_path, busy)
    assert (record.output["status"], record.output["body"]) == (503, "try later")
    record, _, _ = await fetch(tmp_path, busy, fail_on_error=True)
    assert record.error.endswith("127.0.0.1 answered HTTP 503: try later")


@pytest.mark.parametrize(
    ("keys", "sent"),
    [
        ({}, 3),
        ({"method": "POST"}, 1),
        ({"method": "POST", "idempotent": True}, 3),
        ({"method": "POST", "retry_count": 1}, 3),
    ],
)
async def test_a_post_is_retried_only_if_its_node_asks(tmp_path, keys, sent):
    async with serve(busy) as server:
        hook = {"type": "http", "url": server.url, "fail_on_error": True, **keys}
        main = pipeline(call("a", "hook", retry_count=2, retry_delay=0))
        async with opened(tmp_path, {"hook": hook, "main": main}) as project:
            assert (await project.run("main")).status == "failed"
    assert len(server.requests) == sent


async def test_the_guard_checks_hosts_from_input_after_dns_and_on_each_redirect(tmp_path):
    async def resolve(host, port):
        return ["127.0.0.1"]

    async def site(request, reply):
        to = request.query.get("to")
        await reply.send("", 302 if to else 200, {"location": f"http://{to}:{server.port}/"} if to else {})

    async with serve(site) as server:
        nodes = {
            "any": {"type": "http", "url": "{{.input.url}}"},
            "own": {"type": "http", "url": f"http://own.test:{server.port}/?to={{{{.input.to}}}}"},
        }
        async with open_runtime(load(tmp_path, nodes, {"allow_private_hosts": ["allowed.test"]})) as runtime:
            runtime.services.shared._resources[Http] = Http(resolve)
            for node, input, trusted, code in [
                ("any", {"url": f"http://inner.test:{server.port}"}, False, "blocked"),
                ("any", {"url": f"http://inner.test:{server.port}"}, True, None),
                ("any", {"url": f"http://allowed.test:{server.port}"}, False, None),
                ("any", {"url": f"http://allowed.test:{server.port}/?to=inner.test"}, False, "blocked"),
                ("any", {"url": "file:///etc/hostname"}, True, "input"),
                ("own", {}, False, None),
                ("own", {"to": "inner.test"}, False, "blocked"),
            ]:
                assert (await lcdata.Project(runtime, trusted).run(node, input)).error_code == code
    assert [r.headers["host"].startswith("inner") for r in server.requests].count(True) == 1


async def test_a_token_that_is_echoed_in_pieces_is_masked(tmp_path):
    async def echo(request, reply):
        await reply.start()
        for character in request.headers["authorization"] + " ok":
            await reply.write(character)
            await trio.sleep(0.001)

    headers = {"Authorization": "Bearer {{.input.token}}"}
    record, text, _ = await fetch(tmp_path, echo, {"token": "zz-hush-hush"}, headers=headers)
    assert record.output["body"] == "Bearer *** ok"
    assert text.endswith("*** ok") and "hush" not in text
