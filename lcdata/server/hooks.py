"""The route of webhooks. A signature admits a delivery, and no token stands in for one."""

import logging
import time
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

import trio
from quart import Response, request

from lcdata.catalog import Catalog, Webhook
from lcdata.errors import InputError, NotFoundError
from lcdata.server.requests import parse_json, read_body
from lcdata.server.routing import STRING, Router, json_reply, object_of
from lcdata.server.state import RequestContext, json_response
from lcdata.server.uploads import MULTIPART, Uploads, parse_form
from lcdata.triggers.deliveries import RepeatedDeliveryError, require_acceptable, store_delivery
from lcdata.triggers.signatures import Delivery, SecretError, verify

routes = Router()

_RECEIPT = object_of(run_id=STRING, duplicate={"type": "boolean"})
_MAX_FIELDS = 1000
_HIDDEN_HEADERS = {
    "authorization",
    "proxy-authorization",
    "cookie",
    "webhook-signature",
    "stripe-signature",
    "x-hub-signature",
    "x-hub-signature-256",
}

logger = logging.getLogger("lcdata")


@routes.post(
    "/hooks/<name>",
    "deliver_webhook",
    "Start a node's run with a signed delivery",
    replies={
        202: json_reply(_RECEIPT, "The run is stored"),
        200: json_reply(_RECEIPT, "The delivery has come before, and starts nothing"),
    },
    errors=(400, 401, 404, 413, 429, 503),
    public=True,
)
async def deliver(context: RequestContext, name: str) -> Response:
    runtime, launcher = context.runtime, context.server.launcher
    catalog = runtime.workspace.catalog_for(name)
    webhooks = _webhooks_of(catalog, name)
    takes_files = not request.is_json and any(map(_reads_files, webhooks))
    limit = "max_upload_mb" if takes_files else "max_body_mb"
    body = await read_body(getattr(runtime.settings, limit), limit)
    delivery = Delivery({key.lower(): value for key, value in request.headers.items()}, body)
    env = runtime.credentials.environment(runtime.settings.env)
    try:
        webhook, id = await trio.to_thread.run_sync(verify, webhooks, env, delivery, time.time())
    except SecretError as error:
        logger.error("a delivery was refused: %s", error, extra={"fields": {"node": name}})
        raise
    # Only now, so that a stranger cannot use up the sender's allowance.
    context.server.access.charge_rate_limit(f"trigger:{name}")
    try:
        await require_acceptable(launcher, name, id)
        uploads = Uploads(context.links)
        data = {"request": await _request_data(webhook, delivery, uploads)}
        run = await launcher.prepare(catalog, name, webhook, data, context.links)
        # A sender that hangs up must not leave a stored run without its files.
        with trio.CancelScope(shield=True):
            async with uploads.stored_for(run):
                await store_delivery(launcher, run, webhook, id)
    except RepeatedDeliveryError as repeated:
        return json_response({"run_id": repeated.run_id, "duplicate": True})
    return json_response({"run_id": run.id, "duplicate": False}, 202, {"Location": f"/api/runs/{run.id}"})


def _webhooks_of(catalog: Catalog, name: str) -> list[Webhook]:
    """Raises NotFoundError, which tells a stranger nothing about the nodes."""
    triggers = catalog.nodes[name].triggers if name in catalog.nodes else ()
    if webhooks := [trigger for trigger in triggers if isinstance(trigger, Webhook)]:
        return webhooks
    raise NotFoundError(f'there is no webhook "{name:.100}"; `lcdata list` shows those that there are')


def _reads_files(webhook: Webhook) -> bool:
    return webhook.input.touches([("request", "files")])


async def _request_data(webhook: Webhook, delivery: Delivery, uploads: Uploads) -> dict[str, Any]:
    """Return what templates read as `.request`. Raises InputError."""
    body, json = delivery.body, None
    form: dict[str, str] = {}
    files: dict[str, bytes] = {}
    if request.mimetype == MULTIPART:
        fields, parts = await parse_form(body)
        form, files = fields.to_dict(), parts.to_dict()
    elif body and request.is_json:
        json = await parse_json(body, "the body")
    elif body:
        files = {"body": body}
        if webhook.input.touches([("request", "json")]) and body[:100].lstrip().startswith((b"{", b"[")):
            with suppress(InputError):  # curl, for one, calls JSON a form unless it is told otherwise
                json = await parse_json(body, "the body")
        if json is None and request.mimetype == "application/x-www-form-urlencoded":
            if webhook.input.touches([("request", "form"), ("request", "json")]):
                form = await trio.to_thread.run_sync(_url_encoded_fields, body)
            if webhook.scheme == "github" and "payload" in form:
                json = await parse_json(form["payload"], 'the field "payload"')
    hidden = _HIDDEN_HEADERS | {webhook.header.lower()}
    return {
        "json": json,
        "form": form,
        "files": {name: uploads.add(data) for name, data in files.items()} if _reads_files(webhook) else {},
        "query": request.args.to_dict(),
        "headers": {name: value for name, value in delivery.headers.items() if name not in hidden},
    }


def _url_encoded_fields(body: bytes) -> dict[str, str]:
    try:
        return dict(parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MAX_FIELDS))
    except ValueError:
        raise InputError(
            f"the body is no valid form of up to {_MAX_FIELDS} fields; check its Content-Type"
        ) from None
