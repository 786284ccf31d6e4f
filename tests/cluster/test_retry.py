"""A retry, asked of one front end and done by a worker."""

from tests.cluster.test_durable import KEY, durable, nodes, note, notes  # noqa: F401
from tests.projects import call, pipeline


def test_a_worker_reuses_what_the_front_end_found(cluster, nodes, tmp_path):  # noqa: F811
    check = {"type": "command", "command": "test", "args": ["-e", str(tmp_path / "ready")]}
    steps = note("paid"), call("check", "check")
    nodes |= {"check": check | {"idempotent": True, "fail_on_error": True}}
    a, b = cluster.start(nodes | {"plain": pipeline(*steps), "kept": durable(*steps)}, workers=1, **KEY)
    for name in ("plain", "kept"):
        assert a.run(name, run_id=name).status_code == 500
    (tmp_path / "ready").touch()
    for name in ("plain", "kept"):
        record = b.post(f"/api/runs/{name}/retry").json()
        assert (record["status"], record["steps"][0]["reused_from"]) == ("completed", f"{name}/paid")
        assert (record["retry_of"], a.post(f"/api/runs/{name}/retry").status_code) == (name, 409)
    assert notes(cluster) == ["paid", "paid"]
