"""An unexpected exception fails one thing, is logged and counted, and everything else goes on."""

import json
import logging

import pytest
import trio

from lcdata._core.faults import primary_error, report_fault
from lcdata._core.masking import Mask
from lcdata._core.registry import PluginRegistry
from lcdata._core.resources import ResourceCache
from lcdata._core.scopes import FaultBarrier
from lcdata.engine import Run
from lcdata.errors import StepError
from lcdata.runtime import reload
from lcdata.runtime.telemetry.logs import json_logs
from lcdata.runtime.telemetry.metrics import Metrics
from lcdata.runtime.warming import warm
from lcdata.workspace import versions
from tests.projects import call, finish, load, opened, pipeline, write_project
from tests.runtime.plugins import ERRORS, SURROGATE, SURROGATES
from tests.servers import FINAL, serving, sse, until

GIVEN = {key: f"{{{{.input.{key}}}}}" for key in ("act", "items")}
NODES = {
    "faulty": {"type": "faulty"},
    "nested": pipeline(
        {"id": "both", "parallel": [call("a", "faulty", GIVEN), call("b", "work", {"seconds": 0.01})]}
    ),
}


def raising(*_, **__):
    raise KeyError("planted")


async def streamed(server, node, input):
    """The stored record of a run, whose events must end every step and then the run as it says."""
    events = sse((await server.post(f"/api/nodes/{node}/stream", json={"input": input})).text)
    record = await server.ended(events[0]["run_id"])
    assert [e["event"] for e in events if e["event"] in FINAL] == [f"run_{record['status']}"]
    assert events[-1]["event"] in FINAL
    steps = [e["event"] for e in events if e["event"].startswith("step_")]
    assert len(steps) == 2 * steps.count("step_started")
    assert all(step["status"] != "running" for step in record["steps"])
    return record


async def test_whatever_a_plugin_does_fails_only_its_own_run(tmp_path):
    async with serving(tmp_path, NODES) as server:
        bystander = await server.detach("work", {"seconds": 600})
        for node in NODES:
            for act in (*ERRORS, *SURROGATES, "exit in a task"):
                record = await streamed(server, node, {"act": act, "items": []})
                assert record["status"] == "failed" and record["error"], (node, act)
        spoiled = await streamed(server, "faulty", {"act": "spoil the input", "items": []})
        assert spoiled["input"] == {} and spoiled["warnings"]
        assert (await server.get(f"/api/runs/{bystander}")).json()["status"] == "running"
        assert server.runtime.admission.running == 1
        assert (await server.run("echo", {"text": "hi"})).json()["output"] == {"result": "hi"}
        assert (await server.get("/api/runs")).status_code == 200


async def test_a_lone_surrogate_in_an_error_is_shown_as_an_escape(tmp_path):
    async with opened(tmp_path, NODES) as project:
        record, _ = await finish(project.start("faulty", {"act": "surrogate in an error"}))
    assert (record.error, record.error_code) == (r'step "faulty": a\ud800b', "failed")


async def test_an_exit_is_logged_with_its_run_and_counted(tmp_path, caplog, new_faults):
    async with serving(tmp_path, NODES) as server:
        record = (await server.run("faulty", {"act": "SystemExit"})).json()
        metrics = (await server.get("/metrics")).text
    assert record["error_code"] == "internal" and "SystemExit: planted" in record["error"]
    [logged] = [line for line in caplog.records if line.levelname == "ERROR"]
    assert "Traceback" in logged.message and logged.fields["run_id"] == record["run_id"]
    [(kind, count)] = new_faults().items()
    assert count == 1 and f'lcdata_faults_total{{kind="{kind}"}}' in metrics


async def test_a_fault_beside_a_step_error_is_logged_masked(tmp_path, caplog, new_faults):
    async with opened(tmp_path, NODES) as project:
        record = await project.run("faulty", {"act": "two errors", "password": "hunter22"})
    assert record.error == 'step "faulty": the expected one'
    assert "KeyError: 'planted beside ***'" in caplog.text and "hunter22" not in caplog.text
    assert new_faults() == {"task": 1}


def test_expected_errors_of_a_group_are_logged_but_are_no_faults(caplog, new_faults):
    caplog.set_level(logging.INFO, "lcdata")
    first = StepError("first")
    group = ExceptionGroup("", [OSError("reset"), ExceptionGroup("", [first, StepError("second")])])
    assert primary_error(group, expected=(OSError,)) is first
    assert "reset" in caplog.text and "second" in caplog.text and not new_faults()


@pytest.mark.parametrize(
    ("where", "status", "kind"),
    [
        ("conclude", "failed", "run"),
        ("announce", "completed", "run"),
        ("schedule_write", "completed", "store"),
        ("save", "completed", "store"),
        ("metrics", "completed", "telemetry"),
        ("tracing", "completed", "telemetry"),
    ],
)
async def test_a_fault_around_a_run_leaves_it_one_stored_end(
    tmp_path, monkeypatch, new_faults, where, status, kind
):
    async with serving(tmp_path) as server:
        run_registry = server.state.run_registry

        def raising_once(run):
            del run_registry.save
            raising()

        class BrokenTracing:
            follow = raising

        target = {
            "conclude": (Run, "conclude", raising),
            "announce": (Run, "announce", raising),
            "schedule_write": (run_registry, "schedule_write", raising),
            "metrics": (Metrics, "count", raising),
            "tracing": (server.runtime, "tracing", BrokenTracing()),
        }
        if where == "save":
            run_registry.save = raising_once
        else:
            monkeypatch.setattr(*target[where])
        assert (await streamed(server, "echo", {"text": "hi"}))["status"] == status
        assert new_faults() == {kind: 1} and server.runtime.admission.running == 0


async def test_a_barrier_lets_a_cancel_through_and_keeps_the_fault_beside_it(new_faults):
    with trio.CancelScope() as scope:
        scope.cancel()
        with FaultBarrier("run") as barrier:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(trio.sleep_forever)
                raising()
    assert scope.cancelled_caught and isinstance(barrier.error, KeyError) and new_faults() == {"run": 1}
    with pytest.raises(KeyboardInterrupt), FaultBarrier("run"):
        raise KeyboardInterrupt


@pytest.mark.parametrize("method", ["__init__", "link"])
@pytest.mark.parametrize("error", ["KeyError", "SystemExit"])
def test_a_type_that_raises_at_load_breaks_its_node_and_its_callers(tmp_path, new_faults, method, error):
    catalog = load(
        tmp_path, NODES | {"faulty": {"type": "faulty", "raises_in": method, "error": error}}
    ).catalog
    assert catalog.broken.keys() == {"faulty", "nested"} and "echo" in catalog.nodes
    [problem] = catalog.broken["faulty"]
    assert error in problem.message and f"planted in {method}" in problem.message
    assert "(plugins.py, line " in problem.message
    assert new_faults() == {"load": 1}


def test_a_plugin_that_exits_on_import_cannot_be_imported(tmp_path, monkeypatch, new_faults):
    (tmp_path / "leaving.py").write_text("raise SystemExit(3)")
    (info := tmp_path / "leaving-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: leaving\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[lcdata.test]\nleaving = leaving:Type\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Exception, match=r"cannot be imported: SystemExit\(3\)"):
        PluginRegistry("lcdata.test", {})["leaving"]
    assert new_faults() == {"load": 1}


async def test_a_server_outlives_a_plugin_that_raises_in_a_reload(tmp_path):
    async with serving(tmp_path) as server:
        write_project(tmp_path, {"late": {"type": "faulty", "raises_in": "__init__"}})
        await until(lambda: "KeyError" in str(server.runtime.workspace.newest.broken.get("late")))
        assert (await server.run("late")).json()["code"] == "broken_node"
        assert (await server.run("echo", {"text": "hi"})).status_code == 200


async def test_reloading_goes_on_after_a_reload_that_raised(tmp_path, monkeypatch, new_faults):
    async with serving(tmp_path) as server:
        with monkeypatch.context() as patch:
            patch.setattr(versions, "load_nodes", raising)
            write_project(tmp_path, {"first": {"type": "work"}})
            await until(lambda: "reload" in new_faults())
        write_project(tmp_path, {"second": {"type": "work"}})
        await until(lambda: "second" in server.runtime.workspace.serving)


async def test_a_server_outlives_a_fault_in_the_thread_that_watches(tmp_path, monkeypatch, new_faults):
    monkeypatch.setattr(reload, "_watch", raising)
    async with serving(tmp_path) as server:
        await until(lambda: "reload" in new_faults())
        assert (await server.run("echo", {"text": "hi"})).status_code == 200


async def test_a_fault_in_warming_is_a_fatal_need_of_that_node(tmp_path, new_faults):
    nodes = {method: {"type": "faulty", "raises_in": method} for method in ("needs", "warm")}
    async with opened(tmp_path, nodes) as project:
        runtime = project._runtime
        needs = await warm(runtime, runtime.credentials.environment("default"))
    assert needs == {name: [(f"its warm-up raised KeyError: 'planted in {name}'", True)] for name in nodes}
    assert new_faults() == {"warm": 2}


async def test_one_resource_that_fails_to_close_leaves_no_other_open(new_faults):
    class Sound:
        closed = False

        async def aclose(self):
            self.closed = True

    class Broken:
        aclose = raising

    shared = ResourceCache()
    sound, _ = shared.one(Sound), shared.one(Broken)
    await shared.aclose()
    assert sound.closed and new_faults() == {"shutdown": 1}


def test_the_log_takes_lone_surrogates_and_cuts_a_long_traceback_after_masking(capfd):
    with json_logs("warning", Mask()):
        logging.getLogger("lcdata").warning(SURROGATE, extra={"fields": {"error": SURROGATE}})
        report_fault("run", ValueError("hunter22" * 100_000), Mask(["hunter22"]))
    logging.getLogger("lcdata").setLevel(logging.NOTSET)
    plain, fault = map(json.loads, capfd.readouterr().err.splitlines())
    assert plain["message"] == plain["error"] == r"a\ud800b"
    assert len(fault["message"]) < 21_000 and "hun" not in fault["message"]
