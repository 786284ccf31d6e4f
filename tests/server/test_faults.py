"""An unexpected exception ends one request or socket, which is told. It is logged and counted."""

import json

import httpx
import pytest
from hypercorn.protocol.h11 import H11Protocol
from trio_websocket import ConnectionClosed

from lcdata._core.faults import fault_counts
from lcdata.engine import EventLog
from lcdata.errors import InputError
from lcdata.runtime.registry import RunRegistry
from lcdata.server.mcp import tools as mcp_tools
from lcdata.server.openai import chat
from lcdata.server.ws import runs as sockets
from tests.server.test_mcp import ACCEPT
from tests.server.test_rights import CALL, CHAT, PAYROLL
from tests.servers import read_until, serving, until


def broken(*args, **keys):
    raise KeyError("a private detail")


@pytest.fixture(autouse=True)
def one_fault_is_reported(caplog):
    before = fault_counts().get("request", 0)
    yield
    assert fault_counts().get("request", 0) == before + 1
    [logged] = [record.getMessage() for record in caplog.get_records("call") if record.levelname == "ERROR"]
    assert "Traceback" in logged and "KeyError: 'a private detail'" in logged


@pytest.mark.parametrize(
    ("part", "name", "path", "body", "status"),
    [
        (RunRegistry, "submit", "/api/nodes/payroll/run", {}, 500),
        (EventLog, "read", "/api/nodes/payroll/stream", {}, 200),
        (chat, "_result", "/v1/chat/completions", CHAT | {"env": ""}, 500),
        (chat, "_result", "/v1/chat/completions", CHAT | {"env": "", "stream": True}, 200),
        (mcp_tools, "_result", "/mcp", CALL, 200),
    ],
    ids=["rest", "sse", "chat", "chat_stream", "mcp"],
)
async def test_a_fault_in_a_request_is_logged_and_its_details_are_hidden(
    tmp_path, monkeypatch, part, name, path, body, status
):
    async with serving(tmp_path, {"payroll": PAYROLL}) as server:
        other = await server.detach("work", {"seconds": 999})
        with monkeypatch.context() as patch:
            patch.setattr(part, name, broken)
            reply = await server.post(path, json=body, headers=ACCEPT)
        assert reply.status_code == status
        assert "unexpected fault" in reply.text and "private" not in reply.text
        assert "paid" in (await server.post(path, json=body, headers=ACCEPT)).text
        assert other in server.runtime.active


async def test_a_fault_beside_a_refusal_is_not_dropped(tmp_path, monkeypatch):
    async def both(*args, **keys):
        try:
            broken()
        except KeyError as error:
            raise ExceptionGroup("two tasks", [InputError("wrong"), error]) from None

    monkeypatch.setattr(RunRegistry, "submit", both)
    async with serving(tmp_path) as server:
        assert (await server.run("echo")).json()["code"] == "internal"


async def test_a_fault_in_hypercorn_ends_only_its_connection(tmp_path, monkeypatch):
    async with serving(tmp_path, {"payroll": PAYROLL}) as server:
        other = await server.detach("work", {"seconds": 999})
        with monkeypatch.context() as patch, pytest.raises(httpx.TransportError):
            patch.setattr(H11Protocol, "_create_stream", broken)
            await server.run("payroll")
        assert "paid" in (await server.run("payroll")).text
        assert other in server.runtime.active


async def test_a_fault_closes_one_socket_and_stops_its_runs(tmp_path, monkeypatch):
    async with (
        serving(tmp_path) as server,
        server.socket("/ws/nodes/work") as socket,
        server.socket("/ws/nodes/work") as other,
    ):
        for each, id in ((socket, "own"), (other, "other")):
            await each.send_message(json.dumps({"input": {"seconds": 999}, "run_id": id}))
            await read_until(each, "step_started")
        with monkeypatch.context() as patch:
            patch.setattr(sockets, "start_run", broken)
            await socket.send_message("{}")
            assert (await read_until(socket, "error"))[-1]["code"] == "internal"
        with pytest.raises(ConnectionClosed) as closed:
            await socket.get_message()
        assert closed.value.reason.code == 1011
        await until(lambda: list(server.runtime.active) == ["other"])
        await other.send_message("{}")
        await read_until(other, "run_completed")
