"""Many streams at once, half of them cancelled at a random moment, leave nothing behind."""

import random
import resource

import pytest
import trio

from lcdata.net import Http
from lcdata.providers.protocols import ChatRequest, Message
from tests.doubles.chat import Pause, serve_chat

STREAMS = 500


@pytest.fixture(autouse=True)
def enough_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4 * STREAMS), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


async def wave(chat, model, seed):
    """No stream ends before all that are kept have begun, so a lost slot would hold the wave up."""
    rng, all_begun = random.Random(seed), trio.Event()
    to_cancel = set(rng.sample(range(STREAMS), STREAMS // 2))
    got_text = {index: trio.Event() for index in to_cancel if rng.random() < 0.5}
    begun, answers, cancelled = set(), [], []
    model.replies = [
        lambda asked: ["a", Pause() if int(asked.question) in to_cancel else Pause(all_begun), "b"]
    ]

    async def stream(index, scope):
        pieces = []

        def on_text(piece):
            pieces.append(piece)
            begun.add(index)
            if index in got_text:
                got_text[index].set()
            if len(begun - to_cancel) == STREAMS - len(to_cancel):
                all_begun.set()

        with scope:
            await chat.chat(ChatRequest(messages=[Message("user", str(index))]), on_text)
            answers.append("".join(pieces))
        cancelled.append(scope.cancelled_caught)

    async def cancel(index, scope, ticks):
        if index in got_text:  # the others stop anywhere from before the connect to the reply
            await got_text[index].wait()
        for _ in range(ticks):
            await trio.lowlevel.checkpoint()
        scope.cancel()

    async with trio.open_nursery() as nursery:
        for index in range(STREAMS):
            nursery.start_soon(stream, index, scope := trio.CancelScope())
            if index in to_cancel:
                nursery.start_soon(cancel, index, scope, rng.randrange(40))
    assert (answers, sum(cancelled)) == (["ab"] * (STREAMS // 2), STREAMS // 2)
    assert 0 < len(begun & to_cancel) < len(to_cancel)


async def idle_connections(chat, provider):
    if provider == "ollama":
        return len((await chat.shared.one(Http).warm()).pool._idle)
    pooled = chat._client._client
    assert not pooled._busy
    pools = [client._transport._pool for _, client in pooled._idle]
    assert not any(pool._requests for pool in pools)
    assert all([connection.is_idle() for connection in pool.connections] == [True] for pool in pools)
    return len(pools)


async def test_two_waves_leak_no_socket_and_no_slot(client, provider):
    with trio.fail_after(300):
        async with serve_chat() as model:
            async with client(provider, model.environment(provider)) as chat:
                for seed in (1, 2):
                    await wave(chat, model, seed)
                    idle = await idle_connections(chat, provider)
                    await model.server.wait_closed(but=idle)
                    assert 0 < idle <= 128
            await model.server.wait_closed()
