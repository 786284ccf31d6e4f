"""A turn for which no run starts gets the apology, and that is no way round the limit that refused it."""

from functools import partial

import pytest

from lcdata.voice import dialogue
from tests.doubles.chat import Status
from tests.server.test_public_tokens import public
from tests.servers import until
from tests.voice.calls import APOLOGY, GREETING, front_desk, hear_out, said, spoken
from tests.voice.talking import talking

ONE_TURN = {"rate_limit_rps": 0.001, "rate_limit_burst": 3}  # the socket and its start count too


@pytest.fixture
def desk(tmp_path, no_real_credentials, monkeypatch):
    monkeypatch.setattr(dialogue, "_APOLOGY_INTERVAL", 0)
    return partial(front_desk, tmp_path, no_real_credentials)


async def tell(talker, text="Hi"):
    await talker.send("text", text=text)
    await hear_out(talker)


def syntheses(w):
    return str(w.tts.spoken).count("Sorry")


async def test_refused_turns_hear_one_synthesis_again(desk):
    async with desk("Fine.", **ONE_TURN) as w, talking(w.server, "desk", sample_rate=24000) as talker:
        await hear_out(talker)
        for _ in range(3):
            await tell(talker)
        assert [error["code"] for error in talker.all("error")] == ["busy", "busy"]
        assert spoken(talker) == [GREETING, "Fine.", APOLOGY, APOLOGY]
        *_, first, second = talker.audio_by_run().values()
        assert first == second and (syntheses(w), len(w.model.asked)) == (1, 1)
        await talker.send("stop")
        await until(w.reports)
        assert said(w.reports()[0]["transcript"])[-2:] == [("assistant", APOLOGY)] * 2


async def test_interrupting_the_apology_starts_no_more_syntheses_or_runs(desk, monkeypatch):
    monkeypatch.setattr(dialogue, "_APOLOGY_INTERVAL", 999)
    async with desk("Fine.", **ONE_TURN) as w, talking(w.server, "desk") as talker:
        await hear_out(talker)
        await tell(talker)
        await talker.send("text", text="Hi")
        await talker.next("run_started")
        for _ in range(10):
            await talker.send("text", text="Hi")
            await talker.next("error", code="busy")
        await until(lambda: not w.server.runtime.active)
        assert (syntheses(w), len(talker.all("run_started"))) == (1, 3)


async def test_a_failed_turn_that_used_up_the_limit_gets_the_apology(desk):
    async with desk(Status(400), **ONE_TURN) as w, talking(w.server, "desk") as talker:
        await hear_out(talker)
        await tell(talker)
        assert spoken(talker) == [GREETING, APOLOGY]


async def test_a_public_caller_past_the_limit_gets_the_apology(desk):
    async with desk("Fine.") as w, talking(w.server, "desk", public("desk", turns_per_minute=1)) as talker:
        await hear_out(talker)
        for _ in range(9):  # more than its limit on runs, too
            await tell(talker)
        assert [chunk["text"] for chunk in talker.all("chunk")][-1] == APOLOGY
        assert (len(talker.audio_by_run()), syntheses(w), len(w.model.asked)) == (10, 1, 1)


@pytest.mark.parametrize("speak", [True, False])
async def test_a_turn_while_the_server_drains_gets_the_apology(desk, speak):
    async with desk() as w, talking(w.server, "desk", speak=speak) as talker:
        await hear_out(talker)
        w.server.runtime.accepting = False
        await tell(talker)
        texts = [chunk["data"] for chunk in talker.all("chunk") if chunk["kind"] == "text"]
        assert (spoken(talker) if speak else texts) == [GREETING, APOLOGY]
