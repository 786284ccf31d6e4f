"""Durable runs under a server that is killed, as its clients see them."""

import json

import pytest

from tests.cli.test_serving import Served
from tests.projects import call, pipeline
from tests.servers import sse

NODES = {
    "pay": pipeline(
        call("first", "echo", {"text": "hi"}),
        call("send", "work", {"seconds": 999, "chunk": "sending"}),
        output={"sent": "{{.send.id}}"},
        durable=True,
    )
}


@pytest.mark.slow
def test_a_reader_goes_on_after_a_kill_and_only_an_admin_resolves_the_write(cli):
    cli.use_probes()
    cli.write(NODES, {"port": 0, "require_jwt": False})
    events = []
    with (
        Served(cli) as server,
        server.stream("POST", "/api/nodes/pay/stream", json={"run_id": "r"}) as stream,
    ):
        lines = stream.iter_lines()
        while not events or events[-1]["event"] != "chunk":
            if (line := next(lines)).startswith("data: "):
                events.append(json.loads(line[6:]))
        server.process.kill()
        server.process.wait()
    admin = {"Authorization": f"Bearer {cli('generate-jwt', '--client', 'root', '--admin').stdout.strip()}"}
    with Served(cli) as server:

        def follow():
            later = sse(server.get("/api/runs/r/events", headers={"Last-Event-ID": str(len(events))}).text)
            events.extend(later)
            return [event["event"] for event in later]

        def resume(headers=None, **body):
            return server.post("/api/runs/r/resume", json=body, headers=headers)

        assert follow() == ["run_resumed", "run_suspended"]
        assert events[-1]["waiting"][0]["reason"] == "in_doubt"
        assert [server.get("/api/waits", headers=who).json()["count"] for who in (None, admin)] == [0, 1]
        assert resume(output={"id": 7}).status_code == 403
        assert resume(admin).status_code == 400
        assert resume(admin, output={"id": 7}).json()["output"] == {"sent": 7}
        assert follow() == ["run_resumed", "step_completed", "run_completed"]
        server.stop()
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
