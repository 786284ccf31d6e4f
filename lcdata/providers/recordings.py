"""Identifies and checks an audio file, without decoding it, before it is sent for transcription."""

import io
import re
import wave
from typing import NamedTuple

from lcdata.errors import StepError
from lcdata.providers.protocols import TranscribeRequest

# How a file starts, its suffix and its type. An address or an upload's name may say otherwise.
_FORMATS = [
    (rb"(?:RIFF|RF64)....WAVE", "wav", "audio/wav"),
    (rb"OggS", "ogg", "audio/ogg"),
    (rb"fLaC", "flac", "audio/flac"),
    (rb"....ftyp", "m4a", "audio/mp4"),
    (rb"\x1a\x45\xdf\xa3", "webm", "audio/webm"),
    (rb"FORM....AIF", "aiff", "audio/aiff"),
    (rb"#!AMR", "amr", "audio/amr"),
    (rb"\xff[\xf0\xf1\xf8\xf9]", "aac", "audio/aac"),
    (rb"ID3|\xff[\xe2-\xff]", "mp3", "audio/mpeg"),
    (rb"", "bin", "application/octet-stream"),
]


class Recording(NamedTuple):
    name: str
    content_type: str
    seconds: float | None  # known only for a WAV


def inspect_recording(
    request: TranscribeRequest, provider_name: str, max_mib: int | None = None
) -> Recording:
    """Detect the audio's format and duration. Raises StepError if it is empty, too large or too long."""
    audio = request.audio
    if not audio:
        raise StepError("the audio is empty; send a whole WAV, MP3, OGG, FLAC, M4A or WebM file", "input")
    if max_mib and len(audio) > max_mib * 2**20:
        raise StepError(
            f"the audio is larger than the {max_mib} MiB that {provider_name} takes; compress or split it",
            "limit",
        )
    suffix, content_type = next(rest for start, *rest in _FORMATS if re.match(start, audio, re.DOTALL))
    seconds = _wav_seconds(audio)
    if seconds and seconds > request.max_seconds:
        raise StepError(
            f"the audio is longer than {request.max_seconds:g} seconds (max_audio_duration); split it",
            "limit",
        )
    return Recording(f"audio.{suffix}", content_type, seconds)


def _wav_seconds(audio: bytes) -> float | None:
    try:
        with wave.open(io.BytesIO(audio)) as file:
            # A WAV that was written to a pipe claims the largest length there is, or none.
            frames = min(file.getnframes(), len(audio) // (file.getnchannels() * file.getsampwidth()))
            return round(frames / file.getframerate(), 3) or None
    except (wave.Error, EOFError, RuntimeError, ZeroDivisionError):
        return None
