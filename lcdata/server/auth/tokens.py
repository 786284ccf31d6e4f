"""Issues and verifies JWTs, and keeps the secret that signs them."""

import os
import secrets
import tempfile
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import jwt
import msgspec
from msgspec import Struct

from lcdata.config.settings import Settings, state_folder
from lcdata.errors import AuthError, ConfigError

EXAMPLE_SECRET = "change-this-in-production"

# The server warns of a short secret once, at start-up.
warnings.filterwarnings("ignore", message="The HMAC key is")


class Caller(Struct, frozen=True, kw_only=True):
    """A token's claims. A list that is absent allows everything."""

    client: str = ""
    sub: str = ""
    allowed_nodes: list[str] | None = None
    allowed_envs: list[str] | None = None
    admin: bool = False
    exp: float | None = None

    @property
    def name(self) -> str:
        return self.client or self.sub

    @property
    def nodes(self) -> tuple[str, ...] | None:
        """The nodes that the token allows, or None for all."""
        return _allow_list(self.allowed_nodes)

    @property
    def envs(self) -> tuple[str, ...] | None:
        """The environments that the token allows, or None for all."""
        return _allow_list(self.allowed_envs)

    @property
    def sees_all_clients(self) -> bool:
        return self.admin


class OpenCaller(Caller, frozen=True):
    """A caller of a server that requires no token, where a client's name hides nothing."""

    @property
    def sees_all_clients(self) -> bool:
        return True


def _allow_list(allowed: list[str] | None) -> tuple[str, ...] | None:
    return None if allowed is None or "*" in allowed else tuple(allowed)


def issue(
    secret: str,
    client: str,
    *,
    nodes: Sequence[str] = (),
    envs: Sequence[str] = (),
    seconds: float = 0,
    admin: bool = False,
) -> str:
    """Return a signed token. Empty `nodes` or `envs` allow all, and with 0 `seconds` it never expires."""
    now = int(time.time())
    optional = {
        "exp": seconds and now + max(1, round(seconds)),
        "allowed_nodes": list(nodes),
        "allowed_envs": list(envs),
        "admin": admin,
    }
    claims = {"iss": "lcdata", "sub": client, "client": client, "iat": now}
    return jwt.encode(claims | {key: value for key, value in optional.items() if value}, secret, "HS256")


def verify(secret: str, token: str) -> Caller:
    caller = _decode(secret, token)
    if caller.exp is not None and int(caller.exp) <= time.time():
        raise AuthError("the token has expired")
    return caller


@lru_cache(1024)  # only valid tokens are cached, and `verify` checks the expiry again
def _decode(secret: str, token: str) -> Caller:
    try:
        # `iat` is not checked, so that a token from a machine whose clock is ahead works at once.
        claims = jwt.decode(token, secret, ["HS256"], issuer="lcdata", options={"verify_iat": False})
        caller = msgspec.convert(claims, Caller)
    except jwt.ExpiredSignatureError:
        raise AuthError("the token has expired") from None
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise AuthError("the token is not valid here; make one with `lcdata generate-jwt`") from None
    if not caller.name:
        raise AuthError("the token names no client")
    return caller


def signing_secret(settings: Settings) -> str:
    """Return `jwt_secret`, or else the project's own secret, which is generated on first use. Blocks."""
    if settings.jwt_secret not in ("", EXAMPLE_SECRET):
        return settings.jwt_secret
    file = Path(settings.state_path, "jwt_secret")
    try:
        if not file.exists():
            # A temporary file's mode is 0600.
            with tempfile.NamedTemporaryFile("w", dir=state_folder(settings)) as temporary:
                temporary.write(secrets.token_urlsafe(48))
                temporary.flush()
                with suppress(FileExistsError):  # another process was first, and its secret stands
                    os.link(temporary.name, file)
        secret = file.read_text(errors="replace").strip()
    except OSError as error:
        raise ConfigError(f"cannot keep a secret in {file}: {error.strerror}; set jwt_secret") from None
    if not secret:
        raise ConfigError(f"{file} is empty; delete it, and a new secret is made")
    return secret
