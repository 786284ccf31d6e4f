"""Says a question to voice_chat over a live conversation, and interrupts the reply after half a second.

Usage: LCDATA_TOKEN=$(lcdata generate-jwt --client me) python examples/voice_client.py
"""

import json
import os
import wave
from pathlib import Path

import trio
from trio_websocket import WebSocketConnection, open_websocket_url

URL = os.environ.get("LCDATA_SERVER", "http://127.0.0.1:8080").replace("http", "ws", 1)
HEADERS = [("Authorization", f"Bearer {os.environ.get('LCDATA_TOKEN', 'none')}")]
with wave.open(str(Path(__file__).with_name("question.wav"))) as file:
    RATE, QUESTION = file.getframerate(), file.readframes(file.getnframes())


async def microphone(socket: WebSocketConnection) -> None:
    """The question and then silence, in frames of 20 ms."""
    size = RATE // 50 * 2
    for start in range(0, 10**12, size):
        await socket.send_message(QUESTION[start : start + size].ljust(size, b"\0"))
        await trio.sleep(0.02)


async def interrupt(socket: WebSocketConnection) -> None:
    await trio.sleep(0.5)
    await socket.send_message(json.dumps({"type": "played", "ms": 500}))
    await socket.send_message(json.dumps({"type": "interrupt"}))


async def main() -> bytes:
    reply = b""
    async with open_websocket_url(f"{URL}/ws/voice/voice_chat", extra_headers=HEADERS) as socket:
        await socket.send_message(json.dumps({"type": "start", "sample_rate": RATE}))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(microphone, socket)
            while True:
                message = await socket.get_message()
                if isinstance(message, bytes):
                    if not reply:
                        nursery.start_soon(interrupt, socket)
                    reply += message  # a real client plays it, and drops what is queued on `interrupted`
                    continue
                event = json.loads(message)
                if "seq" not in event:  # the others are the run's own events
                    print(event["event"], event.get("text") or event.get("heard") or event.get("error") or "")
                if event["event"] == "interrupted" or event.get("error"):
                    nursery.cancel_scope.cancel()
                    return reply


if __name__ == "__main__":
    pcm = trio.run(main)
    with wave.open("reply.wav", "wb") as saved:
        saved.setparams((1, 2, RATE, 0, "NONE", ""))
        saved.writeframes(pcm)
