"""A fault in one job of a cluster's worker fails that job, and the worker takes the next."""

import msgspec
import trio

from lcdata.cluster.front import open_front
from lcdata.cluster.worker import open_worker
from tests.cluster.conftest import cluster, own_postgres  # noqa: F401 (fixtures)
from tests.projects import load
from tests.servers import until


async def test_a_worker_outlives_faults_in_its_jobs_and_messages(tmp_path, cluster, new_faults):  # noqa: F811
    files = load(tmp_path, {"faulty": {"type": "faulty"}}, cluster.settings | {"cluster_lease": 60})
    async with open_front(files) as (front, _), open_worker(files) as worker, trio.open_nursery() as nursery:

        async def result(node, **input):
            run = await front.submit(front.runtime.prepare(node, input), False)
            with trio.fail_after(60):  # only so that a hang is a failure
                await run.finished.wait()
            return msgspec.json.decode(run.record_json())

        def raising_once(*_, **__):
            del worker.runtime.checked
            raise KeyError("planted")

        nursery.start_soon(worker.work)
        worker.runtime.checked = raising_once
        record = await result("echo", text="first")
        assert record["error_code"] == "internal" and "unexpected KeyError" in record["error"]
        assert new_faults() == {"job": 1}
        assert (await result("faulty", act="SystemExit"))["error_code"] == "internal"
        assert (await result("faulty", act="surrogate in an error"))["status"] == "failed"

        cluster.valkey.ask("XADD", "lcdata:jobs", "*", "no", "job")
        cluster.valkey.ask("RPUSH", f"lcdata:inbox:{worker.run_registry.history.broker.name}", "no message")
        await until(lambda: new_faults().get("job") == 2 and new_faults().get("cluster") == 1)
        assert (await result("echo", text="last"))["output"] == {"result": "last"}
        worker.stop_taking_jobs()
