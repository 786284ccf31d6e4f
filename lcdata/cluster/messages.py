"""What the processes of a cluster send each other."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct


class Job(Struct, kw_only=True):
    id: str
    ticket: str  # an id can be used again once history has dropped it, and this cannot
    node: str
    digest: str
    input: dict[str, Any]
    env: str
    timeout: float
    client: str
    origin: str  # of its audio links
    accepted_at: datetime
    answering: bool
    traceparent: str


class Events(Struct, tag=True):
    id: str
    owner: str
    first: int  # the `seq` of the first
    events: list[bytes]
    record: bytes = b""  # with the final event


class Order(Struct, tag=True):
    id: str
    what: Literal["stop", "cancel_step", "record"]
    path: str = ""
    sender: str = ""
    number: int = 0


class Reply(Struct, tag=True):
    id: str
    number: int
    record: bytes = b""
    error: str = ""
    code: str = ""


Message = Events | Order | Reply
