"""Sends a step's requests to the first of its candidates that works.

- A step stays with one candidate until that fails, and never returns to one that has failed.
- A candidate that has just failed in any run goes to the end of the order. When its time is up, one request
  probes it, and the others go on avoiding it until that request has ended.
- Only the node type knows what has left, so it decides whether a failed request may be made again.
"""

import logging
import math
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import trio
from msgspec import Struct

from lcdata import providers
from lcdata.config.choices import Choice, Fallback
from lcdata.config.credentials import Environment
from lcdata.engine import Context, Services, Usage
from lcdata.errors import StepError
from lcdata.executors.metering import may_be_billed, record_cut_short, record_failure, record_usage
from lcdata.providers.progress import SpeechTokens, on_progress

SKIP_SECONDS = 30
_MAX_SKIP_SECONDS = 3600
# A fallback with one of these faults is set up wrongly, which is no reason to leave the next one untried.
_SETUP_FAULTS = {"provider", "config", "model", "missing_credentials", "missing_extra"}

T = TypeVar("T")
logger = logging.getLogger("lcdata.failover")


class Candidate(Struct, frozen=True):
    kind: str
    choice: Choice
    first_chunk_timeout: float | None = None
    fallback: Fallback | None = None  # its entry in the list; None for the node's own provider

    def __str__(self) -> str:
        return "/".join(filter(None, (self.choice.provider, self.choice.model)))

    async def connect(self, services: Services, env: Environment) -> Any:
        return await providers.connect(self.kind, self.choice.provider, env, services.shared)


@dataclass
class _Outage:
    until: float
    cause: str
    probing: bool = False


class Outages:
    """The providers and models that have just failed, in any run of this process."""

    def __init__(self) -> None:
        self._outages: dict[Hashable, _Outage] = {}

    def reason_to_skip(self, candidate: Candidate, env: Environment) -> str | None:
        outage = self._outages.get(_outage_key(candidate, env))
        return outage.cause if outage and (outage.probing or trio.current_time() < outage.until) else None

    def preferred(self, candidates: Sequence[Candidate], env: Environment) -> Candidate:
        """Return the first candidate that is not skipped or, if all are, the first."""
        return next((one for one in candidates if self.reason_to_skip(one, env) is None), candidates[0])

    @contextmanager
    def watching(self, candidate: Candidate, env: Environment) -> Iterator[None]:
        """Record how the request inside the block ends. It is the probe, if the candidate is due for one."""
        key = _outage_key(candidate, env)
        known = self._outages.get(key)
        probed = known if known and not known.probing else None
        if probed:
            probed.probing = True
        try:
            yield
        except StepError as error:
            if error.transient:
                seconds = SKIP_SECONDS if error.retry_after is None else error.retry_after
                until = trio.current_time() + min(seconds, _MAX_SKIP_SECONDS)
                if newest := self._outages.get(key):  # its Retry-After still holds
                    until = max(until, newest.until)
                self._outages[key] = _Outage(until, error.code)
            raise
        else:
            # A request that began before the newest failure says nothing about that failure.
            if known and self._outages.get(key) is known:
                del self._outages[key]
        finally:
            if probed:
                probed.probing = False


def _outage_key(candidate: Candidate, env: Environment) -> Hashable:
    # Environments differ in their keys and addresses, so each has its own outages.
    return id(env), candidate.kind, candidate.choice.provider, candidate.choice.model


@dataclass
class Attempt:
    """One request to one candidate."""

    candidate: Candidate
    provider: Any
    _context: Context
    _scope: trio.CancelScope
    has_begun: bool = False
    is_recorded: bool = False
    sent: Usage | None = None  # what is billed if the request is cut short, where that is known
    speech_tokens: SpeechTokens | None = None

    @property
    def model(self) -> str:
        """The name of the model that answers, also if the node names none."""
        return self.candidate.choice.model or self.provider.default_model

    def began(self) -> None:
        """Report a chunk of the answer, which ends the wait that `first_chunk_timeout` limits."""
        if not self.has_begun:
            self.has_begun, self._scope.deadline = True, math.inf

    async def record(self, usage: Usage) -> None:
        """Put the usage of the finished request, and who answered it, on the step's record."""
        self.began()
        self.is_recorded = True
        provider, tokens = self.candidate.choice.provider, self.speech_tokens
        if tokens:
            usage += Usage(tokens.input, tokens.output, tokens.cached)
        await record_usage(
            self._context,
            provider,
            self.model,
            usage,
            chat=self.candidate.kind == "llm",
            audio_tokens=tokens.audio if tokens else 0,
        )

    def record_unbilled(self) -> None:
        """Record who answered a request that an earlier one has paid for."""
        self.began()
        self.is_recorded = True
        self._context.meter(Usage(), 0, self.candidate.choice.provider, self.model)

    async def record_failure(self, error: BaseException) -> None:
        provider, began = self.candidate.choice.provider, self.has_begun
        if self.is_recorded:
            return
        if self.sent is None:
            record_failure(self._context, provider, self.model, error, began)
        elif self.sent != Usage() and may_be_billed(error, began):
            await record_cut_short(self._context, provider, self.model, self.sent)


class PartlySentError(StepError):
    """A request failed after part of its answer had left. Another candidate could serve the next one."""


class Failover:
    """The candidates of one step. Its requests may run concurrently."""

    def __init__(self, context: Context, candidates: Sequence[Candidate]) -> None:
        self._context, self._candidates = context, candidates
        self._outages = context.services.shared.one(Outages)
        self._failures: list[tuple[Candidate, StepError]] = []
        self._remaining = list(candidates)
        self._current: Candidate | None = None
        self._default_models: dict[Candidate, str] = {}  # of those that have failed

    @property
    def preferred(self) -> Candidate:
        """The candidate that would get a request now."""
        return self._current or self._outages.preferred(self._remaining, self._context.env)

    async def request(self, send: Callable[[Attempt], Awaitable[T]], withdraw: Callable[[], bool]) -> T:
        """Return what `send` returns for the first candidate that works, or raise `StepError`.

        After a failure, `withdraw()` discards the partial answer, or returns False if some of it has left.
        """
        while self._remaining:
            if self._candidates[0].kind == "llm":
                self._context.check_budget()
            else:  # a token budget limits only chat
                self._context.check_cost()
            candidate = self._select()
            try:
                return await self._attempt(candidate, send)
            except StepError as error:
                is_unusable = error.code in _SETUP_FAULTS and (candidate.fallback or self._failures)
                if len(self._candidates) == 1 or not (error.transient or is_unusable):
                    raise
                self._give_up(candidate, error)
                if self._remaining and not withdraw():
                    message = f"{candidate} failed after part of its answer had been sent: {error}"
                    raise PartlySentError(message, error.code, transient=error.transient) from None
            await trio.lowlevel.checkpoint_if_cancelled()
        raise self._all_failed()

    def _select(self) -> Candidate:
        if self._current is None:
            self._current = self.preferred
            for skipped in self._remaining[: self._remaining.index(self._current)]:
                cause = self._outages.reason_to_skip(skipped, self._context.env)
                self._warn(f"{skipped} was skipped for {self._current}, as it has just failed ({cause})")
                self._note(skipped, "it had just failed in another request", cause or "", skipped=True)
        return self._current

    async def _attempt(self, candidate: Candidate, send: Callable[[Attempt], Awaitable[T]]) -> T:
        context, timeout = self._context, candidate.first_chunk_timeout
        with self._outages.watching(candidate, context.env):
            provider = await candidate.connect(context.services, context.env)
            with trio.move_on_after(timeout or math.inf) as scope:
                attempt = Attempt(candidate, provider, context, scope)
                try:
                    with on_progress(attempt.began, partial(setattr, attempt, "speech_tokens")):
                        return await send(attempt)
                except BaseException as error:
                    self._default_models[candidate] = attempt.model
                    await attempt.record_failure(error)
                    raise
            message = f"the answer did not begin within {timeout:g}s (first_chunk_timeout)"
            raise StepError(message, "timeout", transient=True)

    def _give_up(self, candidate: Candidate, error: StepError) -> None:
        if candidate is not self._current:  # a concurrent request has already failed on it
            return
        self._remaining.remove(candidate)
        self._failures.append((candidate, error))
        self._current = None
        if self._remaining:
            self._note(candidate, str(error), error.code)
            self._warn(message := f"{candidate} failed: {error}")
            logger.warning("%s: %s", self._context.node.name, self._context.masked(message))

    def _note(self, candidate: Candidate, error: str, code: str, skipped: bool = False) -> None:
        model = candidate.choice.model or self._default_models.get(candidate, "")
        self._context.note_failover(candidate.choice.provider, model, error, code, skipped)

    def _warn(self, message: str) -> None:
        self._context.warn(f'"{self._context.node.name}": {message}')

    def _all_failed(self) -> StepError:
        causes = " ".join(
            f"({n}) {who}: {str(why).rstrip('.')}." for n, (who, why) in enumerate(self._failures, 1)
        )
        transient = [error for _, error in self._failures if error.transient]
        return StepError(
            f"every provider failed. {causes}",
            self._failures[0][1].code,
            transient=bool(transient),
            retry_after=min((error.retry_after or 0 for error in transient), default=0) or None,
        )
