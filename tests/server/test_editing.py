"""Who may edit a node, and what a refused edit leaves."""

import pytest

from tests.servers import bearer, serving

NEW = {"config": {"type": "transform", "template": "new"}}
ROUTES = [("GET", "source"), ("PUT", "source"), ("POST", "draft/check"), ("POST", "draft/run")]


@pytest.mark.parametrize("require_jwt", [True, False])
async def test_editing_needs_an_admin_token_even_where_running_needs_none(tmp_path, require_jwt):
    async with serving(tmp_path, require_jwt=require_jwt) as server:
        for method, route in ROUTES:
            assert (await server.request(method, f"/api/nodes/echo/{route}", json=NEW)).status_code == 403


async def test_a_refused_edit_writes_nothing(tmp_path):
    async with serving(tmp_path) as server:
        server.headers.update(bearer(admin=True))
        before = (await server.get("/api/nodes/echo/source")).json()
        for name, body, status in [
            ("echo", {"config": {"type": "transform"}, "etag": before["etag"]}, 400),
            ("echo", NEW | {"etag": "stale"}, 409),
            ("gone", NEW | {"etag": before["etag"]}, 409),
            ("%2E%2E", NEW, 400),
            (".hidden", NEW, 400),
        ]:
            assert (await server.put(f"/api/nodes/{name}/source", json=body)).status_code == status
        assert (await server.get("/api/nodes/echo/source")).json() == before
        assert sorted(path.name for path in (tmp_path / "nodes").iterdir()) == [
            "echo",
            "reader",
            "work",
            "writer",
        ]
        assert (await server.put("/api/nodes/echo/source", json=NEW | {"etag": before["etag"]})).is_success
        assert (await server.run("echo")).json()["output"] == {"result": "new"}
