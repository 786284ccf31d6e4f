"""Waits at load, in a node's description, and in its test cases."""

import json
from functools import partial

import jsonschema
import pytest

from lcdata.catalog import detail, node_file_schema
from lcdata.cli.mermaid import flowchart
from lcdata.cli.tree import heading, step_lines
from lcdata.runtime import NODE_TYPES
from lcdata.runtime.foreground import run_to_end
from lcdata.testing.cases import CaseRunner
from tests.doubles.chat import Call, serve_chat
from tests.durable.test_waits import ASK, note, notes, started
from tests.projects import call, load, pipeline

NAP = {"id": "nap", "sleep": "2h"}
APPROVED = {"node": "echo", "approve": True}
SHARED = {
    "asks": pipeline(ASK),
    "naps": pipeline(call("inner", "sleeps")),
    "sleeps": pipeline(NAP),
    "clerk": {"type": "llm", "tools": [APPROVED]},
    "remember": {"type": "conversation", "operation": "set", "input": {"n": "int"}},
}


def desk(*tools, **conversation):
    return {"type": "llm", "tools": list(tools), "conversation": conversation}


@pytest.mark.parametrize(
    ("nodes", "place", "message"),
    [
        ({"it": desk(APPROVED)}, "$.conversation", '"it" asks for approval ("approve"); move that to'),
        ({"it": desk("asks")}, "$.conversation", '"it" can reach "asks", which has the wait step "ok"'),
        (
            {"it": {"type": "conversation", "operation": "hand_off", "to": "clerk"}},
            "$.to",
            'turn cannot wait, but "clerk" asks',
        ),
        (
            {"it": pipeline(call("a", "work", on_cancel="naps"))},
            "$.steps[0].on_cancel",
            '"naps" can reach "sleeps", which has the sleep step "nap"; name a node',
        ),
        (
            {"it": desk(on_end="last", state={"n": "int"}), "last": pipeline(NAP, call("s", "remember"))},
            "$.conversation.on_end",
            'cannot set its state with "remember"',
        ),
        (
            {"it": pipeline({"id": "a", "wait": {"prompt": '{{secret "key"}}'}})},
            "$.steps[0].wait.prompt",
            "a secret may not go into a prompt",
        ),
        (
            {"it": pipeline(call("a", "asks", {"total": '{{secret "key"}}'}))},
            "$.steps[0].input.total",
            "a secret may not go into a prompt",
        ),
    ],
)
def test_a_wait_in_the_wrong_place_is_a_load_error(tmp_path, nodes, place, message):
    broken = load(tmp_path, SHARED | nodes).catalog.broken
    assert list(broken) == ["it"]
    [problem] = broken["it"]
    assert problem.path == place and message in problem.message


def test_on_end_may_wait_and_the_node_that_answers_stays_as_it_is(tmp_path):
    catalog = load(tmp_path, SHARED | {"it": desk(on_end="asks")}).catalog
    assert not catalog.broken and "asks" in catalog.durable and "it" not in catalog.durable


PIN = {"type": "string", "secret": True, "default": "made-up-pin"}
WAIT = {"prompt": "Pay?", "input": {"approved": "bool", "pin": PIN}, "approvers": ["finance"]}
FLOW = pipeline({"id": "ok", "wait": WAIT, "on_cancel": "echo"}, NAP)


def test_waits_and_on_cancel_are_described_and_drawn(tmp_path):
    files = load(tmp_path, {"flow": FLOW})
    node = detail(files.catalog, "flow", files.mask())
    assert "made-up" not in json.dumps(node)
    assert (node["steps"][0]["prompt"], node["steps"][0]["input"]["approved"]["required"]) == ("Pay?", True)
    assert [heading(node), *step_lines(node)] == [
        "flow (pipeline, durable)",
        "├─ ok: wait for approved, pin from finance",
        "│  └─ on_cancel: echo (transform)",
        "└─ nap: sleep 2h",
    ]
    arrows = [line.strip() for line in flowchart(node) if "-->" in line]
    assert arrows == ["n0 --> n1", 'n1 -->|"cancelled"| n2', "n1 --> n3", "n3 --> n4"]


def test_the_editors_schema_has_the_keys():
    schema = jsonschema.Draft202012Validator(node_file_schema(NODE_TYPES))
    team = {"type": "agent", "durable": True, "nodes": [{"id": "a", "agentConfig": {"tools": [APPROVED]}}]}
    assert all(map(schema.is_valid, [FLOW | {"durable": True}, team, SHARED["clerk"]]))
    assert not schema.is_valid(pipeline({"id": "ok", "wait": {"promt": ""}}))


async def faults_of(tmp_path, node, *cases):
    found = []

    async def report(result):
        found.append(result.faults)

    async with started(tmp_path, {"it": node, "it/tests.json": json.dumps({"cases": cases})}) as runtime:
        catalog, env = runtime.workspace.catalog_for("it"), runtime.credentials.environment("default")
        runner = CaseRunner(catalog, env, partial(run_to_end, runtime), True)
        await runner.run_suite(runtime.services, "it", report)
    return found


async def test_a_case_answers_a_wait_with_a_mock_and_does_not_sleep(tmp_path):
    flow = pipeline(NAP, ASK, note("paid", **{"if": "{{.ok.approved}}"}))
    cases = [{"mocks": {"ok": {"approved": answer}}} for answer in (True, False, "perhaps")]
    yes, no, [wrong], [unmocked] = await faults_of(tmp_path, flow, *cases, {})
    assert (yes, no, notes(tmp_path)) == ([], [], ["paid"])
    assert "approved" in wrong and 'give "ok" a mock' in unmocked


async def test_a_case_approves_a_tool_with_a_mock(tmp_path, no_real_credentials):
    def reply(asked):
        return "Done." if len(asked.messages) > 1 else Call("note", {"text": "paid"})

    clerk = {"type": "llm", "tools": [{"node": "note", "approve": True}]}
    cases = [{"mocks": {"approve_note": {"approved": answer}}} for answer in (True, False)]
    async with serve_chat(reply) as model:
        model.use(no_real_credentials, "openai")
        cases = [case | {"input": {"message": "Go"}} for case in (*cases, {})]
        yes, no, [unmocked] = await faults_of(tmp_path, clerk, *cases)
    assert (yes, no, notes(tmp_path)) == ([], [], ["paid"])
    assert 'approve_note" a mock' in unmocked
