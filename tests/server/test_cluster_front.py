"""A cluster's front ends keep the rules of a lone server: for rights, uploads and acknowledgements."""

import json

from tests.cluster.conftest import cluster, own_postgres, until  # noqa: F401
from tests.servers import bearer

MEGABYTE = b"x" * 1_000_000


def test_rights_hold_for_runs_in_other_processes(cluster, no_real_credentials):  # noqa: F811
    no_real_credentials.write_text('{"environments": {"default": {}, "live": {}}}')
    fronts = cluster.start(workers=1)
    fronts[0].run("work", run_id="ended", env="live")
    fronts[0].start("work", {"seconds": 999}, run_id="going", env="live")
    for front in (*fronts, fronts[1]):  # the second time, that one is following the run
        for headers in (bearer("bob"), bearer(nodes=["echo"]), bearer(envs=["default"])):
            assert front.get("/api/runs", headers=headers).json()["total"] == 0
            for id in ("ended", "going"):
                assert front.get(f"/api/runs/{id}", headers=headers).status_code == 404
                assert front.get(f"/api/runs/{id}/events", headers=headers).status_code == 404
                assert front.post(f"/api/runs/{id}/cancel", headers=headers).status_code == 404
        enough = bearer(nodes=["work"], envs=["live"])
        assert front.get("/api/runs?summary=true", headers=enough).json()["count"] == 2
        assert front.get("/api/runs/going", headers=enough).json()["ended_at"] is None
    assert fronts[1].post("/api/runs/going/cancel", headers=enough).status_code == 200


def test_uploads_are_kept_or_refused_and_a_draft_is_stored_before_its_202(cluster):  # noqa: F811
    fronts = cluster.start(workers=0, audio_store_mb=10, audio_ttl="1h")

    def upload(n):
        fields = {"detach": "true", "run_id": f"r{n}", "input": json.dumps({"seconds": 999})}
        return fronts[n % 2].post("/api/nodes/work/audio", files={"audio": MEGABYTE}, data=fields)

    def clips():
        return {name for (name,) in cluster.sql("SELECT name FROM lcdata.clips")}

    first = upload(0)
    assert (upload(0).status_code, len(clips())) == (409, 1)
    replies = [first, *map(upload, range(1, 25))]
    assert [reply.status_code for reply in replies] == [202] * 10 + [429] * 15
    assert "audio_store_mb" in replies[-1].json()["error"]
    urls = [reply.json()["input"]["audio_url"] for reply in replies[:10]]
    names = [url.rpartition("/")[2] for url in urls]
    assert clips() == set(names)

    # The fifth ends, so its clip is the one that makes room, though older ones have expired meanwhile.
    fronts[0].post("/api/runs/r4/cancel")
    cluster.sql(f"UPDATE lcdata.clips SET made = now() - interval '2h' WHERE name = '{names[0]}' RETURNING 1")
    assert upload(25).status_code == 202
    cluster.fronts.append(cluster._front(cluster._spawn("serve")))  # it sweeps as it starts
    until(lambda: len(clips()) == 10)
    assert set(names) - clips() == {names[4]}
    assert fronts[1].get(urls[0]).content == MEGABYTE

    draft = {"config": {"type": "work"}, "input": {"seconds": 999}, "run_id": "draft"}
    assert (
        fronts[0].post("/api/nodes/work/draft/run", json=draft, headers=bearer(admin=True)).status_code == 202
    )
    assert cluster.sql("SELECT ended FROM lcdata.runs WHERE id = 'draft'") == [(0,)]
