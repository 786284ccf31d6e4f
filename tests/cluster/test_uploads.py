from urllib.parse import urlsplit

from tests.cluster.conftest import until
from tests.documents import pdf
from tests.durable.test_routes import ADMIN
from tests.projects import call, pipeline

NODES = {
    "read": {"type": "document"},
    "later": pipeline(
        {"id": "ok", "wait": {"prompt": "Read it?"}},
        call("it", "read", {"file": "{{.input.bill}}"}),
        input={"bill": "string"},
        output={"text": "{{.it.text}}"},
    ),
}


def test_a_suspended_run_keeps_its_upload_for_another_worker(cluster):
    cluster.settings |= {"journal_key": "a key that is only for these tests", "audio_ttl": "1ms"}
    (front,) = cluster.start(NODES, fronts=1, workers=1)
    record = front.post("/api/nodes/later/run", files={"bill": pdf("Total: 12")}).json()
    assert record.get("status") == "suspended", record
    assert front.post("/api/nodes/read/run", files={"file": b"not durable"}).status_code == 200
    until(lambda: not cluster.sql("SELECT id FROM claims"))
    for process in (front.process, *cluster.workers):
        process.kill()
    (front,) = cluster.start(NODES, fronts=1, workers=1)  # which sweeps at once
    until(lambda: len(cluster.sql("SELECT name FROM clips")) == 1)
    reply = front.post(f"/api/runs/{record['run_id']}/resume", json={}, headers=ADMIN)
    assert reply.json()["output"] == {"text": "Total: 12"}
    until(lambda: front.get(urlsplit(record["input"]["bill"]).path).status_code == 404)
