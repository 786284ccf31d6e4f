"""Authentication, origin checks and rate limiting."""

import math
from collections import OrderedDict
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

import trio
from quart.wrappers.base import BaseRequestWebsocket

from lcdata.config.settings import Settings
from lcdata.errors import AuthError, BusyError, ForbiddenError
from lcdata.server.auth.tokens import Caller, OpenCaller, verify

_MAX_CLIENTS = 100_000


class AccessControl:
    def __init__(self, settings: Settings, secret: str) -> None:
        self._settings, self._secret = settings, secret
        self._origins = {origin.rstrip("/").lower() for origin in settings.cors_origins}
        self._public_url = urlsplit(settings.public_url.lower())
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()  # tokens left, last update

    def identify(self, request: BaseRequestWebsocket) -> Caller:
        """Return the caller. Raises AuthError for a bad token, or ForbiddenError for a foreign page."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            token = request.args.get("token", "") if request.query_string else ""
        if self._settings.require_jwt:
            if not token:
                raise AuthError('send "Authorization: Bearer TOKEN"; `lcdata generate-jwt` makes a token')
            return verify(self._secret, token.strip())
        self._check_host_and_origin(request)
        with suppress(AuthError):
            caller = verify(self._secret, token.strip()) if token else Caller()
            return OpenCaller(client=caller.name, admin=caller.admin)
        return OpenCaller()

    def allows_origin(self, origin: str) -> bool:
        return "*" in self._origins or origin.lower() in self._origins

    def charge_rate_limit(self, client: str, count: int = 1) -> None:
        """Count requests against the client's rate limit. Raises BusyError if it is used up, even for 0."""
        rate = self._settings.rate_limit_rps
        if not rate:
            return
        burst, now = self._settings.rate_limit_burst or math.ceil(rate), trio.current_time()
        left, updated_at = self._buckets.pop(client, (burst, now))
        left = min(burst, left + (now - updated_at) * rate)
        self._buckets[client] = left - count * (left >= 1), now
        if len(self._buckets) > _MAX_CLIENTS:
            self._buckets.popitem(last=False)
        if left < 1:
            raise BusyError(f"more than {rate:g} requests a second (rate_limit_rps)", (1 - left) / rate)

    def _check_host_and_origin(self, request: BaseRequestWebsocket) -> None:
        """Check Host and Origin. Without tokens, any web page could call us, directly or by DNS rebinding."""
        host, origin = request.headers.get("Host", "").lower(), request.headers.get("Origin")
        if not self._is_own_host(host):
            raise ForbiddenError(
                "with require_jwt off, the Host must be an address, localhost or public_url's"
            )
        public = self._public_url
        own_origins = (f"http://{host}", f"https://{host}", f"{public.scheme}://{public.netloc}")
        if origin is not None and origin.lower() not in own_origins and not self.allows_origin(origin):
            raise ForbiddenError("with require_jwt off, another site's page must be listed in cors_origins")

    def _is_own_host(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            own_names = ("localhost", self._settings.host, self._public_url.hostname)
            return name in own_names or bool(ip_address(name))
        except ValueError:
            return False
