"""Prints an answer of llm_chat as it is written, from Server-Sent Events.

Usage: LCDATA_TOKEN=$(lcdata generate-jwt --client me) python examples/sse_client.py [MESSAGE]
"""

import json
import os
import sys

import httpx

url = os.environ.get("LCDATA_SERVER", "http://127.0.0.1:8080") + "/api/nodes/llm_chat/stream"
headers = {"Authorization": f"Bearer {os.environ.get('LCDATA_TOKEN', 'none')}"}
request = {"input": {"message": " ".join(sys.argv[1:]) or "Why is the sky blue?"}}

# Leaving this block early closes the connection, which cancels the run.
with httpx.stream("POST", url, json=request, headers=headers, timeout=60) as response:
    if response.is_error:
        sys.exit(json.loads(response.read())["error"])
    for line in response.iter_lines():
        if line.startswith("data: "):
            event = json.loads(line.removeprefix("data: "))
            if event["event"] == "chunk":
                print(event["data"], end="", flush=True)
print(f"\n{event.get('error', event['event'])}")
