import stat
import time

import httpx
import jwt
import pytest
from trio_websocket import ConnectionRejected

from lcdata.config.settings import load_settings
from lcdata.server.auth import tokens
from tests import loopback
from tests.models import QUESTION, small_models  # noqa: F401
from tests.servers import SECRET, bearer, read_until, serving

CLAIMS = {"iss": "lcdata", "sub": "ada", "client": "ada", "iat": 1}
NO_TOKEN = {"Authorization": ""}


@pytest.mark.parametrize(
    "token",
    [
        "",
        "not.a.token",
        jwt.encode(CLAIMS | {"exp": 2}, SECRET),
        jwt.encode(CLAIMS, None, "none"),
        jwt.encode(CLAIMS, SECRET + "!"),
        jwt.encode(CLAIMS, SECRET, "HS512"),
        jwt.encode(CLAIMS | {"iss": "another"}, SECRET),
        jwt.encode({"iss": "lcdata"}, SECRET),
        jwt.encode(CLAIMS | {"admin": "false"}, SECRET),
        jwt.encode(CLAIMS | {"allowed_nodes": "echo"}, SECRET),
    ],
    ids=range(10),
)
async def test_only_health_audio_and_webhooks_answer_without_a_valid_token(tmp_path, token):
    async with serving(tmp_path) as server:
        headers = {"Authorization": f"Bearer {token}".strip()}
        paths = (await server.get("/api/openapi.json")).json()["paths"] | {"/api/openapi.json": {"get": {}}}
        answered = set()
        for path, methods in paths.items():
            for method in methods.keys() - {"parameters"}:
                if (await server.request(method, path, headers=headers)).status_code != 401:
                    answered.add(path)
        assert answered == {"/api/health", "/api/audio/{name}", "/hooks/{name}"}
        with pytest.raises(ConnectionRejected) as rejected:
            async with server.socket("/ws/nodes/echo", headers):
                pass
        assert rejected.value.status_code == 401


async def test_a_token_with_only_the_required_claims_works_in_a_header_or_a_query(tmp_path):
    token = jwt.encode(CLAIMS | {"iat": int(time.time()) + 60}, SECRET)
    async with serving(tmp_path) as server:
        assert (await server.run("echo", headers={"Authorization": f"bearer {token}"})).status_code == 200
        assert (await server.get(f"/api/runs?token={token}", headers=NO_TOKEN)).json()["count"] == 1
        async with server.socket(f"/ws/nodes/echo?token={token}", {}) as socket:
            await socket.send_message("{}")
            await read_until(socket, "run_completed")


async def test_a_token_is_limited_to_its_nodes_and_environments(tmp_path, no_real_credentials):
    no_real_credentials.write_text('{"environments": {"test": {}}}')
    narrow = bearer(nodes=["echo"], envs=["test"])
    async with serving(tmp_path, {"secret_plan": {"type": "?"}}) as server:
        assert (await server.run("echo", headers=narrow, env="test")).status_code == 200
        assert (await server.run("echo", headers=narrow)).status_code == 403
        for node in ("work", "wrok"):
            assert (await server.run(node, headers=narrow, env="test")).status_code == 403
            assert (await server.get(f"/api/nodes/{node}", headers=narrow)).status_code == 403
        for path in ("/api/nodes", "/api/openapi.json"):
            text = (await server.get(path, headers=narrow)).text
            assert "echo" in text and "writer" not in text and "secret_plan" not in text
        async with server.socket("/ws/nodes/echo", narrow) as socket:
            await socket.send_message("{}")
            assert (await read_until(socket, "error"))[0]["code"] == "forbidden"


async def test_a_socket_starts_no_run_after_its_token_has_expired(tmp_path, monkeypatch):
    async with serving(tmp_path) as server, server.socket("/ws/nodes/echo", bearer(seconds=600)) as socket:
        later = time.time() + 601
        monkeypatch.setattr(tokens.time, "time", lambda: later)
        await socket.send_message("{}")
        assert (await read_until(socket, "error"))[0]["code"] == "unauthorized"


async def test_a_token_that_has_been_used_still_expires(tmp_path, monkeypatch):
    async with serving(tmp_path) as server:
        headers, later = bearer(seconds=600), time.time() + 601
        assert (await server.get("/api/nodes", headers=headers)).status_code == 200
        monkeypatch.setattr(tokens.time, "time", lambda: later)
        assert (await server.get("/api/nodes", headers=headers)).status_code == 401


async def test_a_client_sees_and_cancels_only_its_own_runs(tmp_path):
    other, admin = bearer("bob"), bearer("root", admin=True)
    async with serving(tmp_path) as server:
        await server.run("echo", run_id="ended")
        await server.detach("work", {"seconds": 999}, run_id="going")
        for id in ("ended", "going"):
            assert (await server.get(f"/api/runs/{id}", headers=other)).status_code == 404
            assert (await server.get(f"/api/runs/{id}/events", headers=other)).status_code == 404
            for body in ({}, {"path": "work"}):
                assert (
                    await server.post(f"/api/runs/{id}/cancel", json=body, headers=other)
                ).status_code == 404
        assert (await server.get("/api/runs", headers=other)).json() == {"count": 0, "total": 0, "runs": []}
        assert server.seen.alive == 1
        assert (await server.get("/api/runs", headers=admin)).json()["count"] == 2
        assert (await server.post("/api/runs/going/cancel", headers=admin)).status_code == 200


@pytest.mark.usefixtures("small_models")
async def test_audio_url_reaches_no_file_and_no_private_host(tmp_path):
    async def clip(request, reply):
        await reply.send(QUESTION.read_bytes())

    async with serving(tmp_path, {"hear": {"type": "stt"}}) as server, loopback.serve(clip) as private:
        for url, code in [
            (str(QUESTION), "input"),
            (QUESTION.as_uri(), "input"),
            (f"{server.url}/api/audio/../jwt_secret", "input"),
            (private.url, "blocked"),
        ]:
            assert (await server.run("hear", {"audio_url": url})).json()["error_code"] == code
        assert private.requests == []
        assert (await server.get("/api/audio/..%2F..%2Flcdata.json")).status_code in (401, 404)


async def test_each_client_has_its_own_rate_and_can_always_cancel(tmp_path):
    async with serving(tmp_path, rate_limit_rps=0.001, rate_limit_burst=2) as server:
        id = await server.detach("work", {"seconds": 999})
        replies = [await server.run("echo") for _ in range(2)]
        assert [reply.status_code for reply in replies] == [200, 429]
        assert 900 < int(replies[1].headers["retry-after"]) <= 1000
        assert (await server.run("echo", headers=bearer("bob"))).status_code == 200
        assert (await server.post(f"/api/runs/{id}/cancel")).status_code == 200
        assert (await server.get("/api/health")).status_code == 200


async def test_cors_is_for_listed_origins_only(tmp_path):
    async with serving(tmp_path, cors_origins=["https://app.example/"]) as server:
        for origin, allowed in (
            ("https://app.example", "https://app.example"),
            ("https://evil.example", None),
        ):
            asking = NO_TOKEN | {"Origin": origin, "Access-Control-Request-Method": "POST"}
            preflight = await server.options("/api/nodes/echo/run", headers=asking)
            refused = await server.run("echo", headers=asking)
            assert (preflight.status_code, refused.status_code) == (200, 401)
            for reply in (preflight, refused):
                assert reply.headers.get("access-control-allow-origin") == allowed


async def test_without_tokens_foreign_pages_and_names_are_refused(tmp_path):
    settings = {
        "require_jwt": False,
        "cors_origins": ["https://app.example"],
        "public_url": "https://me.example",
    }
    async with serving(tmp_path, **settings) as server:
        for headers, status in [
            ({}, 200),
            ({"Origin": server.url}, 200),
            ({"Origin": "https://app.example"}, 200),
            ({"Host": "me.example", "Origin": "https://me.example"}, 200),
            ({"Host": "localhost:1"}, 200),
            ({"Origin": "https://evil.example"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "evil.example", "Origin": "http://evil.example"}, 403),
            ({"Host": "127.0.0.1.evil.example"}, 403),
        ]:
            assert (await server.run("echo", headers=NO_TOKEN | headers)).status_code == status, headers
        assert (await server.get("/api/runs", headers=bearer("bob"))).json()["count"] == 5
        with pytest.raises(ConnectionRejected):
            async with server.socket("/ws/nodes/echo", {"Origin": "https://evil.example"}):
                pass


@pytest.mark.filterwarnings("ignore:The HMAC key")
@pytest.mark.parametrize("secret", ["", tokens.EXAMPLE_SECRET])
async def test_a_missing_or_well_known_secret_is_replaced_by_a_private_one(tmp_path, secret):
    async with serving(tmp_path, jwt_secret=secret) as server:
        file = tmp_path / ".lcdata/jwt_secret"
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        for key, status in (
            (tokens.EXAMPLE_SECRET, 401),
            (tokens.signing_secret(load_settings(tmp_path)), 200),
        ):
            headers = httpx.Headers({"Authorization": f"Bearer {tokens.issue(key, 'ada')}"})
            assert (await server.run("echo", headers=headers)).status_code == status
