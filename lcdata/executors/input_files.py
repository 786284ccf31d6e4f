"""Reads the file that an input names: an upload, an http(s) or data: URL, or in a trusted run a path."""

import binascii
import os
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes

import trio

from lcdata.config.settings import MB
from lcdata.engine import Context
from lcdata.errors import StepError
from lcdata.net import Guard, Http, status_error

_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


async def read_input_file(url: str, field: str, noun: str, context: Context) -> bytes:
    """Return the file at `url`. Raises StepError, which names the input `field` and calls the file `noun`."""
    limit = int(context.settings.max_upload_mb * MB)
    if (content := await context.services.clips.load(url)) is not None:
        return content
    scheme = url[:8].lower()
    if scheme.startswith(("http://", "https://")):
        content = await _download(url, field, limit, context)
    elif scheme.startswith("data:"):
        content = await trio.to_thread.run_sync(_decode_data_url, url, field)
    elif context.trusted:
        content = await trio.to_thread.run_sync(_read_file, url, noun, limit)
    else:
        raise StepError(
            f'"{field}" must be an http(s) URL, a data: URL or an upload; a path needs a trusted run', "input"
        )
    if content is None or len(content) > limit:
        raise StepError(f"the {noun} is larger than {limit / MB:g} MB (max_upload_mb)", "limit")
    return content


async def _download(url: str, field: str, limit: int, context: Context) -> bytes | None:
    """Return the body, or None if it is over `limit`."""
    guard = None if context.trusted else Guard(tuple(context.settings.allow_private_hosts), trust_first=False)
    http = context.services.shared.one(Http)
    async with http.stream("GET", url, guard=guard, follow_redirects=True) as response:
        if response.status != 200:
            raise status_error(f"the server of {field}", response.status, response.headers, "")
        try:
            return await response.read(limit)
        except StepError as error:
            if error.code != "limit":
                raise
    return None


def _decode_data_url(url: str, field: str) -> bytes:
    header, _, payload = url.partition(",")
    data = unquote_to_bytes(payload)
    if not header.lower().endswith(";base64"):
        return data
    # Strictly, because a lenient decoder skips what it does not know, which turns the rest into noise.
    data = data.translate(_FROM_URL_SAFE, b" \t\r\n").rstrip(b"=")
    try:
        return binascii.a2b_base64(data + b"=" * (-len(data) % 4), strict_mode=True)
    except ValueError:
        raise StepError(f'the data: URL in "{field}" is not valid base64', "input") from None


def _read_file(url: str, noun: str, limit: int) -> bytes:
    path = Path(unquote(url[7:]) if url.startswith("file://") else os.path.expanduser(url))
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a file")
        with path.open("rb") as file:
            return file.read(limit + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise StepError(f'cannot read the {noun} file "{url:.200}": {cause}', "input") from None
