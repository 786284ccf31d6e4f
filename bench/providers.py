"""Paced providers on loopback: OpenAI's chat and transcription, and ElevenLabs' socket.

With `exact`, it spins through the last moments before the three sends that make up the floor, since a timer
is up to two milliseconds late. Prints its address, and then a line whenever a client hangs up on a turn:
what, the turn, and the time.
"""

import base64
import gc
import hashlib
import json
import os
import sys
import time
from contextlib import aclosing, suppress

import msgspec
import script
import trio
from wire import Wire

_STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_CHUNK = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "paced"}


_SPIN = 0.003 * ("exact" in sys.argv)


async def until(due: float) -> None:
    await trio.sleep_until(due - _SPIN)
    while trio.current_time() < due:
        await trio.lowlevel.checkpoint()


def closed(what: str, turn: int) -> None:
    os.write(
        1, f"{what} {turn} {time.monotonic()}\n".encode()
    )  # one write, so that a kill leaves no half line


def event(data: bytes) -> bytes:
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data)


def delta(content: dict, finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": content, "finish_reason": finish}
    return event(msgspec.json.encode(_CHUNK | {"choices": [choice]}))


_END = delta({}, "stop") + event(b"[DONE]") + b"0\r\n\r\n"


async def chat(wire: Wire, body: bytes) -> None:
    due = trio.current_time() + script.FIRST_TOKEN
    asked = [message for message in json.loads(body)["messages"] if message["role"] == "user"]
    kind, number = asked[-1]["content"].split()
    if kind == "flood":  # that many tokens, with no pace
        await wire.stream.send_all(_STREAM + delta({"content": "word "}) * int(number) + _END)
        return
    try:
        await wire.stream.send_all(_STREAM)
        for index, token in enumerate(script.tokens(int(number))):
            # Waiting in a read notices a hang-up at once.
            with trio.move_on_at(due - _SPIN * (index == script.FIRST_STOP)):
                await wire.more()
            if _SPIN:
                await until(due)
            await wire.stream.send_all(delta({"content": token}))
            due += script.TOKEN_GAP
        await wire.stream.send_all(_END)
    except trio.BrokenResourceError:
        closed("chat", int(number))
        raise


async def speech(wire: Wire, key: str) -> None:
    accept = base64.b64encode(hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest())
    await wire.stream.send_all(
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Accept: %b\r\n\r\n" % accept
    )
    contexts, turn = {}, None

    async def speak(id: str, sentences: trio.MemoryReceiveChannel) -> None:
        with suppress(trio.BrokenResourceError):
            async for sentence, due in sentences:
                audio = base64.b64encode(script.chunk(sentence)).decode()
                message = msgspec.json.encode({"audio": audio, "isFinal": None, "contextId": id}).decode()
                for index in range(script.CHUNKS):
                    await (trio.sleep_until if index else until)(due + index * script.AUDIO_GAP)
                    await wire.send(message)
            await wire.send(json.dumps({"isFinal": True, "contextId": id}))

    async with trio.open_nursery() as nursery, aclosing(wire.messages()) as messages:
        with suppress(trio.BrokenResourceError):
            async for encoded in messages:
                message = msgspec.json.decode(encoded)
                id = message.get("context_id")
                if message.get("close_socket"):
                    break
                # A sentence is spoken as soon as it has come, flushed or not, which favours no client.
                # Pipecat also sends the start of one when it is interrupted; nobody waits for that.
                if (sentence := message.get("text", "").strip()).endswith("."):
                    if id not in contexts:
                        contexts[id], sentences = trio.open_memory_channel(100)
                        nursery.start_soon(speak, id, sentences)
                    contexts[id].send_nowait((sentence, trio.current_time() + script.FIRST_AUDIO))
                    turn = int(sentence.split()[1])
                if message.get("close_context") and id in contexts:
                    contexts.pop(id).close()
        if turn is not None:
            closed("speech", turn)
        nursery.cancel_scope.cancel()


async def answer(stream: trio.SocketStream) -> None:
    wire = Wire(stream, client=False)
    with suppress(trio.BrokenResourceError):
        while True:
            first, headers, body = await wire.read()
            if "sec-websocket-key" in headers:
                return await speech(wire, headers["sec-websocket-key"])
            if "/chat/completions" in first:
                await chat(wire, body)
                continue
            reply = b'{"data": []}'
            if "/audio/transcriptions" in first:
                await until(trio.current_time() + script.HEARING)
                reply = b'{"text": "turn %d"}' % script.turn_of(body)
            head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            await stream.send_all(head % len(reply) + reply)


async def main() -> None:
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    gc.freeze()
    print(f"http://127.0.0.1:{listener.socket.getsockname()[1]}", flush=True)
    await trio.serve_listeners(answer, [listener])


if __name__ == "__main__":
    trio.run(main)
