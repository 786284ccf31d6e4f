"""Audio input and output for a local conversation: the sound card, or files played in real time."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import trio

from lcdata.config.settings import Settings
from lcdata.errors import InputError, LcdataError, StepError, missing_extra

RATE = 16000
_FRAME_SECONDS = 0.02
_FRAME_BYTES = round(RATE * _FRAME_SECONDS) * 2


class _PlaybackBuffer:
    """The reply audio that waits to be played, and with `recording` also that which was played."""

    def __init__(self) -> None:
        self.queued, self.played = bytearray(), bytearray()
        self.recording = self.in_turn = False

    def next_to_play(self, size: int) -> bytes:
        piece = bytes(self.queued[:size])
        del self.queued[: len(piece)]
        if self.recording:
            self.played += piece
        return piece


class AudioFiles(_PlaybackBuffer):
    def __init__(self, files: list[Path], settings: Settings) -> None:
        """Decode the files, each of which is one utterance. Blocks."""
        super().__init__()
        if not find_spec("av"):
            raise missing_extra("local", "--audio")
        from lcdata.providers.local.decode import decode

        self._utterances, self._silence = [], settings.voice_silence
        for file in files:
            try:
                self._utterances.append(
                    decode(file.read_bytes(), settings.max_audio_duration, lambda: None).tobytes()
                )
            except (OSError, StepError) as error:
                raise InputError(f"--audio {file}: {getattr(error, 'strerror', error)}") from None

    async def run(self, send: Callable[[bytes], None]) -> None:
        due = trio.current_time()
        for pcm in self._utterances:
            pcm += bytes(round(self._silence / _FRAME_SECONDS + 10) * _FRAME_BYTES)
            position = 0
            while position < len(pcm) or self.in_turn or self.queued:
                send(pcm[position : position + _FRAME_BYTES].ljust(_FRAME_BYTES, b"\0"))
                self.next_to_play(_FRAME_BYTES)
                position += _FRAME_BYTES
                await trio.sleep_until(due := due + _FRAME_SECONDS)


class SoundCard(_PlaybackBuffer):
    def __init__(self, barge_in: bool) -> None:
        """Load PortAudio, which blocks. Without `barge_in`, the microphone is muted during playback."""
        super().__init__()
        self._barge_in = barge_in
        try:
            import sounddevice
        except ImportError:
            raise missing_extra("local", "The microphone") from None
        except OSError:
            raise LcdataError(
                "the microphone needs PortAudio (Debian: libportaudio2); or use --audio"
            ) from None
        self._sounddevice = sounddevice

    async def run(self, send: Callable[[bytes], None]) -> None:
        token = trio.lowlevel.current_trio_token()

        def exchange(captured: Any, to_play: Any, *_: Any) -> None:
            piece = self.next_to_play(len(to_play))
            to_play[:] = piece.ljust(len(to_play), b"\0")
            token.run_sync_soon(
                send, bytes(len(captured)) if piece and not self._barge_in else bytes(captured)
            )

        def start() -> Any:
            stream = self._sounddevice.RawStream(
                RATE, _FRAME_BYTES // 2, channels=1, dtype="int16", callback=exchange
            )
            stream.start()
            return stream

        try:
            stream = await trio.to_thread.run_sync(start)
        except self._sounddevice.PortAudioError as error:
            raise LcdataError(f"cannot open the microphone and speaker ({error}); or use --audio") from None
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(stream.close)
