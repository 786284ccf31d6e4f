"""/ws/events on one front end tells of what another front end and a worker do."""

import trio

from tests.cli.test_conversations import Sockets
from tests.server.test_events_socket import NODES, events_of, reply, send, watch
from tests.servers import read_until


def test_a_front_end_reports_changes_and_events_of_other_processes(cluster):
    watched, other = cluster.start(NODES, workers=1)

    async def main():
        async with Sockets(watched).socket("/ws/events", None) as socket:
            await watch(socket, "runs")
            id = other.start("work", {"seconds": 999})
            assert (await reply(socket))["event"] == "changed"
            async with Sockets(watched).socket("/ws/events", None) as follower:
                await send(follower, "follow", run_id=id)
                await read_until(follower, "events")
                other.post(f"/api/runs/{id}/cancel")
                assert (await events_of(follower))[-1]["event"] == "run_cancelled"
                await send(follower, "run", node="echo", input={"text": "Hi"})
                assert (await events_of(follower))[-1]["event"] == "run_completed"
            await watch_and_call(socket)

    async def watch_and_call(socket):
        await send(socket, "watch", "calls", topic="conversations")
        await read_until(socket, "watching")
        async with Sockets(other).socket("/ws/voice/parrot", None) as call:
            await call.send_message('{"type": "start", "speak": false}')
            while (await reply(socket))["topic"] != "conversations":
                pass

    trio.run(main)
