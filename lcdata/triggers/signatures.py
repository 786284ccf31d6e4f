"""Checks the signature of a webhook's delivery, on its raw body. Every scheme uses HMAC-SHA256."""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from lcdata.catalog import Webhook
from lcdata.config.credentials import WHERE, Environment
from lcdata.errors import AuthError, LcdataError

TOLERANCE_SECONDS = 300


class SecretError(LcdataError):
    """The server cannot check a delivery until its operator sets the webhook's secret."""

    code = "missing_secret"


class Delivery(NamedTuple):
    headers: Mapping[str, str]  # by their names in lower case
    body: bytes


class _Signed(NamedTuple):
    """What a valid signature vouches for, besides the body."""

    id: str = ""
    time: int | None = None


class _StripeEvent(msgspec.Struct):
    id: str


def signing_key(webhook: Webhook, env: Environment) -> bytes:
    """Raises SecretError, whose message may be shown to anyone."""
    name = f'the webhook\'s secret "{webhook.secret}"'
    if not (secret := env.named_secrets.get(webhook.secret)):
        raise SecretError(f'{name} is not set; add it to the environment\'s "secrets" in {WHERE}')
    if webhook.scheme != "standard":
        return secret.encode()
    encoded = secret.removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        if key := base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True):
            return key
    raise SecretError(f'{name} is not "whsec_" and base64, which the scheme "standard" needs')


def verify(
    webhooks: Iterable[Webhook], env: Environment, delivery: Delivery, now: float
) -> tuple[Webhook, str]:
    """Return the first webhook whose signature the delivery has, and an id that a repeat has too.

    Raises AuthError, or SecretError if a webhook that might have matched cannot be checked.
    """
    errors: list[LcdataError] = []
    for webhook in webhooks:
        try:
            signed = _SCHEMES[webhook.scheme](webhook, signing_key(webhook, env), delivery)
        except (AuthError, SecretError) as error:
            errors.append(error)
            continue
        if signed.time is not None and abs(age := now - signed.time) > TOLERANCE_SECONDS:
            raise AuthError(
                f"the delivery is stale: its signed time is {abs(age):.0f} s in the "
                f"{'past' if age > 0 else 'future'}, and {TOLERANCE_SECONDS} s are allowed; "
                "sign it again, and check both clocks"
            )
        known_by = signed.id.encode() or delivery.body
        return webhook, f"{'id' if signed.id else 'body'} {hashlib.sha256(known_by).hexdigest()}"
    for unusable in errors:
        if isinstance(unusable, SecretError):
            raise unusable
    raise AuthError(", or ".join(dict.fromkeys(map(str, errors))))


def _standard(webhook: Webhook, key: bytes, delivery: Delivery) -> _Signed:
    id, time, signatures = (_header(delivery, f"webhook-{name}") for name in ("id", "timestamp", "signature"))
    digest = _digest(key, f"{id}.{time}.", delivery)
    _require_match(signatures.split(), [f"v1,{base64.b64encode(digest).decode()}"], "webhook-signature")
    return _Signed(id, _seconds(time))


def _github(webhook: Webhook, key: bytes, delivery: Delivery) -> _Signed:
    name = "X-Hub-Signature-256"
    _require_match([_header(delivery, name)], [f"sha256={_digest(key, '', delivery).hex()}"], name)
    return _Signed()  # X-GitHub-Delivery is not signed


def _stripe(webhook: Webhook, key: bytes, delivery: Delivery) -> _Signed:
    name = "Stripe-Signature"
    pairs = [item.strip().partition("=") for item in _header(delivery, name).split(",")]
    time = next((value for label, _, value in pairs if label == "t"), "")
    signatures = [value for label, _, value in pairs if label == "v1"]
    _require_match(signatures, [_digest(key, f"{time}.", delivery).hex()], name)
    try:  # Stripe may change other fields of an event that it sends again
        id = msgspec.json.decode(delivery.body, type=_StripeEvent).id
    except (ValueError, RecursionError):
        id = ""
    return _Signed(id, _seconds(time))


def _hmac(webhook: Webhook, key: bytes, delivery: Delivery) -> _Signed:
    digest, given = _digest(key, "", delivery), _header(delivery, webhook.header).removeprefix("sha256=")
    spellings = [digest.hex(), digest.hex().upper(), base64.b64encode(digest).decode()]
    _require_match([given], spellings, webhook.header)
    return _Signed()


_SCHEMES: dict[str, Callable[[Webhook, bytes, Delivery], _Signed]] = {
    "standard": _standard,
    "github": _github,
    "stripe": _stripe,
    "hmac": _hmac,
}


def _header(delivery: Delivery, name: str) -> str:
    if not (value := delivery.headers.get(name.lower(), "").strip()):
        raise AuthError(f"the delivery is not signed: it lacks the header {name}")
    return value


def _digest(key: bytes, prefix: str, delivery: Delivery) -> bytes:
    signer = hmac.new(key, prefix.encode(), "sha256")
    signer.update(delivery.body)
    return signer.digest()


def _require_match(given: list[str], expected: list[str], header: str) -> None:
    if not any(hmac.compare_digest(one.encode(), other.encode()) for one in given for other in expected):
        raise AuthError(
            f"the signature in {header} is wrong; sign the body exactly as it is sent, "
            "with the webhook's secret"
        )


def _seconds(time: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", time):
        raise AuthError("the delivery's signed time is not a whole number of seconds since 1970")
    return int(time)
