import time
from concurrent.futures import ThreadPoolExecutor

from tests.cluster.conftest import cluster, own_postgres, until  # noqa: F401
from tests.servers import bearer
from tests.triggers.conftest import signed, triggered, webhook

ROUNDS = 4


def test_three_servers_fire_a_schedule_once_and_take_a_delivery_once(cluster):  # noqa: F811
    nodes = {"timed": triggered({"schedule": "@yearly"}), "hooked": triggered(webhook())}
    fronts = cluster.start(
        nodes, fronts=3, workers=1, journal_key="a journal key that is only for these tests"
    )
    for front in fronts:
        front.headers.update(bearer("root", admin=True))

    def ended(node):
        """Whether each of the node's runs has ended."""
        query = f"SELECT ended_at IS NOT NULL FROM lcdata.durable_runs WHERE node = '{node}'"
        return [row[0] for row in cluster.sql(query)]

    assert [front.get("/api/nodes/timed").json()["triggers"][0]["problem"] for front in fronts] == [None] * 3
    until(lambda: cluster.sql("SELECT due FROM lcdata.trigger_states"))
    blocked = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'UPDATE trigger%'"
    for count in range(1, ROUNDS + 1):
        # The row stays locked until all three are in the transaction that would fire.
        with cluster.connect() as connection:
            connection.execute("UPDATE lcdata.trigger_states SET due = %s", [time.time() + 0.3])
            connection.commit()
            connection.execute("SELECT 1 FROM lcdata.trigger_states FOR UPDATE")
            if count == 1:
                until(lambda: len(cluster.sql(blocked)) == 3)
        until(lambda count=count: sum(ended("timed")) >= count)
    [shown] = fronts[2].get("/api/nodes/timed").json()["triggers"]
    assert (fronts[1].record(shown["last_run_id"])["status"], shown["problem"]) == ("completed", None)

    with ThreadPoolExecutor(6) as pool:
        for tag in range(ROUNDS):
            replies = list(
                pool.map(lambda f, tag=tag: f.post("/hooks/hooked", **signed({"tag": tag})), fronts * 2)
            )
            assert sorted(reply.status_code for reply in replies) == [200] * 5 + [202]
            [id] = {reply.json()["run_id"] for reply in replies}
            assert [front.record(id)["input"] for front in fronts] == [{"tag": tag}] * 3
    until(lambda: all(ended("hooked")))
    assert ended("hooked") == ended("timed") == [True] * ROUNDS
