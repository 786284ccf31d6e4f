"""What only a fresh interpreter can show."""

import subprocess
import sys

import pytest
import trio

from lcdata.providers.local import llama, piper, whisper

pytest.importorskip("xllamacpp")
PRELUDE = """
import sys, trio
from lcdata.providers.local import llama, piper, whisper
from lcdata.providers.protocols import *
chat, speaker = llama.LlamaChat(None, None), piper.PiperSpeaker(None, None)
transcriber = whisper.WhisperTranscriber(None, None)
"""


def run(script):
    result = subprocess.run([sys.executable, "-c", PRELUDE + script], capture_output=True, timeout=300)
    return result.returncode, result.stdout.decode(), result.stderr.decode()


def test_importing_and_asking_for_the_cache_load_nothing_heavy():
    script = """
chat.is_cached(), speaker.is_cached(), transcriber.is_cached()
print({"numpy", "av", "onnxruntime", "ctranslate2", "xllamacpp", "huggingface_hub"} & set(sys.modules))
"""
    assert run(script) == (0, "set()\n", "")


def test_the_process_is_quiet_and_exits_cleanly_right_after_a_cancel():
    trio.run(llama.fetch_gguf, llama.FALLBACK_MODEL)
    trio.run(whisper._fetch, "tiny")
    trio.run(piper._fetch, piper.DEFAULT_VOICE)
    script = """
async def main():
    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(chat.warm, llama.FALLBACK_MODEL)
            nursery.start_soon(speaker.warm)
    story = ChatRequest(messages=[Message("user", "word " * 4000)], model=llama.FALLBACK_MODEL)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(chat.chat, story, print)
        nursery.start_soon(speaker.speak, SpeakRequest(text="word " * 4000), lambda *chunk: None)
        nursery.start_soon(transcriber.warm, "tiny")
        while not whisper._inference_lock.locked():
            await trio.sleep(0.001)
        nursery.cancel_scope.cancel()
trio.run(main)
"""
    assert run(script) == (0, "", "")
