"""A turn model beside the words. The clock is virtual."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from lcdata import providers
from lcdata._core.masking import Mask
from lcdata._core.resources import ResourceCache
from lcdata.config.choices import Choice, Defaults
from lcdata.config.credentials import Environment
from lcdata.errors import ConfigError, StepError
from lcdata.plugin import Provider
from lcdata.voice.endpointing import MODEL_TIMEOUT, EndOfTurn
from lcdata.voice.sounds import Evidence

WORDS = {"Why is the sky blue?": True, "Ich möchte.": None, "My name is.": False}


@asynccontextmanager
async def judging(monkeypatch, end_of_turn, warm=trio.lowlevel.checkpoint, provider="local"):
    class Model(Provider):
        async def warm(self, model="", voice=""):
            await warm()

        async def end_of_turn(self, pcm, model=""):
            return await end_of_turn()

    async def connect(kind, name, env, shared):
        return Model(env, shared)

    monkeypatch.setattr(providers, "connect", connect)
    env = Environment(defaults=Defaults(turn=Choice(provider=provider)))
    judge = EndOfTurn(SimpleNamespace(shared=ResourceCache(), mask=Mask([])), env)

    async def verdicts():
        return [await judge.is_finished(text, b"", "", Evidence(1000)) for text in WORDS]

    async with trio.open_nursery() as nursery:
        nursery.start_soon(judge.run)
        await trio.testing.wait_all_tasks_blocked()
        yield verdicts
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize(
    ("provider", "probability", "expected"),
    [
        ("local", 0.1, [False, False, False]),
        ("local", 0.7, [True, None, False]),
        ("local", 0.95, [True, True, False]),
        ("", 0.1, [True, None, False]),
    ],
)
async def test_a_model_that_is_set_adds_to_the_words(monkeypatch, provider, probability, expected):
    async def answer():
        return probability

    async with judging(monkeypatch, answer, provider=provider) as verdicts:
        assert await verdicts() == expected


@pytest.mark.parametrize("error", [StepError("no such model"), ValueError("no such model"), SystemExit(1)])
@pytest.mark.parametrize("where", ["loading", "judging"])
async def test_a_model_that_fails_is_logged_once_and_the_words_decide(monkeypatch, caplog, error, where):
    async def fail():
        raise error

    async with judging(monkeypatch, fail, *[fail][: where == "loading"]) as verdicts:
        assert await verdicts() == [*WORDS.values()]
    assert len(caplog.records) == 1


async def test_a_model_that_is_still_loading_delays_nothing(monkeypatch, autojump_clock):
    async with judging(monkeypatch, trio.sleep_forever, warm=trio.sleep_forever) as verdicts:
        assert (await verdicts(), trio.current_time()) == ([*WORDS.values()], 0)


async def test_a_slow_model_is_not_waited_for_even_if_it_ignores_the_cancel(monkeypatch, autojump_clock):
    async def slow():
        with trio.CancelScope(shield=True):
            await trio.sleep(60)
        return 0

    async with judging(monkeypatch, slow) as verdicts:
        assert (await verdicts(), trio.current_time()) == ([*WORDS.values()], 2 * MODEL_TIMEOUT)


def test_an_unknown_provider_is_found_at_load():
    with pytest.raises(ConfigError, match=r'defaults\.turn: unknown provider "locl".*local'):
        providers.check_defaults("default", Environment(defaults=Defaults(turn=Choice(provider="locl"))))
