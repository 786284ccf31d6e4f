"""The starter's `voice_chat` on the default local models: first audio with live text, and without."""

import json
import time
from pathlib import Path

import trio
from results import Options, Row, Target, WrongResult
from scratch import scratch_project

import lcdata

ROOT = Path(__file__).parent.parent.parent
QUESTION = {"audio_url": str(ROOT / "examples/question.wav")}
WAYS = ("overlapped", "sequential")


def starter(name: str) -> dict:
    node = json.loads((ROOT / "nodes" / name / f"{name}.json").read_text())
    del node["name"]
    if file := node.pop("system_prompt_file", None):
        node["system_prompt"] = (ROOT / "nodes" / name / file).read_text()
    return node


async def ask(root: Path, rounds: int) -> tuple[dict, dict, str]:
    wall, cpu, answers = {way: [] for way in WAYS}, dict.fromkeys(WAYS, 0.0), set()
    async with lcdata.open(root, trusted=True) as project:
        await project.run(WAYS[0], QUESTION)  # loads the models
        for way in WAYS * rounds:
            before, start = time.process_time(), time.perf_counter()
            run = project.start(way, QUESTION)
            async for event in run.events():
                if event.kind == "audio":
                    wall[way].append(time.perf_counter() - start)
                    cpu[way] += time.process_time() - before
                    break
            record = await run.wait()
            if (
                not record.output
                or "sky" not in record.output["transcript"]
                or not record.output["audio_url"]
            ):
                raise WrongResult(record.error or record.output)
            answers.add(record.output["response"])
    if len(answers) > 1:
        raise WrongResult(f"the answers differ: {answers}")
    heard = record.steps[0].duration_ms
    return (
        wall,
        cpu,
        f"The local answer has {record.output_tokens} tokens. Transcription takes {heard:.0f} ms either way.",
    )


def measure(options: Options) -> Row:
    row = Row("First audio on local models")
    nodes = {name: starter(name) for name in ("transcribe", "llm_chat", "speak_response")}
    nodes |= {way: starter("voice_chat") for way in WAYS}
    nodes["sequential"]["steps"][-1]["overlap"] = False
    if options.quick:
        row.notes.append("The quick mode loads no model.")
        return row
    with scratch_project(nodes) as root:
        wall, cpu, note = trio.run(ask, root, 3)
    live, plain = (
        row.add("lcdata", f"first audio on local models, {way}", "s", wall[way], cpu[way]) for way in WAYS
    )
    row.targets.append(
        Target("Local first audio, overlapped against sequential", live.p50 / plain.p50, 1 / 2)
    )
    row.notes.append(note)
    return row
