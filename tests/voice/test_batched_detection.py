import trio

from lcdata.config.settings import Settings
from lcdata.providers.local.silero import BATCH_STREAMS, WINDOW, new_detector
from lcdata.voice.protocol import Start
from lcdata.voice.turn_taking import Signal
from lcdata.voice.utterances import UtteranceDetector
from tests.voice.talking import SPEECH, silence

SIZE = WINDOW * 2


async def test_among_many_calls_the_signals_are_the_same_and_an_utterance_ends_without_a_wait(mock_clock):
    await new_detector()
    mock_clock.autojump_threshold = 0

    async def listen(signals):
        def note(signal):
            signals.append((signal, start, trio.current_time() - began))

        detector, pcm = UtteranceDetector(Start(vad=True), Settings(), note), SPEECH + silence(3)
        for start in range(0, len(pcm), SIZE):
            await trio.sleep_until((trio.current_time() // 0.03125 + 1) * 0.03125)
            began = trio.current_time()
            await detector.feed(pcm[start : start + SIZE])

    alone, together = [], [[] for _ in range(BATCH_STREAMS + 2)]
    await listen(alone)
    async with trio.open_nursery() as nursery:
        for signals in together:
            nursery.start_soon(listen, signals)
    for signals in together:
        assert [item[:2] for item in signals] == [item[:2] for item in alone]
        waits = {signal: wait for signal, _, wait in signals}
        assert waits[Signal.STARTED] > 0 == waits[Signal.PAUSED] == waits[Signal.ENDED]
