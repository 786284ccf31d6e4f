"""Audio and uploaded files behind unguessable links.

A clip is deleted when it expires, or sooner if space runs out, unless it is pinned. A run pins the clips that
it was given and those that it makes, until it ends. A durable run also holds them in its journal's
database, which outlasts the process.
"""

import os
import re
import secrets
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import trio

from lcdata._core.faults import CURRENT_RUN
from lcdata.config.settings import MB, Settings, state_folder
from lcdata.errors import BusyError, StepError, StoreError

ROUTE = "/api/audio/"
NAME = re.compile(r"[\w-]{32}\.(wav|bin)")
# A clip that a run makes cannot be refused. It is pinned until pins take this many times `audio_store_mb`.
PIN_OVERDRAFT = 2
_LONGEST_LINK = 2000


def new_name(suffix: str) -> str:
    return f"{secrets.token_urlsafe(24)}.{suffix}"


def names_in(values: Iterable[object]) -> list[str]:
    """Return the name of the clip behind each value that is an audio link."""
    texts = (value for value in values if isinstance(value, str) and len(value) < _LONGEST_LINK)
    names = (text.strip().rpartition(ROUTE)[2] for text in texts if ROUTE in text)
    return [name for name in names if NAME.fullmatch(name)]


def require_room(size: int, pinned: int, settings: Settings) -> None:
    """Raise BusyError unless an upload fits beside the pinned clips. One that is alone always fits."""
    if pinned and pinned + size > settings.audio_store_mb * MB:
        raise BusyError(
            f"the upload cannot be kept: runs that have not ended hold {pinned / MB:.3g} MB of files, and "
            f"the store takes {settings.audio_store_mb:g} MB (audio_store_mb); try again shortly"
        )


class Clip(NamedTuple):
    size: int
    made: float
    held: bytes | None = None  # in memory, because the disk would not take it


class AudioStore(Protocol):
    fault: str

    async def put(self, audio: bytes, suffix: str, run_id: str = "") -> str:
        """Store a clip, pinned for the run that made it, and return its name."""

    def upload(
        self, name: str, audio: bytes, run_id: str, durable: bool = False
    ) -> AbstractAsyncContextManager[None]:
        """Store a clip for a run that the block submits. Raises BusyError if pinned clips leave no room.

        If the block raises, the clip is deleted and no other has been evicted. Otherwise it stays pinned.
        For a `durable` run it must reach the disk, or this raises StoreError.
        """

    async def pin(self, names: list[str], run_id: str) -> None:
        """Keep those of the clips that exist until the run has ended."""

    async def size(self, name: str) -> int | None: ...

    async def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes | None: ...

    async def delete(self, names: list[str]) -> None: ...

    async def sweep_forever(self) -> None: ...


class FileAudioStore:
    def __init__(
        self,
        settings: Settings,
        is_active: Callable[[str], bool],
        held_among: Callable[[list[str]], Awaitable[set[str]]],
    ) -> None:
        """Index the clips that an earlier server left. Blocks.

        `is_active` tells if a run is going here, and `held_among` which of some clips durable runs hold.
        """
        self.fault = ""
        self._settings, self._folder = settings, Path(settings.state_path, "audio")
        found = [(file.name, file.stat()) for file in self._folder.glob("*") if NAME.fullmatch(file.name)]
        found.sort(key=lambda entry: entry[1].st_mtime)
        self._clips = OrderedDict((name, Clip(stat.st_size, stat.st_mtime)) for name, stat in found)
        self._size = sum(clip.size for clip in self._clips.values())  # without the pending uploads
        self._is_active, self._held_among = is_active, held_among
        self._held: set[str] = set()  # by durable runs, as of the last look; the others are looked up
        self._pins: dict[str, set[str]] = {}  # the ids of the runs that pinned each clip
        self._pending: dict[str, int] = {}  # the size of each upload whose run is not yet accepted

    async def put(self, audio: bytes, suffix: str, run_id: str = "") -> str:
        name = new_name(suffix)
        self._clips[name] = await trio.to_thread.run_sync(self._write, name, audio)
        self._size += len(audio)
        if run_id and self._pinned_size() + len(audio) <= PIN_OVERDRAFT * self._settings.audio_store_mb * MB:
            self._pins[name] = {run_id}
        await self.sweep()
        return name

    @asynccontextmanager
    async def upload(
        self, name: str, audio: bytes, run_id: str, durable: bool = False
    ) -> AsyncIterator[None]:
        if self._size + sum(self._pending.values()) + len(audio) > self._settings.audio_store_mb * MB:
            self._held = await self._held_among(list(self._clips))
        require_room(len(audio), self._pinned_size(), self._settings)
        self._pending[name] = len(audio)
        try:
            self._clips[name] = await trio.to_thread.run_sync(self._write, name, audio, durable)
            if durable and self._clips[name].held is not None:
                raise StoreError(f"the upload cannot be stored: {self.fault}")
            yield
        except BaseException:
            self._clips.pop(name, None)
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self._delete, [name])
            raise
        finally:
            del self._pending[name]
        self._pins[name] = {run_id}
        self._size += len(audio)
        await self.sweep()

    async def pin(self, names: list[str], run_id: str) -> None:
        for name in names:
            if await self._find(name):
                self._pins.setdefault(name, set()).add(run_id)

    async def size(self, name: str) -> int | None:
        return clip.size if (clip := await self._find(name)) else None

    async def _find(self, name: str) -> Clip | None:
        if name not in self._clips and await self._held_among([name]):  # `FolderLinks` has written it
            with suppress(OSError):
                stat = await trio.Path(self._folder, name).stat()
                self._size += stat.st_size * (name not in self._clips)
                self._clips[name] = Clip(stat.st_size, stat.st_mtime)
        expired = name in self._clips and self._has_expired(self._clips[name]) and not self._is_pinned(name)
        return None if expired and not await self._held_among([name]) else self._clips.get(name)

    async def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes | None:
        def from_disk() -> bytes | None:
            with suppress(FileNotFoundError), (self._folder / name).open("rb") as file:
                file.seek(start)
                return file.read(-1 if stop is None else stop - start)
            return None

        if (clip := await self._find(name)) is None:
            return None
        return await trio.to_thread.run_sync(from_disk) if clip.held is None else clip.held[start:stop]

    async def delete(self, names: list[str]) -> None:
        for name in self._clips.keys() & names:
            self._size -= self._clips.pop(name).size
            self._pins.pop(name, None)
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._delete, names)

    async def sweep(self) -> None:
        # While the journal cannot be read, any clip may be needed.
        with trio.CancelScope(shield=True), suppress(StoreError):
            while names := self._to_evict():
                held = await self._held_among(names)
                self._held |= held
                await self.delete([name for name in names if name not in held and not self._is_pinned(name)])

    def _to_evict(self) -> list[str]:
        names, size, newest = [], self._size, next(reversed(self._clips), None)
        for name, clip in self._clips.items():
            crowded = size > self._settings.audio_store_mb * MB and name != newest
            if not crowded and not self._has_expired(clip):
                break
            if name not in self._held and not self._is_pinned(name):
                size -= clip.size
                names.append(name)
        return names

    async def sweep_forever(self) -> None:
        while True:
            self._held.clear()
            await self.sweep()
            await trio.sleep(min(60, self._settings.audio_ttl or 60))

    def _is_pinned(self, name: str) -> bool:
        return name in self._pending or any(map(self._is_active, self._pins.get(name, ())))

    def _pinned_size(self) -> int:
        self._pins = {name: ids for name, ids in self._pins.items() if any(map(self._is_active, ids))}
        names = (self._held | self._pins.keys()) - self._pending.keys()
        stored = sum(self._clips[name].size for name in names if name in self._clips)
        return stored + sum(self._pending.values())

    def _write(self, name: str, audio: bytes, flush: bool = False) -> Clip:
        try:
            (state_folder(self._settings) / "audio").mkdir(exist_ok=True)
            with (self._folder / name).open("wb") as file:
                file.write(audio)
                if flush:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            self._delete([name])
            self.fault = error.strerror or str(error)
            return Clip(len(audio), time.time(), audio)
        self.fault = ""
        return Clip(len(audio), time.time())

    def _has_expired(self, clip: Clip) -> bool:
        return 0 < self._settings.audio_ttl < time.time() - clip.made

    def _delete(self, names: list[str]) -> None:
        for name in names:
            with suppress(OSError):
                (self._folder / name).unlink()


class AudioLinks(NamedTuple):
    """A run's `ClipStore`: the audio store, under the address by which the client knows this server."""

    store: AudioStore
    origin: str

    def url_of(self, name: str) -> str:
        return f"{self.origin}{ROUTE}{name}"

    async def save(self, wav: bytes) -> str:
        run = CURRENT_RUN.get()
        return self.url_of(await self.store.put(wav, "wav", run.run_id if run else ""))

    async def load(self, url: str) -> bytes | None:
        origin, _, name = url.rpartition(ROUTE)
        audio = await self.store.read(name) if NAME.fullmatch(name) else None
        if audio is None and origin == self.origin:
            raise StepError("the link has expired (audio_ttl, audio_store_mb)", "input")
        return audio


class FolderLinks(NamedTuple):
    """The `ClipStore` of a server's durable run that goes on outside it, as under `lcdata resume`."""

    settings: Settings
    origin: str

    async def save(self, wav: bytes) -> str:
        folder, name = await trio.to_thread.run_sync(state_folder, self.settings), new_name("wav")
        await trio.Path(folder, "audio").mkdir(exist_ok=True)
        await trio.Path(folder, "audio", name).write_bytes(wav)
        return f"{self.origin}{ROUTE}{name}"

    async def load(self, url: str) -> bytes | None:
        for name in names_in([url]):
            with suppress(FileNotFoundError):
                return await trio.Path(self.settings.state_path, "audio", name).read_bytes()
        return None
