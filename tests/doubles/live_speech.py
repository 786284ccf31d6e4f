"""Loopback doubles of the speech services' sockets. What the real ones would refuse fails the test."""

import base64
import json
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from socket import MSG_PEEK
from urllib.parse import parse_qsl

import trio
from trio_websocket import ConnectionClosed, wrap_server_stream

from lcdata._core.scopes import unwrapping_nursery
from tests.doubles.speech import KEY, OWN_VOICE, RATE, pcm_of
from tests.loopback import Server


class Sockets:
    @asynccontextmanager
    async def serving(self):
        self.connections = self.open = 0
        async with unwrapping_nursery() as nursery:
            listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
            self.server = Server(self.answer_http, listeners[0].socket.getsockname()[1], None)
            self.url = self.server.url
            await nursery.start(trio.serve_listeners, self._accept, listeners)
            yield self
            nursery.cancel_scope.cancel()

    async def answer_http(self, request, reply):
        """Answer a request that is no handshake."""
        await reply.send({}, 404)

    def refusal(self, path, query, headers):
        """Return the status, headers and body with which to reject a handshake, or None."""

    async def _accept(self, stream):
        with suppress(ConnectionError, ConnectionClosed):
            head = await stream.socket.recv(2**16, MSG_PEEK)
            if b"sec-websocket-key" not in head.lower():
                await self.server._connection(stream)
                return
            async with trio.open_nursery() as nursery:
                await self._handle(await wrap_server_stream(nursery, stream))

    async def _handle(self, request):
        path, _, query = request.path.partition("?")
        handshake = path, dict(parse_qsl(query)), {k.decode(): v.decode() for k, v in request.headers}
        if refusal := self.refusal(*handshake):
            status, headers, body = refusal
            fields = [(name.encode(), value.encode()) for name, value in headers.items()]
            await request.reject(status, extra_headers=fields, body=body)
            return
        self.check(*handshake)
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
        await socket.aclose()


@dataclass
class LiveDeepgram(Sockets):
    transcript: str = "Why is the sky blue?"
    hearing: float = 0  # seconds before the answer to Finalize
    answers_finalize: bool = True
    # What it sends unasked, as `speech_final`: one text for each frame of silence.
    endpoints: list = field(default_factory=list)
    mute: bool = False  # take everything, and send nothing
    received: int = 0  # bytes of audio

    @property
    def credentials(self):
        return {"deepgramKey": KEY, "deepgramBaseUrl": self.url}

    def refusal(self, path, query, headers):
        if headers["authorization"] != f"Token {KEY}":
            return 401, {"dg-error": "Invalid credentials."}, None
        if not query["model"].startswith("nova"):
            return 400, {"dg-error": "No such model/language/tier combination found."}, None
        return None

    def check(self, path, query, headers):
        assert path == "/v1/listen"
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

        while self.mute:
            await socket.get_message()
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
                elif self.endpoints and not any(message):
                    await results(self.endpoints.pop(0), True, speech_final=True)
                    settled = seconds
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
    final_delay: float = 0  # seconds from a context's last audio to its final message
    chunk_bytes: int = 4800
    silent: bool = False
    keys: tuple = ("contextId", "isFinal")  # the service also spells them with underscores
    error: dict | None = None  # sent after a sentence's first chunk

    def __post_init__(self):
        self.spoken = []

    @property
    def credentials(self):
        return {"elevenlabsKey": KEY, "elevenlabsBaseUrl": self.url}

    async def answer_http(self, request, reply):
        listing = request.path == "/v2/voices"
        await reply.send(*(({"voices": [OWN_VOICE]}, 200) if listing else ({}, 404)))

    def check(self, path, query, headers):
        self.voice = path.split("/")[-2]
        assert path.endswith("/multi-stream-input") and headers["xi-api-key"] == KEY
        assert query["output_format"] == f"pcm_{RATE}" and int(query["inactivity_timeout"]) <= 180

    async def answer(self, socket, nursery):
        contexts, (id_key, final_key) = {}, self.keys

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
                        await socket.send_message(json.dumps({"audio": audio, final_key: None, id_key: id}))
                        if self.error:
                            await socket.send_message(json.dumps(self.error))
                            await socket.aclose(1008)
                await trio.sleep(self.final_delay)
                del contexts[id]
                await socket.send_message(json.dumps({final_key: True, id_key: id}))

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
