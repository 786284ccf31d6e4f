"""Requests and handlers that the outbound tests share."""

from contextlib import contextmanager

import pytest
import trio

from lcdata.errors import StepError


async def fetch(http, url, method="GET", limit=10_000_000, **options):
    async with http.stream(method, url, **options) as response:
        return await response.read(limit)


@contextmanager
def fails(code, match=None):
    with pytest.raises(StepError, match=match) as caught:
        yield caught
    assert caught.value.code == code


def answer(body="ok", status=200, **headers):
    async def handler(request, reply):
        await reply.send(body, status, {name.replace("_", "-"): value for name, value in headers.items()})

    return handler


async def endless(request, reply):
    await reply.start()
    await reply.write("first")
    await trio.sleep_forever()


async def redirect(request, reply):
    if to := request.query.get("to"):
        await reply.send("", int(request.query.get("status", 302)), {"location": to})
    else:
        await reply.send("arrived")
