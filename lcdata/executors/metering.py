"""Puts each request to a provider, with its price, on the record of its step and its run.

Call `Context.check_cost` before a request, and `record_usage` or `record_failure` after it.
"""

import trio
from msgspec.structs import astuple

from lcdata.config.credentials import Environment
from lcdata.engine import Context, Services, Usage
from lcdata.errors import StepError
from lcdata.providers import prices
from lcdata.providers.protocols import ChatReply

# A provider that fails in one of these ways has generated tokens, even if none of them was text.
_CODES_AFTER_WORK = ("cut_off", "refused", "timeout")
_MAX_COUNT = 10**12  # a faulty server can report any number


def usage_of(reply: ChatReply) -> Usage:
    return Usage(
        reply.input_tokens,
        reply.output_tokens,
        reply.cached_tokens,
        reply.cache_write_tokens,
        reply.reasoning_tokens,
    )


async def record_usage(
    context: Context, provider: str, model: str, usage: Usage, *, chat: bool = True, audio_tokens: int = 0
) -> None:
    """Record a request that was answered. An empty `usage` means that the provider reported none.

    `audio_tokens` are those of the output tokens that were speech.
    """
    usage = Usage(*(min(max(0, count), _MAX_COUNT) for count in astuple(usage)))
    cost = await _cost(context, provider, model, usage, min(max(0, audio_tokens), usage.output_tokens))
    context.meter(usage, cost, provider, model, chat=chat)


async def record_cut_short(context: Context, provider: str, model: str, sent: Usage) -> None:
    """Record a speech request that was cancelled or broke off, by the text or audio that it had been sent."""
    if prices.is_free(provider, model, context.env, context.settings):
        return
    cost = await _cost(context, provider, model, sent)
    context.meter(sent + Usage(unreported_requests=int(cost is None)), cost, provider, model)


async def _cost(
    context: Context, provider: str, model: str, usage: Usage, audio_tokens: int = 0
) -> float | None:
    env, settings, shared = context.env, context.settings, context.services.shared
    with trio.CancelScope(shield=True):  # it has been billed, even if a cancel comes while the prices load
        cost = await prices.cost_of(provider, model, usage, env, settings, shared, audio_tokens)
    return cost  # noqa: RET504 (a type checker takes the scope for one that may end early)


async def warm(services: Services, env: Environment, provider: str, model: str) -> None:
    """Load the model's price, so that no run waits for that."""
    await prices.warm(provider, model, env, services.settings, services.shared)


def record_failure(context: Context, provider: str, model: str, error: BaseException, began: bool) -> None:
    """Record a request that raised `error`, which may be `Cancelled`, and so reported no usage.

    `began` says whether any of its answer had arrived. If it may have been billed, the cost becomes unknown.
    """
    if may_be_billed(error, began) and not prices.is_free(provider, model, context.env, context.settings):
        context.meter(Usage(unreported_requests=1), None, provider, model)


def may_be_billed(error: BaseException, began: bool) -> bool:
    return began or not isinstance(error, StepError) or error.code in _CODES_AFTER_WORK
