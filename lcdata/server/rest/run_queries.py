"""Reads the parameters of `GET /api/runs`, which `GET /api/conversations` shares."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import get_args

from lcdata.engine import Status
from lcdata.errors import InputError, did_you_mean
from lcdata.server.auth.rights import authorize
from lcdata.server.auth.tokens import Caller
from lcdata.server.requests import parse_whole_number
from lcdata.server.routing import COUNT, MAX_PAGE_SIZE, PAGE_SIZE, STRING
from lcdata.store import RunQuery

QUERY_PARAMETERS = {
    "node": STRING,
    "status": {"enum": [*get_args(Status)]},
    "limit": PAGE_SIZE,
    "offset": COUNT,
    "client": STRING,
    "since": STRING | {"description": "Those that started then or later: an ISO 8601 date or time"},
    "until": STRING | {"description": "Those that started before then"},
    "search": STRING
    | {"description": "An id or its start, or for runs also words that are all in the error"},
    "summary": {"type": "boolean", "description": "Summaries instead of records, and no total"},
    "cursor": STRING | {"description": "The next_cursor of the page before"},
}
RUN_FILTERS = {  # those that conversations do not share
    "error_code": STRING,
    "provider": STRING | {"description": "Those with a step that it answered"},
    "min_duration_ms": {"type": "number", "minimum": 0},
    "min_first_audio_ms": {"type": "number", "minimum": 0},
    "unknown_cost": {
        "type": "boolean",
        "description": "Only those whose cost, or `provider`'s part, is unknown",
    },
}
_MAX_SEARCH_CHARS = 1000
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
# In a query string, the "+" of an offset that was not escaped arrives as a space.
_UNESCAPED_OFFSET = re.compile(r"([T ]\d\d:[\d:.,]+) (\d\d(?::?\d\d)?)$")


def read_query(
    parameters: Mapping[str, str], caller: Caller, statuses: Sequence[str] = get_args(Status)
) -> RunQuery:
    """Return the query, narrowed to the runs that the caller may reach. An empty parameter is left out.

    Raises InputError for a wrong value, and ForbiddenError for a `client` that the caller may not see.
    """
    status, client = parameters.get("status") or None, parameters.get("client") or None
    if status is not None and status not in statuses:
        raise InputError(f'unknown status "{status:.40}"{did_you_mean(status, statuses)}')
    summary = _parse_boolean("summary", parameters.get("summary"))
    if len(search := parameters.get("search", "").strip()) > _MAX_SEARCH_CHARS:
        raise InputError(f"search can have at most {_MAX_SEARCH_CHARS} characters")
    authorize(caller, client=client)
    return RunQuery(
        client=client if caller.sees_all_clients else caller.name,
        nodes=caller.nodes,
        envs=caller.envs,
        node=parameters.get("node") or None,
        status=status,
        since=_parse_time("since", parameters.get("since")),
        until=_parse_time("until", parameters.get("until")),
        search=search or None,
        error_code=parameters.get("error_code") or None,
        provider=parameters.get("provider") or None,
        min_duration_ms=_parse_milliseconds("min_duration_ms", parameters.get("min_duration_ms")),
        min_first_audio_ms=_parse_milliseconds("min_first_audio_ms", parameters.get("min_first_audio_ms")),
        unknown_cost=_parse_boolean("unknown_cost", parameters.get("unknown_cost")),
        summary=summary,
        cursor=parameters.get("cursor") or None,
        limit=parse_whole_number("limit", parameters.get("limit"), 100, MAX_PAGE_SIZE),
        offset=parse_whole_number("offset", parameters.get("offset"), 0),
    )


def _parse_boolean(name: str, text: str | None) -> bool:
    if (value := _BOOLEANS.get((text or "false").lower())) is None:
        raise InputError(f"{name} must be true or false")
    return value


def _parse_milliseconds(name: str, text: str | None) -> float | None:
    if not text:
        return None
    if not re.fullmatch(r"[0-9]{1,16}(\.[0-9]{1,20})?", text):
        raise InputError(f'{name} must be a number of milliseconds, such as 250 or 0.5, not "{text:.40}"')
    return float(text)


def _parse_time(name: str, text: str | None) -> datetime | None:
    if not text:
        return None
    try:
        return datetime.fromisoformat(_UNESCAPED_OFFSET.sub(r"\1+\2", text[:100].strip().upper()))
    except ValueError:
        raise InputError(
            f'{name} must be an ISO 8601 date or time, such as 2026-01-31T09:00:00Z, not "{text:.40}"'
        ) from None
