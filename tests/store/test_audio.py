import base64
import json
import random

import msgspec
import pytest

from lcdata.store import audio
from lcdata.store.audio import without_audio

WAV = base64.b64encode(b"RIFF\x24\x08\0\0WAVEfmt " + bytes(range(200))).decode()
AUDIO = [
    WAV,
    base64.encodebytes(base64.b64decode(WAV)).decode().replace("\n", "\r\n"),
    f"data:audio/wav;base64,{WAV}",
    f"DATA:Audio/wav;base64,{WAV}",
    "data:audio/basic,%00%01",
    "data:video/webm;codecs=vp8,opus;base64,GkXfo59C",
    f"data:application/octet-stream;base64,{WAV}",
    "data:;base64," + base64.b64encode(b"OggS\0\2\0\0").decode(),
    "data:;base64," + base64.b64encode(b"\0\0\0\x1cftypM4A ").decode(),
    "data:;base64," + base64.b64encode(b"\xff\xfb\x90\0").decode(),
]
TEXT = [
    "\x1data:audio/x,",
    "\x1data:audio/x,abc",
    "metadata:video/mp4,1920x1080,30fps",
    "data:audio/wav " * 50,
    "data:audio/wav;base64,",
    "data:audio/wav,is how such a URL starts",
    f'He wrote "data:audio/wav;base64,{WAV}',
    f'data:audio/wav;base64,{WAV}"',
    "data:audio/wav,abc\\",
    "data:audio/wav,abc\\n",
    "data:application/octet-stream;base64," + base64.b64encode(b"%PDF-1.7").decode(),
    "data:image/png;base64,iVBORw0KGgo=",
    f"x{WAV}",
]


@pytest.mark.parametrize("piece", [7, 64, 1_000_000])
def test_a_value_that_is_audio_is_left_out_and_all_else_stays(monkeypatch, piece):
    monkeypatch.setattr(audio, "_CHUNK_BYTES", piece)
    rng = random.Random(piece)
    for _ in range(100):
        values = rng.choices(AUDIO + TEXT, k=8)
        record = {"values": values, "keys": dict.fromkeys(values, 1)}
        wanted = record | {"values": ["(audio is not stored)" if v in AUDIO else v for v in values]}
        assert json.loads(without_audio(msgspec.json.encode(record))) == wanted
