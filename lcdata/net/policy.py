"""The rules for outbound connections: trusted certificates, proxies, timeouts and the private-address guard.

    Client          Certificate authorities    Proxy variables                  Guard
    `Http`          certifi's                  HTTPS_PROXY, with `use_proxy`    if the request has a `Guard`
    `sdk_client`    the system's               all                              none
    `open_socket`   the system's               HTTPS_PROXY                      none

Providers use the proxy and need no guard, since the credentials name their hosts.

SSL_CERT_FILE, or else SSL_CERT_DIR, replaces the certificate authorities for all three. Otherwise the two
stores stay apart: using either alone would fail hosts that users reach, and joining them would widen trust.
"""

import ssl
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import trio

from lcdata._core.imports import importing
from lcdata.errors import StepError
from lcdata.net.guard import Resolver, check_addresses, parse_ip_literal
from lcdata.net.trace import trace_headers

if TYPE_CHECKING:
    import httpx2

CONNECT_TIMEOUT = 10.0
KEEPALIVE_SECONDS = 90.0  # so that an idle connection outlasts a pause in a conversation


def tls_context(*, system_store: bool) -> ssl.SSLContext:
    """Load the trusted certificates, which blocks. Raises StepError if they cannot be read."""
    with importing("httpx2" if system_store else "httpx"):
        if system_store:
            from httpx2 import create_ssl_context
        else:
            from httpx import create_ssl_context
    try:
        return create_ssl_context()
    except OSError as error:
        message = f"cannot load the trusted certificates ({error}); check SSL_CERT_FILE"
        raise StepError(message, "config") from None


async def resolve_host(host: str, port: int, resolve: Resolver, allow: Sequence[str] | None) -> Sequence[str]:
    """Return the IP addresses to connect to. `allow` is the guard's list, or None for no guard.

    Raises StepError if the host is unknown or the guard blocks it.
    """
    addresses: Sequence[str] = []
    if address := parse_ip_literal(host):
        addresses = [address]
    else:
        with trio.move_on_after(CONNECT_TIMEOUT), suppress(OSError, UnicodeError):
            addresses = await resolve(host, port)
    if not addresses:
        message = f"cannot find the host {host}; check its spelling and the network"
        raise StepError(message, "network", transient=True)
    if allow is not None:
        check_addresses(host, port, addresses, allow)
    return addresses


def sdk_client() -> "httpx2.AsyncClient":
    """Build the HTTP client for Anthropic's or OpenAI's SDK. This blocks while the certificates load."""
    import httpx2

    from lcdata.net.sdk_pool import PooledClient

    return PooledClient(
        KEEPALIVE_SECONDS,
        verify=tls_context(system_store=True),
        trust_env=True,  # HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY
        http2=False,  # HTTP/2 sends no reset on a cancel, so the model would go on generating
        timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT),  # the step and the run have their own
        event_hooks={"request": [_prepare_request]},
    )


async def _prepare_request(request: "httpx2.Request") -> None:
    request.headers.update(trace_headers())
    request.extensions["trace"] = _close_if_cancelled


async def _close_if_cancelled(event: str, info: dict[str, Any]) -> None:
    """Close a connection that is cancelled just as it opens. The pool would keep it, open and unusable."""
    if event.endswith(("connect_tcp.complete", "start_tls.complete")):
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
        except trio.Cancelled:
            with suppress(trio.Cancelled):  # a cancelled close still closes, and does not wait
                await info["return_value"].aclose()
            raise
