"""Loopback doubles of the speech services' sockets. What the real ones would refuse fails the test."""

import base64
import json
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qsl

import trio
from trio_websocket import ConnectionClosed, serve_websocket

from lcdata._core.scopes import unwrapping_nursery
from tests.doubles.speech import KEY, RATE, pcm_of


class Sockets:
    @asynccontextmanager
    async def serving(self):
        self.connections = self.open = 0
        async with unwrapping_nursery() as nursery:
            server = await nursery.start(partial(serve_websocket, self._handle, "127.0.0.1", 0, None))
            self.url = f"http://127.0.0.1:{server.port}"
            yield self
            nursery.cancel_scope.cancel()

    async def _handle(self, request):
        path, _, query = request.path.partition("?")
        self.check(path, dict(parse_qsl(query)), {k.decode(): v.decode() for k, v in request.headers})
        socket = await request.accept()
        self.connections += 1
        self.open += 1
        try:
            async with trio.open_nursery() as nursery:
                with suppress(ConnectionClosed):
                    await self.answer(socket, nursery)
                nursery.cancel_scope.cancel()
        finally:
            self.open -= 1


@dataclass
class LiveDeepgram(Sockets):
    transcript: str = "Why is the sky blue?"
    hearing: float = 0  # seconds before the answer to Finalize
    answers_finalize: bool = True
    received: int = 0  # bytes of audio

    @property
    def credentials(self):
        return {"deepgramKey": KEY, "deepgramBaseUrl": self.url}

    def check(self, path, query, headers):
        assert (path, headers["authorization"]) == ("/v1/listen", f"Token {KEY}")
        assert (query["encoding"], query["sample_rate"], query["interim_results"]) == (
            "linear16",
            "16000",
            "true",
        )
        assert "detect_language" not in query

    async def answer(self, socket, nursery):
        seconds = settled = 0

        async def results(text, final, **more):
            channel = {"alternatives": [{"transcript": text, "confidence": 0.9, "words": []}]}
            fields = {"start": settled, "duration": seconds - settled, "is_final": final, "channel": channel}
            await socket.send_message(json.dumps({"type": "Results", **fields, **more}))

        await socket.send_message('{"type": "SpeechStarted", "channel": [0], "timestamp": 0}')
        while True:
            message = await socket.get_message()
            if isinstance(message, bytes):
                assert message and len(message) % 2 == 0
                first, seconds = not seconds, seconds + len(message) / 32000
                self.received += len(message)
                if first:
                    await results(self.transcript.split()[0], False)
                    if not self.answers_finalize:
                        await results(self.transcript, True)
            elif (kind := json.loads(message)["type"]) == "Finalize" and self.answers_finalize:
                await trio.sleep(self.hearing)
                await results("" if settled else self.transcript, True, from_finalize=True)
                settled = seconds
            elif kind == "CloseStream":
                return await socket.send_message('{"type": "Metadata"}')
            else:
                assert kind in ("KeepAlive", "Finalize")


@dataclass
class LiveElevenLabs(Sockets):
    first_audio: float = 0
    pace: float = float("inf")  # seconds of audio sent in a second; 0 stalls after the first chunk
    chunk_bytes: int = 4800
    silent: bool = False

    def __post_init__(self):
        self.spoken = []

    @property
    def credentials(self):
        return {"elevenlabsKey": KEY, "elevenlabsBaseUrl": self.url}

    def check(self, path, query, headers):
        assert path.endswith("/multi-stream-input") and headers["xi-api-key"] == KEY
        assert query["output_format"] == f"pcm_{RATE}" and int(query["inactivity_timeout"]) <= 180

    async def answer(self, socket, nursery):
        contexts = {}

        async def speak(id, queue):
            with suppress(ConnectionClosed):
                async for text in queue:  # what was flushed is spoken, even after its context is closed
                    await trio.sleep(self.first_audio)
                    pcm = b"" if self.silent else pcm_of(text)
                    for start in range(0, len(pcm), self.chunk_bytes):
                        if start:
                            await trio.sleep(
                                self.chunk_bytes / 2 / RATE / self.pace if self.pace else float("inf")
                            )
                        audio = base64.b64encode(pcm[start : start + self.chunk_bytes]).decode()
                        await socket.send_message(
                            json.dumps({"audio": audio, "isFinal": None, "contextId": id})
                        )
                del contexts[id]
                await socket.send_message(json.dumps({"isFinal": True, "contextId": id}))

        while True:
            message = json.loads(await socket.get_message())
            if (id := message["context_id"]) not in contexts:
                assert message["text"] == " " and len(contexts) < 5
                send, queue = trio.open_memory_channel(100)
                contexts[id] = [send, ""]
                nursery.start_soon(speak, id, queue)
            context = contexts[id]
            assert message.get("text", " ").endswith(" ")
            context[1] += message.get("text", "")
            if message.get("flush"):
                self.spoken.append(context[1].strip())
                context[0].send_nowait(self.spoken[-1])
                context[1] = ""
            if message.get("close_context"):
                context[0].close()
