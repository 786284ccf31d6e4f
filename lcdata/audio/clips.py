"""Stores generated audio clips, each under an `audio_url`."""

import tempfile
from typing import Protocol

import trio


class ClipStore(Protocol):
    async def save(self, wav: bytes) -> str:
        """Store the audio, and return its `audio_url`."""

    async def load(self, url: str) -> bytes | None:
        """Return the audio for a URL that `save` returned, or None for any other URL."""


class TemporaryClipStore:
    """For the command line and the library: files in the system's temporary folder, named by their path."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder = folder
        self._saved: set[str] = set()

    async def save(self, wav: bytes) -> str:
        def write() -> str:
            with tempfile.NamedTemporaryFile(
                prefix="lcdata-", suffix=".wav", dir=self._folder, delete=False
            ) as file:
                file.write(wav)
            return file.name

        path = await trio.to_thread.run_sync(write)
        self._saved.add(path)
        return path

    async def load(self, url: str) -> bytes | None:
        try:
            return await trio.Path(url).read_bytes() if url in self._saved else None
        except FileNotFoundError:  # the file is the caller's to move or delete
            return None
