"""`lcdata conversations`, and what a server's death leaves of a call."""

import json

import pytest
import trio
from trio_websocket import open_websocket_url

from tests.cli.test_serving import Served
from tests.databases import postgres, store  # noqa: F401
from tests.projects import call, pipeline
from tests.servers import until
from tests.voice.talking import SPEECH, talking
from tests.voice.test_record import channels, parrot, path_of, reply_to

NODES = {"parrot": parrot(record=True, on_end={"node": "work", "input": {"seconds": 0.2}})}


class Sockets:
    """Opens sockets to the server of an HTTP client."""

    def __init__(self, client):
        self._url, self._token = f"ws://127.0.0.1:{client.base_url.port}", client.headers["Authorization"]

    def socket(self, path, headers):
        return open_websocket_url(self._url + path, extra_headers=[("Authorization", self._token)])


async def call_until(server, stop):
    """Hold a call of one turn and some audio, call `stop` once that is stored, and return the call's path."""
    async with talking(Sockets(server), "parrot", speak=False, vad=False) as talker:
        await reply_to(talker, "Hi")
        await talker.socket.send_message(SPEECH)
        with trio.fail_after(30):
            while len(server.get(f"{path_of(talker)}/recording").content) < 2 * len(SPEECH):
                await trio.sleep(0.05)
        stop()
        await talker.closed.wait()
    return path_of(talker)


def assert_crashed(server, path):
    record = server.get(path).json()
    assert (record["status"], record["end_reason"], record["cost"]) == ("ended", "crash", None)
    assert record["duration_ms"] > 0
    assert [message["content"] for message in record["transcript"]] == ["Hi", "You said Hi"]
    assert record["on_end"]["error"] == "the server stopped before the run"
    assert server.get(f"/api/runs/{record['turns'][0]['run_id']}").json()["status"] == "completed"
    assert SPEECH[:-2000] in channels(server.get(record["recording_url"]).content)[0].tobytes()


def assert_shut_down(server, path):
    record = server.get(path).json()
    assert (record["status"], record["end_reason"]) == ("ended", "shutdown")
    last = server.get(f"/api/runs/{record['on_end']['run_id']}").json()
    assert (last["status"], last["conversation_id"]) == ("completed", record["conversation_id"])


@pytest.mark.slow
@pytest.mark.parametrize("durable", [False, True])
def test_the_record_follows_an_on_end_that_a_kill_interrupts(cli, durable):
    async def hang_up_and_kill(server):
        async with talking(Sockets(server), "parrot", speak=False) as talker:
            await talker.send("stop")
            await until(lambda: server.get(path_of(talker)).json()["on_end"]["status"] == "running")
        run_id = server.get(path_of(talker)).json()["on_end"]["run_id"]
        await until(lambda: server.get(f"/api/runs/{run_id}").json()["steps"])
        server.process.kill()
        server.process.wait()
        return path_of(talker), run_id

    def outcome():
        on_end = server.get(path).json()["on_end"]
        return on_end["status"], on_end["error"]

    cli.use_probes()
    last = pipeline(call("file", "reader", {"seconds": 999}), durable=durable)
    cli.write({"parrot": parrot(on_end="last"), "last": last}, {"port": 0})
    with Served(cli) as server:
        path, run_id = trio.run(hang_up_and_kill, server)
    with Served(cli) as server:
        if durable:
            trio.run(until, lambda: outcome() == ("running", None))
            server.post(f"/api/runs/{run_id}/cancel").raise_for_status()
            assert outcome()[0] == "cancelled"
        else:
            assert outcome() == ("failed", "the server stopped during the run")


@pytest.mark.slow
def test_a_call_survives_a_kill_and_a_shutdown(cli, store):  # noqa: F811
    cli.use_probes()
    cli.write(NODES, {"port": 0})
    with Served(cli) as server:
        killed = trio.run(call_until, server, server.process.kill)
        server.process.wait()
    with Served(cli) as server:
        assert_crashed(server, killed)
        stopped = trio.run(call_until, server, server.process.terminate)
        assert server.process.wait(60) == 0
    with Served(cli) as server:
        assert_shut_down(server, stopped)
        if "://" not in store:
            check_the_command(cli, server, killed, stopped)


def check_the_command(cli, server, killed, stopped):
    command, id = ("conversations", "--server", server.url, "--token", server.token), killed.split("/")[-1]
    listing = cli(*command, "--limit", "1")
    assert listing.stdout.splitlines()[1].split()[:4] == [
        stopped.split("/")[-1],
        "parrot",
        "ended",
        "(shutdown)",
    ]
    older = json.loads(cli(*command, "--json", "--cursor", listing.stderr.split()[-1]).stdout)
    assert [summary["conversation_id"] for summary in older["conversations"]] == [id]
    assert json.loads(cli(*command, id).stdout) == server.get(killed).json()
    assert "needs the id" in cli.refused(*command, "--delete")
    assert "cannot write" in cli.refused(*command, id, "--recording", "no/folder.wav", "--delete")
    wav = server.get(f"{killed}/recording").content
    assert (
        cli(*command, id, "--recording", "call.wav", "--delete").stdout == f"saved call.wav\ndeleted {id}\n"
    )
    assert (cli.root / "call.wav").read_bytes() == wav
    assert "there is no conversation" in cli.refused(*command, id)
