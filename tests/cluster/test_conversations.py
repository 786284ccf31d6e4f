"""A conversation is held by one front end, and its record belongs to all."""

import time

import trio

from tests.cli.test_conversations import NODES, Sockets, assert_crashed, assert_shut_down, call_until
from tests.cluster.conftest import LEASE, until
from tests.voice.talking import talking
from tests.voice.test_record import parrot, path_of, reply_to


def test_any_front_end_has_the_record_however_the_call_ends(cluster):
    killed, stopped, holder, reader = cluster.start(NODES | {"quiet": parrot()}, fronts=4, workers=0)

    async def main():
        async with talking(Sockets(holder), "quiet", speak=False) as talker:
            run = f"/api/runs/{(await reply_to(talker, 'Hi'))['run_id']}"
            quiet_since = time.monotonic()
            shut_down = await call_until(stopped, stopped.process.terminate)
            crashed = await call_until(killed, killed.process.kill)
            until(lambda: reader.get(crashed).json()["status"] == "ended")
            assert_crashed(reader, crashed)
            assert stopped.process.wait(60) == 0
            assert_shut_down(reader, shut_down)

            assert time.monotonic() > quiet_since + LEASE  # so only its renewals keep it active
            path = path_of(talker)
            assert reader.get(path).json()["status"] == "active"
            assert reader.delete(path).status_code == 409
            ended = reader.post(f"{path}/end").raise_for_status().json()
            assert (ended["end_reason"], bool(ended["ended_by"])) == ("hang_up", True)
            await talker.next("conversation_ended", reason="hang_up")
        assert holder.get(f"{run}/events").is_success
        for conversation in (path, crashed, shut_down):
            assert reader.delete(conversation).status_code == 200
        assert [holder.get(gone).status_code for gone in (path, run, f"{run}/events")] == [404] * 3

    trio.run(main)
    for table in ("runs", "lcdata_conversations", "lcdata_recordings"):
        assert cluster.sql(f"SELECT count(*) FROM lcdata.{table}") == [(0,)]
