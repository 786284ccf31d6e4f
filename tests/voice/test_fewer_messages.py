"""What a client can decline, and how the messages that are waiting are merged."""

import json
import re
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import msgspec
import pytest

from lcdata.engine.context import ChunkKind
from lcdata.engine.events import EventLog
from lcdata.errors import InputError
from lcdata.voice.forwarding import EventForwarder
from lcdata.voice.output import ClientOutput
from lcdata.voice.protocol import Outbox, RunEventName, Start, read_message
from tests.doubles.speech import pcm_of
from tests.voice.talking import talking
from tests.voice.test_conversation import typed, world  # noqa: F401


def new_outbox(max_bytes=1e6):
    return Outbox(max_bytes, lambda: pytest.fail("the outbox is full"))


async def drained(outbox):
    outbox.close()
    return [item async for item in outbox]


@pytest.mark.parametrize(("batch", "events"), [(False, ["1", "2"]), (True, ["[1,2]"])])
async def test_waiting_items_are_merged_in_order_and_events_only_on_request(batch, events):
    ClientOutput(outbox := new_outbox(), Start(batch=batch))
    for item in ("1", "2", b"ab", b"cd", "3", b"ef"):
        outbox.put(item)
    assert await drained(outbox) == [*events, b"abcd", "3", b"ef"]


async def test_merged_audio_is_bounded_and_frees_its_room():
    outbox = new_outbox(100_000)
    for _ in range(1000):
        for size in (16_000, 16_000, 16_000, 40_000):
            outbox.put(bytes(size))
        assert [len(await anext(outbox)) for _ in range(3)] == [32_000, 16_000, 40_000]


async def test_a_sentence_is_named_once_and_again_after_any_other_event():
    output = ClientOutput(outbox := new_outbox(), Start(run_events=["sentence"]))
    log = EventLog(10_000)
    forwarder = EventForwarder(SimpleNamespace(log=log), output, None, 0, lambda event: False)

    def speak(*ends):
        for end in ends:
            chunk = log.next_event("new", "chunk", kind="audio", data=b"ab", text="Yes.", text_end=end)
            log.append(msgspec.json.encode(chunk))
        forwarder.forward()

    speak(4, 4, 9, 9)
    output.event("turn_completed", run_id="old")
    speak(9, 9)
    sent = [(event["run_id"], event.get("seq")) for event in map(json.loads, await drained(outbox))]
    assert sent == [("new", 1), ("new", 3), ("old", None), ("new", 5)]


async def test_a_client_gets_the_events_that_it_lists(world):  # noqa: F811
    wanted = ["sentence", "text", "run_completed"]
    async with (
        world("One thing. And another.") as w,
        talking(w.server, sample_rate=24000, run_events=wanted) as talker,
    ):
        run_id = (await typed(talker))["run_id"]
    assert talker.audio_by_run() == {run_id: pcm_of("One thing.And another.")}
    names = {event.get("kind") or event["event"] for event in talker.got if "seq" in event}
    assert names == {"audio", "text", "run_completed"}


async def test_a_batching_client_gets_every_event_in_fewer_frames(world):  # noqa: F811
    frames, events = 0, []
    async with world("Fine.") as w, w.server.socket("/ws/voice/voice") as socket:
        await socket.send_message('{"type": "start", "batch": true}')
        await socket.send_message('{"type": "text", "text": "Hi"}')
        while not any(event["event"] == "turn_completed" for event in events):
            if isinstance(message := await socket.get_message(), str):
                frames += 1
                events += json.loads(message if message.startswith("[") else f"[{message}]")
    seqs = [event["seq"] for event in events if "seq" in event]
    assert seqs == list(range(1, len(seqs) + 1))
    assert frames < len(events)


@pytest.mark.parametrize(("given", "meant"), [(["sentences"], "sentence"), ("al", "all")])
def test_a_misspelt_name_is_refused(given, meant):
    with pytest.raises(InputError, match=f"run_events.*did you mean.*{meant}"):
        read_message({"type": "start", "run_events": given})


def test_every_documented_event_can_be_listed():
    page = (Path(__file__).parents[2] / "docs/events.md").read_text()
    rows = page.split("| `event` | Additional fields |")[1].split("\n\n")[0].splitlines()[2:]
    documented = {name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert set(get_args(RunEventName)) == documented - {"chunk"} | {*get_args(ChunkKind), "sentence"}
