"""Asks llm_chat for a story over a WebSocket, and cancels it at its first words.

Usage: LCDATA_TOKEN=$(lcdata generate-jwt --client me) python examples/websocket_client.py
"""

import json
import os

import trio
from trio_websocket import open_websocket_url

URL = os.environ.get("LCDATA_SERVER", "http://127.0.0.1:8080").replace("http", "ws", 1)
HEADERS = [("Authorization", f"Bearer {os.environ.get('LCDATA_TOKEN', 'none')}")]


async def main() -> None:
    async with open_websocket_url(f"{URL}/ws/nodes/llm_chat", extra_headers=HEADERS) as socket:
        await socket.send_message(
            json.dumps({"input": {"message": "Tell me a long story about a lighthouse."}})
        )
        while True:
            event = json.loads(await socket.get_message())
            print(event.get("data") or event.get("error") or event["event"])
            if event["event"] == "chunk":
                await socket.send_message(json.dumps({"type": "cancel"}))
            elif event["event"] in ("run_completed", "run_failed", "run_cancelled", "error"):
                break


if __name__ == "__main__":
    trio.run(main)
