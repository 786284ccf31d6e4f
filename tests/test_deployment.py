"""The examples of docs/deployment.md."""

import json

import httpx
from trio_websocket import open_websocket_url

from lcdata.config.settings import load_settings
from tests.programs import free_port, program, running
from tests.servers import bearer, read_until, serving
from tests.test_docs import ROOT, blocks

PAGE = [ROOT / "docs/deployment.md"]


async def test_streams_and_sockets_pass_through_the_proxy(tmp_path):
    [location], port, slow = blocks("nginx", PAGE), free_port(), {"input": {"seconds": 999, "chunk": "now"}}
    folders = "".join(
        f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    async with serving(tmp_path) as server:
        site = (
            f"server {{ listen 127.0.0.1:{port}; {location.replace('http://127.0.0.1:8080', server.url)} }}"
        )
        top = f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
        (config := tmp_path / "nginx.conf").write_text(f"{top} http {{ access_log off; {folders} {site} }}")
        with running([program("nginx"), "-e", "stderr", "-c", config], port, tmp_path / "nginx.log"):
            async with (
                httpx.AsyncClient(headers=bearer(), trust_env=False, timeout=60) as client,
                client.stream("POST", f"http://127.0.0.1:{port}/api/nodes/work/stream", json=slow) as stream,
            ):
                seen = ""
                async for piece in stream.aiter_text():
                    if '"data":"now"' in (seen := seen + piece):
                        break
            assert (await server.ended(stream.headers["X-Run-Id"]))["status"] == "cancelled"
            url = f"ws://127.0.0.1:{port}/ws/nodes/echo"
            async with open_websocket_url(url, extra_headers=[*bearer().items()]) as socket:
                await socket.send_message(json.dumps({"input": {"text": "hi"}}))
                assert (await read_until(socket, "run_completed"))[-1]["output"] == {"result": "hi"}


def test_the_clusters_settings_load_and_their_passwords_are_secrets(tmp_path):
    cluster, key = map(json.loads, blocks("json", PAGE))
    (tmp_path / "lcdata.json").write_text(json.dumps(cluster | key))
    settings = load_settings(tmp_path)
    assert settings.store_path == cluster["store_path"]
    assert {"PASSWORD", key["journal_key"]} <= set(settings.secrets())
