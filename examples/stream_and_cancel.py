"""Streams an answer from the llm_chat node, and cancels the run after ten chunks."""

from pathlib import Path

import trio

import lcdata


async def main() -> None:
    async with lcdata.open(Path(__file__).parent.parent) as project:
        run = project.start("llm_chat", {"message": "Explain in detail how plants grow."})
        chunks = 0
        async for event in run.events():
            if event.kind == "text":
                print(event.data, end="", flush=True)
                if (chunks := chunks + 1) == 10:
                    break
        record = await run.cancel()  # returns once the model has stopped
        print(f"\n{record.status} after {chunks} chunks", record.error or "")


if __name__ == "__main__":
    trio.run(main)
