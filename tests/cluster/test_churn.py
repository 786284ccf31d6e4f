"""Many runs at once, while parts of the cluster fail."""

import random
from concurrent.futures import ThreadPoolExecutor

from tests.cluster.conftest import checked, until
from tests.projects import call, pipeline
from tests.servers import sse

STEPS = [call(id, "work", {"seconds": "{{.input.seconds}}", "chunk": id}) for id in "ab"]
NODES = {"once": pipeline(*STEPS), "again": pipeline(*STEPS, idempotent=True)}
RUNS = 300
LASTING = """local keys = {}
for _, key in ipairs(redis.call('KEYS', '*')) do
    if redis.call('TTL', key) == -1 then table.insert(keys, key) end
end
return keys"""


def test_mixed_runs_end_once_and_leave_nothing_behind(cluster):
    fronts = cluster.start(NODES, workers=3, max_concurrent_runs=3, max_queued_runs=RUNS)

    def one(number):
        """The status that its client was told, if any."""
        chance, id = random.Random(number), f"r{number}"
        if number == RUNS // 3:
            cluster.workers[0].kill()
        if number == 2 * RUNS // 3:
            cluster.valkey.stop()
            cluster.valkey.start()
        here, there = chance.choices(fronts, k=2)
        node, how = chance.choice([*NODES]), chance.choice(["wait", "follow", "cancel", "leave"])
        seconds = 999 if how == "leave" else chance.choice([0, 0.01, 0.1])
        body = {"input": {"seconds": seconds}, "run_id": id}
        if how in ("wait", "leave"):
            with here.stream("POST", f"/api/nodes/{node}/stream", json=body) as reply:
                assert reply.status_code in (200, 503)
                if how == "leave" or reply.status_code == 503:
                    return None
                return checked(sse(reply.read().decode()))[-1]["event"].removeprefix("run_")
        reply = here.post(f"/api/nodes/{node}/run", json=body | {"detach": True})
        assert reply.status_code in (202, 503)
        if reply.status_code == 503:
            return None
        if how == "cancel":
            reply = there.post(f"/api/runs/{id}/cancel")
            if reply.status_code == 409:
                return reply.json()["error"].rpartition("had already ")[2]
            return reply.raise_for_status().json()["status"]
        reply = there.get(f"/api/runs/{id}/events")
        if reply.is_error:  # it ended, and then the broker lost its events
            assert reply.status_code in (410, 503), reply.text
            return None
        return checked(sse(reply.text))[-1]["event"].removeprefix("run_")

    with ThreadPoolExecutor(12) as pool:
        told = {f"r{number}": status for number, status in enumerate(pool.map(one, range(RUNS))) if status}
    until(lambda: not cluster.sql("SELECT FROM lcdata.claims"))
    stored = dict(cluster.sql("SELECT id, status FROM lcdata.runs"))
    assert told and told.items() <= stored.items()
    assert set(stored.values()) <= {"completed", "cancelled", "failed"}
    until(lambda: cluster.valkey.ask("XLEN", "lcdata:jobs") == ["0"])
    assert cluster.valkey.ask("EVAL", LASTING, "0") == ["lcdata:jobs"]
    for process in (*cluster.workers[1:], *(front.process for front in fronts)):
        process.terminate()
        assert process.wait(60) == 0
