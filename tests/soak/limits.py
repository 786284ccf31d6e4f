"""Tries each limit of a real server at ten times its size, and measures what that costs everyone else."""

import json
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import trio
from trio_websocket import ConnectionClosed, ConnectionRejected

from lcdata.config.settings import MB, Settings
from tests.projects import call, pipeline
from tests.servers import bearer
from tests.soak import audit
from tests.soak.client import Connection, websocket
from tests.soak.host import hosting

USUAL = Settings()
MAX_MB = 1500
LONGEST_PAUSE = 2.0  # seconds of the whole process's CPU, so it includes a thread that holds the GIL


def loop(times, step):
    return pipeline({"id": "all", "loop": {"max_iterations": times, "steps": [step]}}, output={})


def each(node, **input):
    return pipeline(
        {"id": "all", "map": {"over": "{{.input.items}}", "as": "item", "node": node, "input": input}}
    )


def zeros(megabytes):
    script = f"head -c {int(megabytes * MB)} /dev/zero | tr '\\0' x"
    return {"type": "command", "command": "sh", "args": ["-c", script]}


ROWS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT $1) SELECT i FROM n"
NODES = {
    "echo": {"type": "transform", "template": "{{.input.text}}"},
    "typed": {"type": "transform", "template": "ok", "input": {"numbers": "[]int", "history": "[]message"}},
    "wait": {"type": "command", "command": "sleep", "args": [60]},
    "talk": pipeline(call("a", "echo"), input={"message": "string"}),
    "each": each("echo"),
    "results": each("echo", text="{{.input.text}}"),
    "inputs": each("echo", unused="{{.input.text}}"),
    "secrets": each("echo", token="{{.item}}"),
    "steps": loop(10 * USUAL.max_steps, call("a", "echo")),
    "same": pipeline(call("a", "echo"), output={"inner": "{{.input.inner}}"}),
    "nest": loop(1280, call("a", "same", {"inner": "{{.a}}"})),
    "again": pipeline(call("a", "again", **{"if": "true"})),
    "output": zeros(10 * USUAL.max_output_mb),
    "rows": {"type": "database", "connection": "rows.db", "query": ROWS, "params": [10 * USUAL.max_rows]},
    "render": {"type": "transform", "template": "{{range .input.items}}{{$.input.text}}{{end}}"},
    "large/large.json": " " * 50 * MB,
    "faulty": pipeline(*[call(f"s{n}", "ecko", typo=1) for n in range(20_000)]),
    **{
        f"n{n}": {"type": "transform", "template": "{{.input.a}}", "input": {"a": "int"}} for n in range(2000)
    },
}


def run(node, **input):
    return ask(f"/api/nodes/{node}/run", json.dumps({"input": input}, separators=",:").encode())


def ask(path, body=None):
    async def attempt(port):
        with Connection(port) as connection:
            status, answer = await connection.ask(path, body)
        return b"%d %b" % (status, answer[max(0, answer.find(b'"error":')) :][:300])

    return attempt


def upload(route, kind, megabytes):
    """In chunks, so that no declared length gives it away."""

    async def attempt(port):
        async with await trio.open_tcp_stream("127.0.0.1", port) as stream, trio.open_nursery() as nursery:

            async def send():
                with suppress(trio.BrokenResourceError):
                    for _ in range(int(megabytes)):
                        await stream.send_all(b"%x\r\n%b\r\n" % (MB, b" " * MB))

            head = f"POST /api/nodes/echo/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\n"
            head += f"Authorization: {bearer()['Authorization']}\r\nTransfer-Encoding: chunked\r\n\r\n"
            await stream.send_all(head.encode())
            nursery.start_soon(send)
            answer = b""
            while b"}" not in answer:
                answer += await stream.receive_some() or b"}"
            nursery.cancel_scope.cancel()
        return answer.partition(b"\r\n\r\n")[2]

    return attempt


def messages(path, message, count=1):
    """All are sent before any answer is read."""

    async def attempt(port):
        async with websocket(port, path) as socket:
            try:
                for _ in range(count):
                    await socket.send_message(message)
                while '"error"' not in (answer := await socket.get_message()):
                    pass
            except ConnectionClosed as closed:
                answer = str(closed.reason)
        return answer.encode()

    return attempt


def crowd(path, count, message=None, each=0):
    """Sockets that all stay open, until the first refusal."""

    async def attempt(port):
        refusals = []

        async def hold(task_status):
            try:
                async with websocket(port, path) as socket:
                    for _ in range(each):
                        await socket.send_message(message)
                    await socket.send_message('{"type": "?"}')
                    while '"error"' not in (answer := await socket.get_message()):
                        pass
                    refusals.extend([answer.encode()] * ('"busy"' in answer))
                    task_status.started()
                    await trio.sleep_forever()
            except ConnectionRejected as rejected:
                refusals.append(rejected.body)
                task_status.started()

        async with trio.open_nursery() as nursery:
            for _ in range(count):
                await nursery.start(hold)
            nursery.cancel_scope.cancel()
        return b"".join(refusals[:1])

    return attempt


def cases():
    """A name, an attempt, and what the answer must say."""
    page, body = "x" * MB, USUAL.max_body_mb
    yield "body", upload("run", "application/json", 10 * body), "max_body_mb"
    yield "upload", upload("audio", "multipart/form-data", 10 * USUAL.max_upload_mb), "max_upload_mb"
    yield "socket message", messages("/ws/nodes/echo", " " * int(10 * body * MB)), "MESSAGE_TOO_BIG"
    yield "socket flood", messages("/ws/nodes/echo", "?", 10_000), "not valid JSON"
    yield "voice flood", messages("/ws/voice/talk", "?", 10_000), "not valid JSON"
    yield "runs on a socket", messages("/ws/nodes/wait", "{}", 1000), "at most 100 runs"
    yield "queue", crowd("/ws/nodes/wait", USUAL.max_queued_runs // 10, "{}", 100), "max_queued_runs"
    yield "conversations", crowd("/ws/voice/talk", 10 * USUAL.max_conversations), "max_conversations"
    yield "typed turn", messages("/ws/voice/talk", json.dumps({"type": "text", "text": page})), "20000"
    yield "nested body", ask("/api/nodes/echo/run", b"[" * 1280 + b"]" * 1280), "nested more than"
    yield "nested by a loop", run("nest", password="hidden"), "nested more than"
    yield "depth", run("again"), "max_depth"
    yield "map", run("each", items=[0] * 10 * USUAL.max_map_items), "max_map_items"
    yield "rows", run("rows"), "max_rows"
    yield "output", run("output"), "max_output_mb"
    yield "render", run("render", items=[0] * 1000, text=page), "template"
    yield "results of a map", run("results", items=[0] * 2560, text=page), "max_record_mb"
    yield "inputs in a record", run("inputs", items=[0] * 2560, text=page), "max_record_mb"
    yield "secrets in an input", run("echo", password=[*range(10_000)]), "secret"
    yield "secrets in a map", run("secrets", items=[f"word {n}" for n in range(10_000)]), "secret"
    yield "a long secret", run("echo", password="é " * 2 * MB), "secret"
    yield "steps", run("steps", password="hidden"), "(max_"
    yield "full body of numbers", run("typed", numbers=[1] * 7 * MB), "200"
    yield "full body of texts for numbers", run("typed", numbers=["1"] * 3 * MB), "200"
    yield "full body of messages", run("typed", history=[{"role": "user", "content": ""}] * 500_000), "200"
    yield "node file", run("large"), "larger than 5 MB"
    yield "20,000 faults in a file", run("faulty"), "422"
    yield "2,000 nodes", ask("/api/nodes"), "200"
    yield "their OpenAPI", ask("/api/openapi.json"), "200"


async def measured(host, attempt):
    async def cap_memory():
        while host.megabytes() < 2 * MAX_MB:
            await trio.sleep(0.05)
        host.process.kill()

    await host.census({})
    host.forget_peak()
    began = time.monotonic()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(cap_memory)
        answer = await attempt(host.port)
        nursery.cancel_scope.cancel()
    seconds, pause = time.monotonic() - began, (await host.census({}))["pause"]
    stalls = [*audit.stalls(await host.log_since_census())]
    return answer.decode(errors="replace"), seconds, pause, stalls, host.megabytes("VmHWM")


def main(chosen):
    faults = 0
    with tempfile.TemporaryDirectory() as folder, hosting(Path(folder), NODES, {}) as host:
        for name, attempt, expected in cases():
            if not chosen or name in chosen:
                answer, seconds, pause, stalls, peak = trio.run(measured, host, attempt)
                bad = expected not in answer or bool(stalls) or pause > LONGEST_PAUSE or peak > MAX_MB
                faults += bad
                figures = f"{seconds:5.1f} s, pause {pause:5.2f} s, peak {peak:4.0f} MB"
                print(f"{'FAULT' if bad else 'ok':5} {name:30} {figures}  {answer:.200}", flush=True)
                print(*(f"      {stall}\n" for stall in stalls[:5]), sep="", end="", flush=True)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
