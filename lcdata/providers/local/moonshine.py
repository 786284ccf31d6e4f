"""English transcription by Moonshine, whose cost follows the audio's length. It gives no word times."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lcdata._core.imports import importing
from lcdata._core.offload import RunLimiter
from lcdata.errors import StepError
from lcdata.providers.local import cache
from lcdata.providers.local.cached_model import CachedModelProvider
from lcdata.providers.local.samples import read_samples
from lcdata.providers.local.threads import LoadedModels
from lcdata.providers.protocols import TranscribeRequest, Transcript

if TYPE_CHECKING:
    from lcdata.providers.local.moonshine_model import Moonshine

DEFAULT_MODEL = "moonshine-base"
SHORT_NAME = re.compile(r"moonshine(?:-(tiny|base))?")


class MoonshineTranscriber(CachedModelProvider):
    default_model = DEFAULT_MODEL

    async def transcribe(self, request: TranscribeRequest, on_text: Callable[[str], None]) -> Transcript:
        # Before the model, so that a bad request is refused without a download.
        if re.split("[-_]", request.language.strip().lower())[0] not in ("", "auto", "en"):
            raise StepError(
                f'Moonshine knows only English, not "{request.language}". '
                'Name a Whisper model, such as "whisper-base"',
                "input",
            )
        _models.require_packages()
        samples = await read_samples(request)
        model = await _models.get(request.model or DEFAULT_MODEL)
        pieces: list[str] = []
        weighted = 0.0  # the sum of each piece's confidence times its length
        position, intonation = 0, None
        while position < len(samples):
            window, position = await trio.to_thread.run_sync(
                model.read_window, samples, position, limiter=_inference.limiter()
            )
            if text := window.transcript:
                pieces.append(f" {text}" if pieces else text)
                weighted += len(pieces[-1]) * (window.confidence or 0)
                intonation = window.intonation
                on_text(pieces[-1])
        text = "".join(pieces)
        return Transcript(
            transcript=text,
            language="en",
            duration=len(samples) / model.rate,
            confidence=round(weighted / len(text), 3) if text else None,
            intonation=intonation,
        )

    async def warm(self, model: str = "", voice: str = "") -> None:
        loaded = await _models.get(model or DEFAULT_MODEL)
        await trio.to_thread.run_sync(loaded.warm, limiter=_inference.limiter())

    @property
    def models(self) -> LoadedModels["Moonshine"]:
        return _models

    def is_on_disk(self, name: str) -> bool:
        source = _source(name)
        return isinstance(source, Path) or cache.folder_for("moonshine", source).exists()


def is_moonshine(name: str) -> bool:
    """Tell a folder by its files, and any other name by the word "moonshine" after its owner."""
    try:
        source = _source(name) if name else ""
    except StepError:
        source = name
    if isinstance(source, Path):
        return _weights_in(source) is not None and not _holds_whisper(source)
    return "moonshine" in source.rpartition("/")[2].lower()


def _holds_whisper(folder: Path) -> bool:
    """A copy of a Whisper repository may hold ONNX files with the same names as Moonshine's."""
    return (folder / "model.bin").exists() or any(folder.glob("model*.safetensors"))


def _source(name: str) -> str | Path:
    if match := SHORT_NAME.fullmatch(name):
        return f"onnx-community/moonshine-{match[1] or 'base'}-ONNX"
    return cache.local_path(name) or name


def _weights_in(folder: Path) -> tuple[Path, Path] | None:
    pairs = ((folder / encoder, folder / decoder) for encoder, decoder in cache.MOONSHINE_FILES)
    return next((pair for pair in pairs if all(map(Path.exists, pair))), None)


async def _fetch(name: str) -> Path:
    source = _source(name)
    return source if isinstance(source, Path) else await cache.fetch("moonshine", source)


def _load(folder: Path) -> "Moonshine":
    with importing("lcdata.providers.local.moonshine_model"):
        from lcdata.providers.local.moonshine_model import Moonshine

    if (weights := _weights_in(folder)) is None:
        raise ValueError("it lacks encoder_model.onnx or decoder_model_merged.onnx")
    return Moonshine(*weights, folder / "tokenizer.json")


_models = LoadedModels("Moonshine model", ["faster_whisper", "onnxruntime", "tokenizers"], _fetch, _load)
_inference = RunLimiter(2)
