"""Files that come in a multipart form, and their storing for the run that reads them."""

import io
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import trio
from quart import request
from werkzeug.datastructures import MultiDict
from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.formparser import FormDataParser

from lcdata.engine import Run
from lcdata.errors import InputError
from lcdata.runtime.audio_store import AudioLinks, new_name

MULTIPART = "multipart/form-data"
_MAX_PARTS = 32


async def parse_form(body: bytes) -> tuple[MultiDict[str, str], MultiDict[str, bytes]]:
    """Return the text fields and the files in the current request's `body`. Raises InputError."""
    parser = FormDataParser(lambda *_, **__: io.BytesIO(), silent=False, max_form_parts=_MAX_PARTS)
    try:
        _, form, parts = await trio.to_thread.run_sync(
            parser.parse, io.BytesIO(body), request.mimetype, len(body), dict(request.mimetype_params)
        )
    except (ValueError, LookupError, RequestEntityTooLarge):
        raise InputError(f"the body is no valid form of up to {_MAX_PARTS} parts") from None
    files: MultiDict[str, bytes] = MultiDict()
    for name, part in parts.items(multi=True):
        # A browser sends a part with neither for a field in which no file was chosen.
        if (content := part.read()) or part.filename:
            files.add(name, content)
    return form, files


class Uploads:
    """One request's files. Each has its URL at once, and is stored only for a run that is accepted."""

    def __init__(self, links: AudioLinks) -> None:
        self._links = links
        self._files: dict[str, bytes] = {}

    def add(self, content: bytes) -> str:
        """Return the URL that the file will have."""
        self._files[name := new_name("bin")] = content
        return self._links.url_of(name)

    @asynccontextmanager
    async def stored_for(self, run: Run) -> AsyncIterator[None]:
        """Store the files for a run that the block submits, and keep them until it ends.

        Raises BusyError if there is no room, or StoreError. If the block raises, they are deleted.
        """
        durable = run.journal is not None or run.spec.node in run.catalog.durable
        async with AsyncExitStack() as stack:
            for name, content in self._files.items():
                await stack.enter_async_context(self._links.store.upload(name, content, run.id, durable))
            yield
