import hmac
import json

import pytest
import trio

from tests.projects import call, pipeline

KEY = "It's a Secret to Everybody"  # from GitHub's example
STANDARD_KEY = "whsec_c2NyYXRjaCBrZXkgZm9yIHRoZXNlIHRlc3Rz"


@pytest.fixture(autouse=True)
def hook_secrets(no_real_credentials):
    secrets = {"hook": KEY, "standard": STANDARD_KEY}
    no_real_credentials.write_text(json.dumps({"environments": {"default": {"secrets": secrets}}}))


def webhook(scheme="hmac", secret="hook", input=None, **keys):
    input = {"tag": "{{.request.json.tag}}"} if input is None else input
    return {"webhook": {"scheme": scheme, "secret": secret, **keys}, "input": input}


def triggered(*triggers, then=(), **keys):
    step = call("work", "work", {"tag": "{{.input.tag}}", "seconds": "{{default 0 .input.seconds}}"})
    return pipeline(step, *then, triggers=list(triggers), **keys)


def signed(body, content_type="application/json", key=KEY):
    """The arguments of a request in the scheme hmac, with no token."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    signature = hmac.new(key.encode(), body, "sha256").hexdigest()
    headers = {"X-Signature": signature, "Content-Type": content_type, "Authorization": ""}
    return {"content": body, "headers": headers}


async def record_when(server, id, status="completed"):
    with trio.fail_after(20):
        while True:
            record = (await server.get(f"/api/runs/{id}")).raise_for_status().json()
            if record["status"] == status and (status == "running" or id not in server.runtime.active):
                return record
            assert record["status"] != "failed", record
            await trio.sleep(0.01)


async def stored_runs(server):
    query = "SELECT id FROM durable_runs ORDER BY started_at"
    return await server.state.launcher.read(lambda db: [id for (id,) in db.execute(query)])


async def triggers_of(server, node):
    return (await server.get(f"/api/nodes/{node}")).json()["triggers"]
