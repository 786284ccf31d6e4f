import pytest

from lcdata.catalog import NodeKeys, load_catalog
from tests.projects import Probe, load, write_project
from tests.triggers.conftest import triggered, webhook

DAILY = {"schedule": "0 7 * * *"}


@pytest.mark.parametrize(
    ("trigger", "path", "message"),
    [
        ({"schedule": "0 7 * *"}, ".schedule", 'has 5 fields, and "0 7 * *" has 4'),
        ({"schedule": "0 0 7 * * *"}, ".schedule", "has 6"),
        ({"schedule": ""}, ".schedule", "has 0"),
        ({"schedule": "0 25 * * *"}, ".schedule", "has a bad hour; write minute (0-59)"),
        ({"schedule": "*/0 * * * *"}, ".schedule", "bad minute"),
        ({"schedule": "0 7 30 2 *"}, ".schedule", "bad day-of-month"),
        ({"schedule": "0 7 * * funday"}, ".schedule", "bad day-of-week"),
        ({"schedule": "0 7 */20 * 1#2"}, ".schedule", "never fires"),
        ({"schedule": 7}, ".schedule", "expected string"),
        (DAILY | {"timezone": "Europe/Berln"}, ".timezone", 'did you mean "Europe/Berlin"'),
        (DAILY | {"timezone": "Europe"}, ".timezone", "unknown time zone"),
        (DAILY | {"timezone": "/Berlin"}, ".timezone", "unknown time zone"),
        (DAILY | {"input": {"a": "{{.request.json}}"}}, ".input.a", "sees .schedule.time, .schedule.date"),
        (DAILY | webhook(), "", 'either "webhook" or "schedule"'),
        ({}, "", 'either "webhook" or "schedule"'),
        (webhook("gitub"), ".webhook.scheme", 'did you mean "github"'),
        ({"webhook": {"scheme": "hmac"}}, ".webhook", '"secret" is required'),
        (webhook(secret="whsec_abcd"), ".webhook.secret", "not the secret itself"),
        (webhook("github", header="X"), ".webhook.header", 'belongs to the scheme "hmac"'),
        (webhook(header="X: y"), ".webhook.header", "name of a header"),
        (webhook() | {"timezone": "UTC"}, ".timezone", 'belongs to a "schedule"'),
        (webhook(input={"a": "{{.request.jsn.a}}"}), ".input.a", 'did you mean "json"'),
        (webhook(input={"a": "{{.input.a}}"}), ".input.a", ".input is unknown in this trigger"),
        (webhook(input={"a": "{{.request.headers.Host}}"}), ".input.a", 'write "host"'),
        (webhook(input={"a": '{{index .request.headers "X-Id"}}'}), ".input.a", 'write "x-id"'),
        (webhook(input={"a": '{{secret "hook"}}'}), ".input.a", "may not use a secret"),
        (webhook(input={"a": "{{.request"}), ".input.a", "column"),
    ],
)
def test_a_bad_trigger_is_one_error_at_its_place(tmp_path, trigger, path, message):
    [problem] = load(tmp_path, {"job": triggered(trigger)}).catalog.broken["job"]
    assert (problem.path, message in problem.message) == (f"$.triggers[0]{path}", True), problem


def test_the_input_is_checked_against_the_node(tmp_path):
    trigger = DAILY | {"input": {"seconds": "soon", "tg": 1}}
    node = triggered(trigger, DAILY, input={"tag": {"required": True}, "seconds": "int"})
    assert [(p.path, p.severity, p.message) for p in load(tmp_path, {"job": node}).catalog.problems][:4] == [
        ("$.triggers[0].input", "error", 'the node\'s input "tag" is required; give it here'),
        ("$.triggers[0].input.seconds", "error", 'input "seconds": expected an integer, got "soon"'),
        ("$.triggers[0].input.tg", "warning", '"tg" is not a declared input; did you mean "tag"?'),
        (
            "$.triggers[1]",
            "error",
            "is the same as an earlier trigger; keep one, and have the node do the work of both",
        ),
    ]


@pytest.mark.parametrize("value", [["rain"], [{"schedule": "never"}], "rain", 3])
def test_a_plugin_keeps_its_own_key_named_triggers(tmp_path, value):
    class Keys(NodeKeys, kw_only=True):
        triggers: type(value)

    class Alarm(Probe):
        def __init__(self, keys, source):
            self.given = keys.triggers

    Alarm.Keys = Keys
    write_project(tmp_path, {"alarm": {"type": "alarm", "triggers": value}})
    node = load_catalog(tmp_path / "nodes", {"alarm": Alarm}).node("alarm")
    assert (node.body.given, node.triggers) == (value, ())
