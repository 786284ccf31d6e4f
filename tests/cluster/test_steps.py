"""The outline and the steps of a worker's run, as the front ends show them."""

import json

from tests.cluster.conftest import until
from tests.cluster.test_durable import KEY, durable
from tests.doubles.chat import environment
from tests.programs import free_port
from tests.projects import call, pipeline
from tests.servers import bearer


def test_only_the_route_of_a_step_has_its_prompt(cluster, no_real_credentials):
    down = environment(f"http://127.0.0.1:{free_port()}", "ollama")
    no_real_credentials.write_text(json.dumps({"environments": {"default": down}}))
    ask = call("ask", "clerk", {"message": "Hi"}, on_error={"node": "work"})
    steps = ask, call("rest", "work", {"seconds": "{{.input.seconds}}"})
    nodes = {"clerk": {"type": "llm", "system_prompt": "Never speak of the harbour."}}
    a, b = cluster.start(nodes | {"plain": pipeline(*steps), "kept": durable(*steps)}, workers=1, **KEY)

    def system_prompt(id):
        shown = b.get(f"/api/runs/{id}/step?path=ask", headers=bearer(admin=True)).json()
        return shown["prompts"][0]["system"]

    for name in ("plain", "kept"):
        replies = [a.run(name, {"seconds": 0}, run_id=name)]
        id = a.start(name, {"seconds": 60})
        until(lambda id=id: len(b.get(f"/api/runs/{id}/outline").json()["steps"]) == 3)
        assert system_prompt(name) == system_prompt(id) == "Never speak of the harbour."
        replies += [b.get(f"/api/runs{path}") for path in ("", f"/{name}", f"/{id}", f"/{id}/outline")]
        replies.append(b.post(f"/api/runs/{id}/cancel"))
        assert [(reply.status_code, "harbour" in reply.text) for reply in replies] == [(200, False)] * 6

    id = a.start("plain", {"seconds": 60})
    until(lambda: len(b.get(f"/api/runs/{id}/outline").json()["steps"]) == 3)
    cluster.workers[0].kill()
    until(lambda: b.record(id)["status"] == "failed")
    head = b.get(f"/api/runs/{id}/outline").json()
    assert (head["error_code"], head["steps"][-1]["error_code"]) == ("interrupted", "interrupted")
    assert "running" not in {step["status"] for step in head["steps"]}
