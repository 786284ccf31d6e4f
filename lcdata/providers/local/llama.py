"""Chat by llama.cpp, through xllamacpp."""

import logging
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import trio

from lcdata.errors import StepError
from lcdata.providers.local import cache
from lcdata.providers.local.threads import Loaded, Turns, count_from_environment, thread_count
from lcdata.providers.protocols import ChatReply, ChatRequest, Message

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
FALLBACK_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_MAX_TOKENS = 512
DEFAULT_TEMPERATURE = 0.2  # small models wander at llama.cpp's 0.8
# A slot keeps its last prompt, so a voice turn's classifier and its answer each read only what is new.
SLOTS = 2


class LlamaChat:
    async def chat(self, request: ChatRequest, on_text: Callable[[str], None]) -> ChatReply:
        server, turns = await _models.get(request.model)
        # Callers queue here and never inside llama.cpp, where they could not be cancelled.
        return await trio.to_thread.run_sync(_generate, server, request, on_text, limiter=turns.limiter())

    async def warm(self, model: str = "", voice: str = "") -> None:
        request = ChatRequest(messages=[Message("user", "Hi")], model=model, max_tokens=1)
        await self.chat(request, lambda text: None)

    def is_cached(self, model: str = "", voice: str = "") -> bool:
        name = model or (FALLBACK_MODEL if _default_was_refused() else DEFAULT_MODEL)
        try:
            source = cache.local_path(name) or name
        except StepError:
            return False
        return bool(_gguf_in(source)) or cache.folder_for("gguf", source).exists()


def gguf_path(model: str = "") -> Path:
    """`fetch_gguf`, for code outside Trio."""
    return trio.run(fetch_gguf, model)


async def fetch_gguf(model: str = "") -> Path:
    """The GGUF file of a model, downloaded and converted first if need be."""
    if model:
        source = cache.local_path(model) or model
        return _gguf_in(source) or min(
            (await cache.fetch("gguf", source)).glob("*.gguf"), default=Path(model)
        )
    if not _default_was_refused():
        try:
            return await fetch_gguf(DEFAULT_MODEL)
        except cache.RefusedError:
            pass
    logging.getLogger("lcdata").warning(
        "The hub refused %s, so the smaller %s answers instead. To ask again, delete %s",
        DEFAULT_MODEL,
        FALLBACK_MODEL,
        _refusal_note(),
    )
    path = await fetch_gguf(FALLBACK_MODEL)
    await trio.Path(_refusal_note()).touch()
    return path


def _refusal_note() -> Path:
    """Remembers a refusal, so that later starts need no network."""
    return cache.cache_dir() / "default-chat-model-refused"


def _default_was_refused() -> bool:
    return _refusal_note().exists() and not cache.folder_for("gguf", DEFAULT_MODEL).exists()


def _gguf_in(source: str | Path) -> Path | None:
    if isinstance(source, str):
        return None
    return source if source.is_file() else min(source.glob("*.gguf"), default=None)


def _load(path: Path) -> tuple[Any, Turns]:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.verbosity = -1
    # The server always listens on a loopback port, though nothing here uses it.
    params.api_keys = [secrets.token_urlsafe()]
    params.ui = False
    params.offline = True
    params.n_threads_http = 1
    params.n_parallel = SLOTS
    params.n_ctx = SLOTS * count_from_environment("LCDATA_LOCAL_CONTEXT", 4096)
    params.slot_prompt_similarity = 0.5  # by default, a shared opening is enough to take over a slot
    params.cache_ram_mib = 256  # for the prompts that lose their slot
    params.n_batch = params.n_ubatch = 32  # a cancel is noticed between batches
    params.fit_params = False
    params.cpuparams.n_threads = thread_count(0.5)  # Piper speaks on the rest
    params.cpuparams_batch.n_threads = thread_count(1)
    params.cpuparams.poll = params.cpuparams_batch.poll = 0
    return xllamacpp.Server(params), Turns(SLOTS)


_models = Loaded("language model", ["xllamacpp", "gguf"], fetch_gguf, _load)


def _body(request: ChatRequest) -> dict[str, Any]:
    system = [{"role": "system", "content": request.system}] if request.system else []
    body = {
        "messages": system + [{"role": turn.role, "content": turn.content} for turn in request.messages],
        "temperature": DEFAULT_TEMPERATURE if request.temperature is None else request.temperature,
        "max_tokens": request.max_tokens or DEFAULT_MAX_TOKENS,
        "stream": True,
        "stream_options": {"include_usage": True},
        "return_progress": True,  # our only chance to stop during a long prompt
    }
    if request.schema is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": {"schema": request.schema}}
    return body


def _generate(server: Any, request: ChatRequest, on_text: Callable[[str], None]) -> ChatReply:
    usage: dict[str, int] = {}
    endings: list[str | None] = []
    stopped_by: list[BaseException] = []

    def receive(chunks: Any) -> bool:
        """True stops the generation. An exception cannot cross llama.cpp, so it is kept for later."""
        try:
            for chunk in chunks if isinstance(chunks, list) else [chunks]:
                trio.from_thread.check_cancelled()
                if "choices" not in chunk:
                    raise _failure(chunk.get("error", chunk))
                usage.update(chunk.get("usage") or {})
                for choice in chunk["choices"]:
                    endings.append(choice.get("finish_reason"))
                    if text := choice["delta"].get("content"):
                        trio.from_thread.run_sync(on_text, text)
        except BaseException as error:
            stopped_by.append(error)
        return bool(stopped_by)

    try:
        server.handle_chat_completions(_body(request), receive)
    except (RuntimeError, ValueError, TypeError) as error:
        raise _failure({"message": str(error)}) from error
    if stopped_by:
        raise stopped_by[0]
    return ChatReply(
        input_tokens=usage.get("prompt_tokens", 0),
        output_tokens=usage.get("completion_tokens", 0),
        cut_off="length" in endings,
    )


def _failure(error: dict[str, Any]) -> StepError:
    if error.get("type") == "exceed_context_size_error":
        return StepError(
            f"The prompt has {error['n_prompt_tokens']} tokens, and the local model's context holds "
            f"{error['n_ctx']}. Shorten the prompt or the history, or raise LCDATA_LOCAL_CONTEXT",
            "input",
        )
    return StepError(f"The local language model could not answer: {error.get('message', error)}", "model")
