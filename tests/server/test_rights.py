"""Every route, with every kind of token. A route that has no row here fails the test."""

import json
import time
from typing import NamedTuple

import jwt
import trio
from trio_websocket import ConnectionClosed, ConnectionRejected

from lcdata.server.app import create_app
from lcdata.server.auth import tokens
from lcdata.server.mcp.http import with_mcp
from tests.projects import call, pipeline
from tests.server.test_mcp import ACCEPT, CANCEL, LIST, SLOW
from tests.servers import SECRET, bearer, read_until, serving, until

# Each request is for the node `payroll` in the environment `live`, or for a run of it that `ada` started.
PAYROLL = pipeline(
    call("pay", "work", {"seconds": "{{.input.seconds}}"}),
    input={"message": "string", "audio_url": "string", "seconds": {"default": 0}},
    output={"response": "paid"},
    conversation={"record": True},
    triggers=[{"webhook": {"scheme": "github", "secret": "hook"}}],
)
EXPIRED = jwt.encode({"iss": "lcdata", "client": "ada", "admin": True, "exp": 2}, SECRET)
TOKENS = {
    "none": {"Authorization": ""},
    "expired": {"Authorization": f"Bearer {EXPIRED}"},
    "owner": bearer(),
    "just_enough": bearer(nodes=["payroll"], envs=["live"]),
    "other_client": bearer("bob"),
    "other_node": bearer(nodes=["echo"]),
    "other_env": bearer(envs=["default"]),
    "admin": bearer("root", admin=True),
    "admin_other_node": bearer("root", admin=True, nodes=["echo"]),
    "admin_other_env": bearer("root", admin=True, envs=["default"]),
    "public": bearer(nodes=["payroll"], envs=["live"], public=tokens.PublicAccess()),
    "public_other_node": bearer(nodes=["echo"], public=tokens.PublicAccess()),
}
PUBLIC = {"public", "public_other_node"}  # a row refuses these with 403, unless it names them
VALID = TOKENS.keys() - {"none", "expired"} - PUBLIC
NODE = VALID - {"other_node", "admin_other_node"}
ENV = VALID - {"other_env", "admin_other_env"}
START = NODE & ENV
RUN = START - {"other_client"}
ADMIN = {"admin", "admin_other_node", "admin_other_env"}
ALL_NODES = NODE - {"just_enough"}

ACCEPT_ANY = {"Accept": ACCEPT["Accept"]}
LIVE = {"env": "live"}
UPLOAD = {"files": {"audio": b"sound"}, "data": LIVE}
CHAT = {"model": "payroll", "messages": [{"role": "user", "content": "Hi"}], **LIVE}
CALL = LIST | {"method": "tools/call", "params": {"name": "payroll", "arguments": {}}}


class Row(NamedTuple):
    route: str
    allowed: set
    expected: int | str = 200  # a status, or text that only the allowed tokens are shown
    refusal: int = 403
    path: str = ""
    request: dict = {}


ROWS = [
    *(
        Row(f"GET {page}", TOKENS.keys())
        for page in ("/", "/overview", "/runs", "/calls", "/approvals", "/talk", "/builder", "/graphs")
    ),
    Row("GET /console/<name>", TOKENS.keys(), path="/console/runs.js"),
    Row("GET /console/<folder>/<name>", TOKENS.keys(), path="/console/builder/state.js"),
    Row("GET /voice.js", TOKENS.keys()),
    Row("GET /api/health", TOKENS.keys()),
    Row("GET /api/audio/<name>", TOKENS.keys(), 404),
    Row("GET /api/info", ENV, '"live"'),
    Row("GET /api/templates", VALID),
    Row("GET /api/openapi.json", NODE, "payroll"),
    Row("GET /api/nodes", NODE, "payroll"),
    Row("GET /api/nodes/<name>", NODE),
    Row("POST /api/nodes/<name>/run", START, request={"json": LIVE}),
    Row("POST /api/nodes/<name>/stream", START, request={"json": LIVE}),
    Row("POST /api/nodes/<name>/audio", START, request=UPLOAD),
    Row("POST /api/nodes/<name>/audio/stream", START, request=UPLOAD),
    Row("WS /ws/nodes/<name>", START, request=LIVE),
    Row("WS /ws/events", START, request={"type": "run", "id": "1", "node": "payroll", **LIVE}),
    Row("WS /ws/voice/<name>", START, request={"type": "start", "speak": False, **LIVE}),
    Row("WS /ws/voice/<name>", ALL_NODES | {"public"}, request={"type": "start", "speak": False}),
    Row(
        "WS /ws/voice/<name>/draft",
        ADMIN & START,
        request={"type": "start", "speak": False, "config": PAYROLL, **LIVE},
    ),
    Row("POST /api/tokens", ADMIN),
    Row("POST /api/nodes/<name>/call", ADMIN & START, 400, request={"json": {"to": "", **LIVE}}),
    # Only a signature or a ticket admits these, and no token stands in for one.
    Row("POST /hooks/<name>", TOKENS.keys(), 401),
    Row("POST /twilio/<name>", TOKENS.keys(), 403),
    Row("POST /twilio/<name>/<step>", TOKENS.keys(), 403, path="/twilio/payroll/next"),
    Row(
        "WS /ws/twilio/<name>", TOKENS.keys(), 1008, request={"event": "start", "start": {"streamSid": "MZ"}}
    ),
    Row("GET /api/runs", RUN, '"ended"'),
    Row("GET /api/runs", RUN, '"going"', path="/api/runs?summary=true&node=payroll"),
    Row("GET /api/runs", RUN, '"going"', path="/api/runs?client=ada"),
    *(
        row
        for id in ("ended", "going")
        for row in (
            Row("GET /api/runs/<id>", RUN, 200, 404, f"/api/runs/{id}"),
            Row("GET /api/runs/<id>/outline", RUN, 200, 404, f"/api/runs/{id}/outline"),
            Row("GET /api/runs/<id>/values", RUN, 200, 404, f"/api/runs/{id}/values"),
            Row("GET /api/runs/<id>/step", RUN, 400, 404, f"/api/runs/{id}/step"),
            Row("GET /api/runs/<id>/events", RUN, 400, 404, f"/api/runs/{id}/events?after=99"),
        )
    ),
    Row("POST /api/runs/<id>/cancel", RUN, 409, 404, "/api/runs/ended/cancel"),
    Row("POST /api/runs/<id>/cancel", RUN, 200, 404, "/api/runs/going/cancel", {"json": {"path": "pay"}}),
    Row("POST /api/runs/<id>/cancel", RUN, 200, 404, "/api/runs/going/cancel"),
    Row("POST /api/runs/<id>/resume", RUN, 409, 404, "/api/runs/ended/resume"),
    Row("POST /api/runs/<id>/retry", RUN, 409, 404, "/api/runs/ended/retry"),
    Row("GET /api/runs", RUN, '"ended"', path="/api/runs?search=end"),
    Row("GET /api/stats", RUN, '"payroll"', path="/api/stats?client=ada"),
    Row("GET /api/stats", RUN, '"stop"', path="/api/stats?client=ada&period=month"),
    Row("GET /api/waits", VALID),
    Row("GET /api/conversations", RUN, '"stop"'),
    Row("GET /api/conversations", RUN, '"stop"', path="/api/conversations?client=ada"),
    Row("GET /api/conversations/<id>", RUN, 200, 404),
    Row("GET /api/conversations/<id>/recording", RUN, 200, 404),
    Row("POST /api/conversations/<id>/end", RUN, 200, 404),
    Row("GET /api/conversations/<id>/case", RUN, 409, 404),
    Row("DELETE /api/conversations/<id>", RUN, 200, 404),
    Row("GET /api/nodes/<name>/source", ADMIN & NODE),
    Row("PUT /api/nodes/<name>/source", ADMIN & NODE, 409, request={"json": {"config": PAYROLL}}),
    Row("POST /api/nodes/<name>/draft/check", ADMIN & NODE, request={"json": {"config": PAYROLL}}),
    Row(
        "POST /api/nodes/<name>/draft/run", ADMIN & START, 202, request={"json": {"config": PAYROLL, **LIVE}}
    ),
    Row("POST /api/nodes/<name>/cases", ADMIN & NODE, request={"json": {"case": {"name": "pays"}}}),
    Row("GET /api/agents", ADMIN),
    Row("POST /api/agents/<name>/rename", ADMIN & ALL_NODES, 400, request={"json": {"to": "wages"}}),
    Row("POST /api/agents/<name>/duplicate", ADMIN & NODE, 400, request={"json": {"to": "wages"}}),
    Row("DELETE /api/agents/<name>", ADMIN & ALL_NODES, 400),
    Row("POST /api/agents/<name>/restore", ADMIN & NODE, 409),
    Row("GET /api/graphs", ALL_NODES | ADMIN),
    Row("GET /api/graphs/<name>", ALL_NODES | ADMIN, 404),
    Row("GET /api/minds/<name>", ALL_NODES | ADMIN, 404),
    Row("GET /api/graphs/<name>/chains", ALL_NODES | ADMIN, 404),
    Row("GET /api/graphs/<name>/nodes", ALL_NODES | ADMIN, 404),
    Row("GET /api/graphs/<name>/edges", ALL_NODES | ADMIN, 404),
    Row("POST /api/graphs/<name>/undo", ADMIN, 404),
    Row("POST /api/graphs/<name>/redo", ADMIN, 404),
    Row("GET /metrics", ALL_NODES),
    Row("GET /v1/models", NODE, "payroll"),
    Row("GET /v1/models/<name>", NODE),
    Row("POST /v1/chat/completions", START, request={"json": CHAT}),
    Row("POST /mcp", START, "payroll", path="/mcp?env=live", request={"json": LIST}),
    Row("POST /mcp", START, "paid", path="/mcp?env=live", request={"json": CALL}),
]


async def outcome(server, row, headers):
    method, rule = row.route.split()
    path = row.path or rule.replace("<name>", "payroll")
    if method != "WS":
        reply = await server.request(method, path, headers=ACCEPT_ANY | headers, **row.request)
        if isinstance(row.expected, int) or reply.status_code not in (200, 403):
            return reply.status_code
        return row.expected if reply.is_success and row.expected in reply.text else row.refusal
    try:
        async with server.socket(path, headers if headers["Authorization"] else {}) as socket:
            await socket.send_message(json.dumps(row.request))
            last = (await read_until(socket, "error", "ready", "run_completed", "end"))[-1]
    except ConnectionRejected as rejected:
        return rejected.status_code
    except ConnectionClosed as closed:
        return closed.reason.code
    return {None: 200, "forbidden": 403}[last.get("code")]


async def ended_conversation(server):
    async with server.socket("/ws/voice/payroll") as socket:
        await socket.send_message(json.dumps({"type": "start", "speak": False, "vad": False, **LIVE}))
        await socket.send_message(bytes(3200))
        await socket.send_message('{"type": "stop"}')
        return (await read_until(socket, "conversation_ended"))[-1]["conversation_id"]


async def test_every_route_has_a_row(tmp_path):
    async with serving(tmp_path) as server:
        with_mcp(app := create_app(server.state))
        routes = {
            f"{'WS' if rule.websocket else method} {rule.rule}"
            for rule in app.url_map.iter_rules()
            for method in rule.methods - {"HEAD", "OPTIONS"}
        }
    assert routes == {row.route for row in ROWS}


async def test_a_token_reaches_only_what_it_could_have_started(tmp_path, no_real_credentials):
    no_real_credentials.write_text('{"environments": {"default": {"secrets": {"hook": "x1y2"}}, "live": {}}}')
    async with serving(tmp_path, {"payroll": PAYROLL}) as server:
        await server.run("payroll", run_id="ended", **LIVE)
        await server.detach("payroll", {"seconds": 999}, run_id="going", **LIVE)
        await ended_conversation(server)
        wrong = []
        for row in ROWS:
            for kind, headers in TOKENS.items():
                asked, before = row, len(server.seen.started)
                if "going/cancel" in row.path:  # each token gets a run of its own to cancel
                    id = await server.detach("payroll", {"seconds": 999}, **LIVE)
                    await until(lambda: len(server.seen.started) > before)  # noqa: B023
                    asked = row._replace(path=row.path.replace("going", id))
                if "conversations/<id>" in row.route:  # and a conversation of its own
                    asked = row._replace(
                        path=row.route.split()[1].replace("<id>", await ended_conversation(server))
                    )
                active, before = set(server.runtime.active), len(server.seen.started)
                got = await outcome(server, asked, headers)
                refusal = row.refusal if kind in VALID else 403 if kind in PUBLIC else 401
                if got != (row.expected if kind in row.allowed else refusal):
                    wrong.append((row.route, row.path, kind, got))
                if kind not in row.allowed:
                    assert (set(server.runtime.active), len(server.seen.started)) == (active, before)
                if "going/cancel" in row.path:
                    await server.post(f"/api/runs/{id}/cancel")
                await until(lambda: server.runtime.active.keys() == {"going"})
        assert wrong == []


async def test_a_listing_counts_and_pages_only_what_the_token_reaches(tmp_path, no_real_credentials):
    no_real_credentials.write_text('{"environments": {"default": {}, "live": {}}}')
    async with serving(tmp_path) as server:
        for id, node, env in [("a", "echo", ""), ("b", "work", ""), ("c", "echo", "live"), ("d", "echo", "")]:
            await server.run(node, run_id=id, env=env)
    nothing = jwt.encode({"iss": "lcdata", "client": "ada", "allowed_nodes": []}, SECRET)
    async with serving(tmp_path) as server:  # after a restart, so that only the store knows them
        for headers, query, ids in [
            (bearer(nodes=["echo"]), "", "dca"),
            (bearer(envs=["default"]), "", "dba"),
            (bearer(nodes=["echo"], envs=["default"]), "", "da"),
            (bearer(nodes=["*"], envs=["*"]), "", "dcba"),
            (bearer(nodes=["echo"]), "node=work", ""),
            ({"Authorization": f"Bearer {nothing}"}, "", ""),
        ]:
            page = (await server.get(f"/api/runs?limit=2&{query}", headers=headers)).json()
            assert (page["total"], "".join(run["run_id"] for run in page["runs"])) == (len(ids), ids[:2])
            for id in "abcd" if not query else "":
                assert (await server.get(f"/api/runs/{id}", headers=headers)).is_success == (id in ids)


async def test_an_expired_token_stops_only_what_closing_its_socket_would(tmp_path, monkeypatch):
    async with serving(tmp_path) as server, server.socket("/ws/nodes/work", bearer(seconds=600)) as socket:
        for id in ("attached", "detached"):
            asked = {"input": {"seconds": 999}, "run_id": id, "detach": id == "detached"}
            await socket.send_message(json.dumps(asked))
            await read_until(socket, "step_started")
        later = time.time() + 601
        monkeypatch.setattr(tokens.time, "time", lambda: later)
        await socket.send_message('{"type": "cancel", "run_id": "detached"}')
        assert (await read_until(socket, "error"))[-1]["code"] == "unauthorized"
        await socket.send_message('{"type": "cancel", "run_id": "attached"}')
        await read_until(socket, "run_cancelled")
        assert list(server.runtime.active) == ["detached"]


async def test_a_narrower_token_cannot_cancel_an_mcp_call(tmp_path):
    headers = ACCEPT | {"Mcp-Session-Id": "shared"}
    async with serving(tmp_path) as server, trio.open_nursery() as nursery:
        nursery.start_soon(lambda: server.post("/mcp", json=SLOW, headers=headers))
        await until(lambda: server.seen.alive)
        [run] = server.runtime.active.values()
        await server.post("/mcp", json=CANCEL, headers=headers | bearer(nodes=["echo"]))
        await server.get("/api/health")
        assert not run.cancel_requested
        await server.post("/mcp", json=CANCEL, headers=headers)
        await until(run.finished.is_set)
