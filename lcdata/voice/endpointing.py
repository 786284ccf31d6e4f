"""Judges, at a pause, whether the caller has finished: by the words, and by a turn model if one is set."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from lcdata import providers
from lcdata._core.scopes import FaultBarrier
from lcdata.config.choices import Choice
from lcdata.config.credentials import Environment
from lcdata.engine import Services
from lcdata.errors import LcdataError
from lcdata.providers.protocols import TurnDetector
from lcdata.voice.completeness import is_complete
from lcdata.voice.sounds import Evidence
from lcdata.voice.turn_taking import Verdict

MODEL_TIMEOUT = 0.3  # after this, the words decide alone
_UNFINISHED_BELOW, _FINISHED_ABOVE = 0.5, 0.9

logger = logging.getLogger("lcdata")


class EndOfTurn:
    def __init__(self, services: Services, env: Environment) -> None:
        self._services, self._env = services, env
        self._choice = providers.choose("turn", Choice(), env)
        self._model: TurnDetector | None = None  # while it is loaded and has not failed

    async def run(self) -> None:
        """Load the environment's turn model, if it has one, and own the calls to it until cancelled."""
        if self._env.defaults.turn == Choice():
            return
        async with trio.open_nursery() as self._calls:
            with self._giving_up_on_failure():
                model = await providers.connect(
                    "turn", self._choice.provider, self._env, self._services.shared
                )
                await model.warm(self._choice.model)
                self._model = model
            await trio.sleep_forever()

    async def is_finished(self, transcript: str, pcm: bytes, question: str, evidence: Evidence) -> Verdict:
        """`question` is the reply that the caller is answering."""
        by_words = is_complete(
            transcript, question, evidence.confidence, evidence.language, evidence.intonation
        )
        if by_words is False or (probability := await self._ask_model(pcm)) is None:
            return by_words
        if probability < _UNFINISHED_BELOW:
            return False
        return True if probability > _FINISHED_ABOVE else by_words

    async def _ask_model(self, pcm: bytes) -> float | None:
        """The call is a task of its own, so that a provider that is slow to cancel delays no turn."""
        if (model := self._model) is None:
            return None
        probability, answered, call = None, trio.Event(), trio.CancelScope()

        async def ask() -> None:
            nonlocal probability
            with call, self._giving_up_on_failure():
                probability = float(await model.end_of_turn(pcm, self._choice.model))
            answered.set()

        self._calls.start_soon(ask)
        try:
            with trio.move_on_after(MODEL_TIMEOUT):
                await answered.wait()
        finally:
            call.cancel()
        return probability

    @contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        """Log a failure of the model, and do without it for the rest of the conversation."""
        with FaultBarrier("conversation", mask=self._services.mask) as barrier:
            try:
                yield
            except LcdataError as error:
                self._model = None
                cause = self._services.mask.text(str(error))
                logger.warning("the turn model failed, so the words alone end this call's turns: %s", cause)
        if barrier.error is not None:
            self._model = None
