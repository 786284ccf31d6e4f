"""Leaves audio out of an encoded record, since it is large and is someone's voice."""

import re
import string

PLACEHOLDER = b'"(audio is not stored)"'

# No single call reads more than this, so that other threads can take the interpreter's lock in between.
_CHUNK_BYTES = 1_000_000
_MAX_PREFIX_BYTES = 300
_WAV = rb"UklGR[\w+/]{6}XQVZF"
# In base64, the first bytes of WAV, MP3 with a tag, MP3 or AAC without one, Ogg, FLAC, WebM and MP4.
_SIGNATURE = _WAV + rb"|SUQz|//[\w+/]|T2dnU|ZkxhQ|GkXfo|AAAA[\w+/][GW]Z0eX"
# A JSON string that starts as audio. No closing quote is followed by a letter, so this one opens a string.
_AUDIO_PREFIX = re.compile(
    rb'"(?<!\\")(?:(?i:data:(?:audio/|video/|application/ogg))(?:[^"\\]{0,200}?;base64|[^,"\\]{0,200}),'
    rb"|(?i:data:(?:application/octet-stream)?;base64,)(?=" + _SIGNATURE + rb")|" + _WAV + rb")"
)
_PAYLOAD_CHARS = (string.ascii_letters + string.digits + "_+/=%.~-").encode()


def without_audio(record: bytes) -> bytes:
    """Return the JSON with a placeholder for each value that is a `data:` URL of audio, or WAV in base64.

    A key, and a string that holds anything besides the audio, stay as they are. The time taken is linear.
    """
    view, parts, copied = memoryview(record), [], 0
    for offset in range(0, len(record), _CHUNK_BYTES):
        for found in _AUDIO_PREFIX.finditer(record, offset, offset + _CHUNK_BYTES + _MAX_PREFIX_BYTES):
            end = record.find(b'"', found.end())
            is_value = record[end + 1 : end + 2] != b":"
            if found.start() < offset + _CHUNK_BYTES and is_value and _is_payload(record, found.end(), end):
                parts += [view[copied : found.start()], memoryview(PLACEHOLDER)]
                copied = end + 1
    return b"".join([*parts, view[copied:]]) if parts else record


def _is_payload(record: bytes, start: int, end: int) -> bool:
    """Tell whether the range is base64 or percent-encoded data, which may be wrapped into lines."""
    if end <= start:
        return False
    while start < end:
        stop = min(start + _CHUNK_BYTES, end)
        stop += stop < end and record[stop - 1 : stop] == b"\\"  # keep an escape in one piece
        if record[start:stop].replace(b"\\n", b"").replace(b"\\r", b"").translate(None, _PAYLOAD_CHARS):
            return False
        start = stop
    return True
