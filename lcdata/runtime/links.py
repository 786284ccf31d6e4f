"""Audio behind unguessable links. It is deleted when it expires, or sooner if space runs out."""

import re
import secrets
import time
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import trio

from lcdata.errors import StepError
from lcdata.settings import MB, Settings, state_folder

ROUTE = "/api/audio/"
NAME = re.compile(r"[\w-]{32}\.(wav|bin)")


def new_name(suffix: str) -> str:
    return f"{secrets.token_urlsafe(24)}.{suffix}"


class Clip(NamedTuple):
    size: int
    made: float
    held: bytes | None = None  # in memory, because the disk would not take it


class Shelf(Protocol):
    fault: str

    async def put(self, audio: bytes, suffix: str) -> str: ...

    async def size(self, name: str) -> int | None: ...

    async def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes | None: ...

    async def sweep_forever(self) -> None: ...


class FileShelf:
    def __init__(self, settings: Settings) -> None:
        """Blocks, to take over what an earlier server left."""
        self.fault = ""
        self._settings, self._folder = settings, Path(settings.state_path, "audio")
        found = [(file.name, file.stat()) for file in self._folder.glob("*") if NAME.fullmatch(file.name)]
        found.sort(key=lambda entry: entry[1].st_mtime)
        self._clips = OrderedDict((name, Clip(stat.st_size, stat.st_mtime)) for name, stat in found)
        self._size = sum(clip.size for clip in self._clips.values())

    async def put(self, audio: bytes, suffix: str) -> str:
        name = new_name(suffix)

        def write() -> Clip:
            try:
                (state_folder(self._settings) / "audio").mkdir(exist_ok=True)
                (self._folder / name).write_bytes(audio)
            except OSError as error:
                self._delete([name])
                self.fault = error.strerror or str(error)
                return Clip(len(audio), time.time(), audio)
            self.fault = ""
            return Clip(len(audio), time.time())

        self._clips[name] = await trio.to_thread.run_sync(write)
        self._size += len(audio)
        await self.sweep()
        return name

    async def size(self, name: str) -> int | None:
        return clip.size if (clip := self._find(name)) else None

    def _find(self, name: str) -> Clip | None:
        clip = self._clips.get(name)
        return None if clip is None or self._has_expired(clip) else clip

    async def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes | None:
        def from_disk() -> bytes | None:
            with suppress(FileNotFoundError), (self._folder / name).open("rb") as file:
                file.seek(start)
                return file.read(-1 if stop is None else stop - start)
            return None

        if (clip := self._find(name)) is None:
            return None
        return await trio.to_thread.run_sync(from_disk) if clip.held is None else clip.held[start:stop]

    async def sweep(self) -> None:
        gone = []
        while self._clips:
            name, clip = next(iter(self._clips.items()))
            crowded = self._size > self._settings.audio_store_mb * MB and len(self._clips) > 1
            if not crowded and not self._has_expired(clip):
                break
            self._size -= self._clips.pop(name).size
            gone.append(name)
        if gone:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self._delete, gone)

    async def sweep_forever(self) -> None:
        while True:
            await self.sweep()
            await trio.sleep(min(60, self._settings.audio_ttl or 60))

    def _has_expired(self, clip: Clip) -> bool:
        return 0 < self._settings.audio_ttl < time.time() - clip.made

    def _delete(self, names: list[str]) -> None:
        for name in names:
            with suppress(OSError):
                (self._folder / name).unlink()


class Links(NamedTuple):
    """A run's `Clips`: the shelf, under the address by which the client knows this server."""

    shelf: Shelf
    origin: str

    async def save(self, wav: bytes, suffix: str = "wav") -> str:
        return f"{self.origin}{ROUTE}{await self.shelf.put(wav, suffix)}"

    async def load(self, url: str) -> bytes | None:
        origin, _, name = url.rpartition(ROUTE)
        audio = await self.shelf.read(name) if NAME.fullmatch(name) else None
        if audio is None and origin == self.origin:
            raise StepError("the audio link has expired (audio_ttl, audio_store_mb)", "input")
        return audio
