import base64
import hmac
import time
from datetime import UTC, datetime

import pytest
import standardwebhooks
import stripe

from lcdata.config.credentials import Environment
from lcdata.errors import AuthError
from lcdata.triggers.signatures import Delivery, SecretError, verify
from tests.projects import load
from tests.triggers.conftest import KEY, STANDARD_KEY, triggered, webhook

BODY = '{"id": "evt_1",\r\n "name": "Zoë"} '
OTHER_KEY = "whsec_b3RoZXIga2V5"


@pytest.fixture
def check(tmp_path):
    """Returns the delivery's id."""

    def check(scheme, key, headers, body=BODY, **keys):
        nodes = {"hooked": triggered(webhook(scheme, **keys))}
        hooks = load(tmp_path, nodes).catalog.node("hooked").triggers
        delivery = Delivery({name.lower(): value for name, value in headers.items()}, body.encode())
        return verify(hooks, Environment(named_secrets={"hook": key}), delivery, time.time())[1]

    return check


def standard_headers(age=0, id="msg_1", keys=(STANDARD_KEY,), body=BODY):
    moment = datetime.fromtimestamp(seconds := int(time.time()) - age, UTC)
    signatures = " ".join(standardwebhooks.Webhook(key).sign(id, moment, body) for key in keys)
    return {"webhook-id": id, "webhook-timestamp": str(seconds), "webhook-signature": signatures}


def stripe_header(age=0, key=STANDARD_KEY, body=BODY):
    return stripe.WebhookSignature.generate_signature_header(body, key, int(time.time()) - age)


def accepts(error, function, *arguments):
    try:
        function(*arguments)
    except error:
        return False
    return True


def test_standard_agrees_with_the_standardwebhooks_package(check):
    theirs = standardwebhooks.Webhook(STANDARD_KEY).verify
    cases = [
        (True, standard_headers(), BODY),
        (True, standard_headers(age=280), BODY),
        (True, standard_headers(keys=(OTHER_KEY, STANDARD_KEY)), BODY),
        (False, standard_headers(), BODY.strip()),
        (False, standard_headers(keys=(OTHER_KEY,)), BODY),
        (False, standard_headers(age=320), BODY),
        (False, standard_headers(age=-320), BODY),
        (False, standard_headers() | {"webhook-id": "msg_2"}, BODY),
        (False, standard_headers(age=900) | {"webhook-timestamp": str(int(time.time()))}, BODY),
        (False, standard_headers() | {"webhook-signature": "v1,é"}, BODY),
        (False, {}, BODY),
    ]
    for expected, headers, body in cases:
        assert accepts(standardwebhooks.WebhookVerificationError, theirs, body, headers) is expected
        assert accepts(AuthError, check, "standard", STANDARD_KEY, headers, body) is expected


def test_stripe_agrees_with_the_stripe_package(check):
    theirs = stripe.WebhookSignature.verify_header
    cases = [
        (True, stripe_header(), BODY),
        (True, stripe_header(age=280), BODY),
        (True, stripe_header().replace("v1=", "v1=00,v0=11,v1="), BODY),
        (False, stripe_header(), BODY.strip()),
        (False, stripe_header(key=OTHER_KEY), BODY),
        (False, stripe_header(age=320), BODY),
        (False, stripe_header().replace("v1=", "v0="), BODY),
        (False, stripe_header().replace("t=", "t=1"), BODY),
        (False, "nonsense", BODY),
    ]
    for expected, header, body in cases:
        assert accepts(stripe.SignatureVerificationError, theirs, body, header, STANDARD_KEY, 300) is expected
        assert (
            accepts(AuthError, check, "stripe", STANDARD_KEY, {"Stripe-Signature": header}, body) is expected
        )


def test_github_agrees_with_its_documented_example(check):
    headers = {
        "X-Hub-Signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    }
    first = check("github", KEY, headers | {"X-GitHub-Delivery": "1"}, "Hello, World!")
    assert check("github", KEY, headers | {"X-GitHub-Delivery": "2"}, "Hello, World!") == first
    with pytest.raises(AuthError, match="X-Hub-Signature-256 is wrong"):
        check("github", KEY, headers, "Hello, World!\n")


def test_hmac_takes_hex_or_base64_in_the_named_header(check):
    digest = hmac.digest(KEY.encode(), BODY.encode(), "sha256")
    spellings = (
        digest.hex(),
        digest.hex().upper(),
        f"sha256={digest.hex()}",
        base64.b64encode(digest).decode(),
    )
    assert len({check("hmac", KEY, {"X-Mine": given}, header="X-Mine") for given in spellings}) == 1
    with pytest.raises(AuthError, match="lacks the header X-Mine"):
        check("hmac", KEY, {"X-Signature": digest.hex()}, header="X-Mine")


def test_a_delivery_is_known_by_its_signed_id(check):
    def standard(id, body):
        return check("standard", STANDARD_KEY, standard_headers(id=id, body=body), body)

    def from_stripe(body):
        return check("stripe", STANDARD_KEY, {"Stripe-Signature": stripe_header(body=body)}, body)

    assert standard("a", "1") == standard("a", "2") != standard("b", "2")
    assert from_stripe('{"id": "a"}') == from_stripe('{"id": "a", "n": 2}') != from_stripe('{"id": "b"}')
    assert from_stripe("[1]") != from_stripe("[2]")


@pytest.mark.parametrize("key", ["whsec_", "whsec_not base64!", "whsec_é"])
def test_a_standard_secret_that_is_not_base64_checks_nothing(check, key):
    with pytest.raises(SecretError, match="base64"):
        check("standard", key, standard_headers())
