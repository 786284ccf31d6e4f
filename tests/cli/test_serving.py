"""`lcdata serve` as a process: its start, its signals, its death, and the commands that talk to it."""

import itertools
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
import wave
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import jwt
import pytest

from tests.models import ROOT, small_models  # noqa: F401
from tests.projects import call, pipeline
from tests.servers import sse

NODES = {
    "greet": {"type": "transform", "template": "Hello, {{.input.name}}", "input": {"name": "string"}},
    "job": pipeline(call("wait", "work", {"seconds": 999, "chunk": "Hi"})),
}


class Served(httpx.Client):
    def __init__(self, cli, *arguments, log=None):
        self.log = cli.root / "log"
        with self.log.open("a") as file:
            self.process = cli.start("serve", *arguments, stderr=log or file)
        self.greeting = self.process.stdout.readline().decode()
        assert self.greeting, self.log.read_text()
        self.url = self.greeting.split()[-1]
        self.token = cli("generate-jwt", "--client", "ada").stdout.strip()
        headers = {"Authorization": f"Bearer {self.token}"}
        super().__init__(base_url=self.url, headers=headers, timeout=120, trust_env=False, verify=False)

    def run(self, node, input=None, **keys):
        return self.post(f"/api/nodes/{node}/run", json={"input": input or {}, **keys})

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0
        return [json.loads(line) for line in self.log.read_text().splitlines()]


@pytest.fixture
def project(cli):
    def write(**settings):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            cli.write(NODES, {"port": probe.getsockname()[1]} | settings)

    cli.use_probes()
    write()
    return write


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_first_serve_with_no_config_is_safe_and_says_what_to_do(cli):
    server = Served(cli, "-p", "0")
    assert re.fullmatch(r"lcdata is serving 0 nodes at http://127.0.0.1:\d+\n", server.greeting)
    assert server.get("/api/nodes", headers={"Authorization": ""}).status_code == 401
    cli("init", "hello", "transform")
    eventually(lambda: server.run("hello", {"name": "Ada"}).status_code == 200)
    assert "another server is using" in cli.refused("serve", "-p", "0", status=1)
    server.stop()
    assert "lcdata generate-jwt --client" in server.process.stdout.read().decode()


def test_a_port_in_use_is_reported(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        message = cli.refused("serve", "-p", str(taken.getsockname()[1]), status=1)
    assert "Address already in use; see --host and --port" in message


def test_generate_jwt(cli):
    cli.write({}, {"jwt_secret": "s" * 32})
    options = ["--allow", "a, b", "--allow-env", "prod", "--expires", "1h", "--admin"]
    claims = jwt.decode(cli("generate-jwt", "--client", "ada", *options).stdout.strip(), "s" * 32, ["HS256"])
    assert claims.pop("exp") - claims.pop("iat") == 3600
    scope = {"allowed_nodes": ["a", "b"], "allowed_envs": ["prod"], "admin": True}
    assert claims == {"iss": "lcdata", "sub": "ada", "client": "ada", **scope}
    assert jwt.decode(cli("generate-jwt").stdout.strip(), "s" * 32, ["HS256"])["client"] == "me"
    assert "at least one name" in cli.refused("generate-jwt", "--client", "ada", "--allow", "")
    assert "--expires" in cli.refused("generate-jwt", "--client", "ada", "--expires", "soon")


def test_the_log_has_run_ids_and_no_secrets(cli, project, no_real_credentials):
    no_real_credentials.write_text('{"environments": {"default": {"openaiKey": "made-up-key"}}}')
    project(log_level="debug")
    server = Served(cli)
    server.run("work", {"tag": "made-up-key hunter22", "fail": 1, "password": "hunter22"}, run_id="r")
    server.get(f"/api/runs?token={server.token}")
    [line] = [line for line in server.stop() if line.get("run_id") == "r"]
    assert (line["message"], line["client"], line["error"]) == (
        "run failed",
        "ada",
        'step "work": *** *** broke',
    )
    stored = server.log.read_bytes() + b"".join(file.read_bytes() for file in cli.root.glob("lcdata.db*"))
    assert not any(secret.encode() in stored for secret in ("made-up-key", "hunter22", server.token))


def test_a_log_that_nobody_reads_holds_up_nothing(cli, project):
    server = Served(cli, log=subprocess.PIPE)
    for _ in range(30):
        assert server.run("work", {"tag": "x" * 10_000, "fail": 99}).status_code == 500
    server.stop()


@pytest.mark.parametrize("second_signal", [False, True])
def test_sigterm_lets_runs_finish_and_cancels_the_rest(cli, project, second_signal):
    project(shutdown_grace="1h" if second_signal else "3s")
    server = Served(cli)
    with server.stream("POST", "/api/nodes/job/stream", json={"run_id": "endless"}) as endless:
        server.run("work", {"seconds": 1}, run_id="short", detach=True)
        server.process.terminate()
        eventually(lambda: server.get("/api/health").status_code == 503)
        refused = server.run("greet")
        assert (refused.status_code, refused.json()["code"]) == (503, "shutting_down")
        if second_signal:
            eventually(lambda: server.get("/api/runs/short").json()["status"] == "completed")
            server.process.send_signal(signal.SIGINT)
        assert sse(endless.read().decode())[-1]["event"] == "run_cancelled"
    assert server.process.wait(60) == 0
    runs = Served(cli).get("/api/runs").json()["runs"]
    assert {run["run_id"]: run["status"] for run in runs} == {"endless": "cancelled", "short": "completed"}


def test_after_kill_9_under_load_every_answered_run_is_in_history(cli, project):
    project(run_history=100_000, max_concurrent_runs=50)
    server, answered, numbers, enough = Served(cli), {}, itertools.count(), threading.Event()
    server.run("job", run_id="going", detach=True)

    def load():
        with (
            suppress(httpx.TransportError),
            httpx.Client(base_url=server.url, headers=server.headers, verify=False) as client,
        ):
            for n in numbers:
                reply = client.post("/api/nodes/greet/run", json={"input": {"name": n}, "run_id": f"r{n}"})
                answered[f"r{n}"] = reply.json()
                if len(answered) >= 300:
                    enough.set()

    with ThreadPoolExecutor(8) as pool:
        loads = [pool.submit(load) for _ in range(8)]
        assert enough.wait(120)
        server.process.kill()
    assert [load.result() for load in loads] == [None] * 8

    server = Served(cli)
    stored = {run["run_id"]: run for run in server.get("/api/runs?limit=1000").json()["runs"]}
    assert {id: stored.get(id) for id in answered} == answered
    assert (stored["going"]["status"], stored["going"]["error_code"]) == ("failed", "interrupted")
    assert {run["status"] for run in stored.values()} == {"completed", "failed"}


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")
def test_when_no_file_can_grow_runs_still_answer_and_health_says_why(cli, project):
    server = Served(cli, log=subprocess.DEVNULL)
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, limits[1]))
    for n in range(3):
        assert server.run("greet", {"name": n}, run_id=f"r{n}").json()["output"] == {"result": f"Hello, {n}"}
    link = server.post("/api/nodes/work/audio", files={"audio": b"abc"}).json()["output"]["audio_url"]
    assert server.get(link).content == b"abc"
    assert server.get("/api/runs/r0").json()["status"] == "completed"
    health = server.get("/api/health").json()
    assert health["status"] == "degraded"
    assert health["problems"][0].startswith("run history cannot be written: d")

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
    server.post("/api/nodes/work/audio", files={"audio": b"abc"})
    eventually(lambda: server.get("/api/health").json()["status"] == "ok")
    server.stop()
    assert Served(cli).get("/api/runs").json()["total"] == 5


def test_runs_and_cancel_find_the_projects_own_server(cli, project):
    assert "is `lcdata serve` running" in cli.refused("runs", status=1)
    server = Served(cli)
    server.run("job", run_id="slow", detach=True)
    assert cli("runs").stdout.splitlines()[1].split()[:3] == ["slow", "job", "running"]
    assert cli("runs", "--search", "slo").stdout.splitlines()[1].split()[0] == "slow"
    for flags in (["--search=%"], ["--error-code=timeout"], ["--provider=groq"], ["--min-duration-ms=0.5"]):
        assert "slow" not in cli("runs", *flags).stdout
    assert "no step" in cli.refused("cancel", "slow", "--path", "wiat")
    assert cli("cancel", "slow").stdout == "cancelled slow\n"
    assert json.loads(cli("runs", "slow").stdout)["status"] == "cancelled"
    assert json.loads(cli("runs", "--status", "running", "--json").stdout)["runs"] == []
    assert "no run" in cli.refused("cancel", "slow?x=1")


def test_run_on_a_server(cli, project, monkeypatch):
    project(run_history=0)
    server = Served(cli, "-p", "0")
    there = ["--server", server.url]
    assert "--token" in cli.refused("run", "greet", *there, status=1)  # not the project's own address
    monkeypatch.setenv("LCDATA_TOKEN", server.token)
    assert json.loads(cli("run", "greet", "-i", "name=Zoë", *there).stdout) == {"result": "Hello, Zoë"}
    assert 'did you mean "greet"' in cli.refused("run", "gret", *there)
    assert "timed out" in cli.refused("run", "job", "--timeout", "10ms", *there, status=1)

    process = cli.start("run", "job", "--events", *there)
    while json.loads(process.stdout.readline())["event"] != "chunk":
        pass
    process.send_signal(signal.SIGINT)
    assert json.loads(process.stdout.readlines()[-1])["event"] == "run_cancelled"
    assert process.wait(60) == 130

    process = cli.start("run", "job", "--events", *there)
    process.stdout.readline()
    server.process.kill()
    assert process.wait(60) == 1
    assert b"Traceback" not in process.stderr.read()


@pytest.mark.usefixtures("small_models")
def test_the_example_clients_and_remote_speech(cli):
    cli("init")
    server = Served(cli, "-p", "0")
    env = os.environ | {"LCDATA_SERVER": server.url, "LCDATA_TOKEN": server.token}

    def example(*command):
        return subprocess.check_output(command, env=env, cwd=cli.root, text=True, timeout=120)

    assert '"status":"cancelled"' in example("sh", ROOT / "examples/curl.sh")
    assert (cli.root / "reply.wav").read_bytes().startswith(b"RIFF")
    assert example(sys.executable, ROOT / "examples/sse_client.py", "Hello!").endswith("run_completed\n")
    assert example(sys.executable, ROOT / "examples/websocket_client.py").endswith("run_cancelled\n")

    there = ["--server", server.url, "--token", server.token]
    cli("run", "speak_response", "-i", "text=Good morning.", "--save-audio", "hi.wav", *there)
    with wave.open(str(cli.root / "hi.wav")) as clip:
        assert clip.getnframes() > 5000


def test_schemathesis_finds_no_fault(cli):
    fields = {"n": "int", "tags": "[]string", "history": "[]message", "audio_url": "string"}
    show = {"type": "transform", "template": "{{toJSON .input}}", "input": fields}
    cli.write({"greet": NODES["greet"], "show": show, "both": pipeline(call("a", "greet"))})
    server = Served(cli, "-p", "0")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/api/openapi.json"]
    command += ["-H", f"Authorization: Bearer {server.token}", "--checks", checks, "--seed", "1"]
    command += ["--max-examples", "25", "--phases", "coverage,fuzzing", "--suppress-health-check", "all"]
    done = subprocess.run(command, cwd=cli.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
    assert [line for line in server.stop() if line["level"] == "error"] == []


def test_open_signs_a_browser_in_as_an_admin(cli, monkeypatch):
    os.mkfifo(cli.root / "opened")
    (browser := cli.root / "browser").write_text(f'#!/bin/sh\necho "$1" > {cli.root / "opened"}\n')
    browser.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(browser))
    cli.start("serve", "--open", "--port", "0")
    url, token = (cli.root / "opened").read_text().strip().split("#token=")
    assert httpx.get(f"{url}api/info", params={"token": token}, trust_env=False).json()["admin"] is True
