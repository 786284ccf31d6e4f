"""Transcription by faster-whisper."""

import atexit
import re
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import trio

from lcdata._core.imports import importing
from lcdata._core.offload import RunLimiter
from lcdata.errors import StepError
from lcdata.providers.local import cache
from lcdata.providers.local.cached_model import CachedModelProvider
from lcdata.providers.local.samples import read_samples
from lcdata.providers.local.threads import LoadedModels
from lcdata.providers.protocols import TranscribeRequest, Transcript, Word

if TYPE_CHECKING:
    from lcdata.providers.local.listener import WindowedWhisper

Result = TypeVar("Result")

DEFAULT_MODEL = "openai/whisper-base"
SHORT_NAME = re.compile(r"(?:whisper-)?((?:tiny|base|small|medium)(?:\.en)?|large(?:-v\d)?(?:-turbo)?|turbo)")


class WhisperTranscriber(CachedModelProvider):
    default_model = DEFAULT_MODEL

    async def transcribe(self, request: TranscribeRequest, on_text: Callable[[str], None]) -> Transcript:
        # Before the model, so that bad audio is refused without a download.
        _models.require_packages()
        samples = await read_samples(request)
        whisper = await _models.get(request.model or DEFAULT_MODEL)
        language = whisper.language_code(request.language)
        pieces: list[str] = []
        words: list[Word] = []
        weighted = 0.0  # the sum of each piece's confidence times its length
        position = 0
        while position < len(samples):
            window, position = await trio.to_thread.run_sync(whisper.next_speech, samples, position)
            if window is None:
                continue
            result = await _run_inference(
                partial(whisper.recognize, samples, window, language, request.words)
            )
            if result.transcript.strip():
                language = result.language
                words += result.words
                pieces.append(result.transcript.rstrip() if pieces else result.transcript.strip())
                weighted += len(pieces[-1]) * (result.confidence or 0)
                on_text(pieces[-1])
        text = "".join(pieces)
        return Transcript(
            transcript=text,
            language=language,
            duration=len(samples) / whisper.rate,
            confidence=round(weighted / len(text), 3) if text else None,
            words=words,
        )

    async def warm(self, model: str = "", voice: str = "") -> None:
        whisper = await _models.get(model or DEFAULT_MODEL)
        await _run_inference(whisper.warm)

    @property
    def models(self) -> LoadedModels["WindowedWhisper"]:
        return _models

    def is_on_disk(self, name: str) -> bool:
        source = _source(name)
        return _is_converted(source) or cache.folder_for("whisper", source).exists()


def _source(name: str) -> str | Path:
    if match := SHORT_NAME.fullmatch(name):
        return f"openai/whisper-{'large-v3-turbo' if match[1] == 'turbo' else match[1]}"
    return cache.local_path(name) or name


def _is_converted(source: str | Path) -> bool:
    return isinstance(source, Path) and (source / "model.bin").exists()


async def _fetch(name: str) -> Path:
    source = _source(name)
    if isinstance(source, Path) and source.is_file():
        raise StepError(f"{source} is a file. Name a Whisper folder, in CTranslate2 or safetensors", "model")
    return Path(source) if _is_converted(source) else await cache.fetch("whisper", source)


def _load(path: Path) -> "WindowedWhisper":
    with importing("lcdata.providers.local.listener"):
        from lcdata.providers.local.listener import WindowedWhisper

    return WindowedWhisper(path)


_models = LoadedModels("Whisper model", ["faster_whisper"], _fetch, _load)
_inference = RunLimiter(1)
_inference_lock = threading.Lock()


async def _run_inference(window: Callable[[], Result]) -> Result:
    """Run `window` in a thread. CTranslate2 cannot be interrupted, so after a cancel it keeps the lock."""

    def run() -> Result:
        with _inference_lock:
            trio.from_thread.check_cancelled()
            return window()

    return await trio.to_thread.run_sync(run, abandon_on_cancel=True, limiter=_inference.limiter())


@atexit.register
def _wait_for_window() -> None:
    """Wait at exit for a running window. Ending its thread inside C++ would abort the process."""
    with _inference_lock:
        pass
