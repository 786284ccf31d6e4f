"""Models in durable runs: what a replay must not do again, and the approval of tool calls."""

import pytest
import trio

from lcdata.agents.druid.mind import introspect
from lcdata.engine import activation
from lcdata.knowledge.graphs import open_graphs
from lcdata.runtime.resuming import resume
from tests.agents.test_druid import CASE, thinks
from tests.doubles.chat import Call, Pause, Status, Thought, serve_chat
from tests.durable.test_waits import ASK, answered, ended, events, notes, started
from tests.projects import call, load, pipeline

APPROVED = {"node": "note", "approve": True}
LLM = {"type": "llm", "tools": ["echo", APPROVED]}
DRUID = {"type": "druid", "meaning": False, "system_prompt": "Be brief.", "tools": ["echo", APPROVED]}
GO = {"message": "Go"}


def chunks(run):
    return "".join(event["data"] for event in events(run) if event["event"] == "chunk")


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_a_replayed_llm_answers_as_an_undisturbed_one(tmp_path, no_real_credentials, provider):
    replies = (
        [Thought("Hm."), "Looking.", Call("echo", {"text": "a"})],
        ["Writing.", Call("note", {"text": "paid"})],
        "Done.",
    )
    nodes = {"ask": LLM, "plain": LLM | {"tools": ["echo", "note"]}}
    async with serve_chat(*replies) as model:
        model.use(no_real_credentials, provider)
        async with started(tmp_path / "plain", nodes) as runtime:
            expected = await ended(plain := runtime.start("plain", GO))
        undisturbed = model.asked
    async with serve_chat(*replies) as model:
        model.use(no_real_credentials, provider)
        async with started(tmp_path, nodes) as runtime:
            [waiting] = (await ended(runtime.start("ask", GO, run_id="r"))).waiting
            assert (waiting.path, waiting.reason) == ("ask/approve_note", "approval")
            assert (waiting.prompt, notes(tmp_path)) == ('Call "note" with {"text":"paid"}?', [])
        async with started(tmp_path, nodes) as runtime:
            record = await ended(run := await answered(runtime, approved=True))
    assert (record.output, record.usage, notes(tmp_path)) == (expected.output, expected.usage, ["paid"])
    assert [asked.messages for asked in model.asked] == [asked.messages for asked in undisturbed]
    assert chunks(run) == chunks(plain) == record.output["response"]


async def test_each_call_is_approved_by_itself_and_a_refusal_goes_to_the_model(tmp_path, no_real_credentials):
    calls = [Call("note", {"text": text}) for text in ("one", "two", "one")]
    async with serve_chat(calls, "Done.") as model:
        model.use(no_real_credentials, "openai")
        async with started(tmp_path, {"ask": LLM}) as runtime:
            waits = (await ended(runtime.start("ask", GO, run_id="r"))).waiting
            first, again, two = (w.path for w in sorted(waits, key=lambda w: w.prompt))
            await ended(await answered(runtime, again, approved=True))
            await ended(await answered(runtime, two, approved=False, reason="Too much"))
            record = await ended(await answered(runtime, first, approved=False))
    results = [made["result"] for made in record.output["history"][-1]["tool_calls"]]
    assert results[1] == "A person refused this call, so it was not made. The reason: Too much"
    assert sum("refused" in result for result in results) == 2
    assert (notes(tmp_path), len(model.asked)) == (["one"], 2)


async def test_text_from_before_a_wait_is_never_sent_again(tmp_path, no_real_credentials):
    async with serve_chat(["Writing.", Call("note", {"text": "paid"})], Status(503)) as model:
        model.use(no_real_credentials, "ollama")
        async with started(tmp_path, {"ask": LLM | {"retry_count": 1, "retry_delay": 0.01}}) as runtime:
            await ended(runtime.start("ask", GO, run_id="r", answering=True))
            record = await ended(run := await answered(runtime, approved=False))
    assert record.status == "failed" and "retry" not in [event["event"] for event in events(run)]
    assert [e["data"] for e in events(run) if e["event"] == "answer"] == [chunks(run)] == ["Writing."]


async def test_the_prompt_is_masked_and_nobody_is_asked_about_bad_arguments(tmp_path, no_real_credentials):
    fields = {"total": {"type": "number", "required": True}, "pin": {"type": "string", "secret": True}}
    nodes = {
        "pay": {"type": "transform", "template": "ok", "input": fields | {"memo": "string"}},
        "ask": {
            "type": "llm",
            "input": {"message": "string", "word": {"type": "string", "secret": True}},
            "tools": [{"node": "pay", "approve": True, "approvers": ["finance"]}],
        },
    }
    replies = Call("pay", {"total": "lots"}), Call("pay", {"total": 5, "pin": "4711", "memo": 'sword"fish'})
    async with serve_chat(*replies) as model:
        model.use(no_real_credentials, "openai")
        async with started(tmp_path, nodes) as runtime:
            [waiting] = (await ended(runtime.start("ask", GO | {"word": 'sword"fish'}))).waiting
    assert '"total":5' in waiting.prompt and "4711" not in waiting.prompt and "sword" not in waiting.prompt
    assert (waiting.approvers, list(waiting.input)) == (["finance"], ["approved", "reason"])


async def test_an_agent_replays_members_that_share_a_validator(tmp_path, no_real_credentials):
    def reply(asked):
        if '"valid"' in asked.system:
            return {"valid": True, "reason": asked.question[-5:]}
        has_called = len(asked.messages) > 1
        return Call("note", {"text": "paid"}) if "payer" in asked.system and not has_called else asked.system

    members = [{"id": id, "description": id} for id in ("start", "payer", "other", "last")]
    members[1]["agentConfig"] = {"tools": [APPROVED]}
    members.append({"id": "check", "description": "Check.", "agentType": "validator"})
    links = [("start", "payer"), ("start", "other"), ("payer", "last"), ("other", "last")]
    edges = [{"source": source, "target": target, "type": "Delegates To"} for source, target in links]
    edges += [{"source": "check", "target": target, "type": "Validates"} for target in ("payer", "other")]
    async with serve_chat(reply) as model:
        model.use(no_real_credentials, "openai")
        async with started(
            tmp_path, {"team": {"type": "agent", "nodes": members, "edges": edges}}
        ) as runtime:
            [waiting] = (await ended(runtime.start("team", GO, run_id="r"))).waiting
            assert (waiting.path, len(model.asked)) == ("team/payer/approve_note", 4)
            record = await ended(run := await answered(runtime, approved=True))
    assert record.output["route"] == ["start", "payer", "other", "check", "check", "last"]
    assert (record.output["results"]["check"]["reason"], len(model.asked)) == ("payer", 7)
    assert (notes(tmp_path), chunks(run), record.usage.input_tokens) == (["paid"], "startlast", 49)


async def mind_of(runtime):
    return await (await open_graphs(runtime.services)).read("d", lambda rows: introspect(rows, 100))


async def test_a_replayed_druid_stores_no_cycle_again(tmp_path, no_real_credentials):
    replies = (
        thinks("echo", {"text": "x"}, It_rains=True),
        thinks("note", {"text": "paid"}),
        thinks(),
        "Paid.",
    )
    async with serve_chat(*replies) as model:
        model.use(no_real_credentials, "openai")
        async with started(tmp_path, {"d": DRUID}) as runtime:
            [waiting] = (await ended(runtime.start("d", GO, run_id="r"))).waiting
            assert (waiting.path, (await mind_of(runtime))["revision"]) == ("d/approve_note", 1)
            record = await ended(run := await answered(runtime, approved=True))
            mind = await mind_of(runtime)
    assert (record.status, notes(tmp_path)) == ("completed", ["paid"])
    assert record.output["cycles"] == mind["revision"] == len(mind["thoughts"]) == len(model.asked) - 1 == 3
    assert round(mind["beliefs"][0]["confidence"], 2) == 0.73
    assert [event.get("kind") for event in events(run)].count("goal") == 1


async def test_a_replayed_druid_has_the_tokens_that_it_had_then(tmp_path, no_real_credentials):
    nodes = {
        "essay": {"type": "llm"},
        "review": pipeline(call("write", "essay", GO), ASK),
        "d": DRUID | {"tools": ["review"], "token_budget": 100},
    }
    async with serve_chat(thinks("review"), ["word "] * 100) as model:
        model.use(no_real_credentials, "openai")
        async with started(tmp_path, nodes) as runtime:
            await ended(runtime.start("d", GO, run_id="r"))
            record = await ended(await answered(runtime, approved=True))
    assert (record.output["cycles"], record.output["goal_met"], len(model.asked)) == (2, False, 2)
    assert {step.status for step in record.steps} == {"completed"}


async def cut_short(runtime, reached):
    """Run "d" until `reached` is set, hand it over, and return its next activation, ended."""
    run = runtime.start("d", GO, run_id="r")
    await reached.wait()
    run.journal.hand_over()
    assert (await ended(run)).status == "suspended"
    return await ended(await resume(runtime, "r"))


async def hang_after_write(runtime, monkeypatch, number):
    """Make that transaction on the graphs commit and never return. Returns an event that is set then."""
    database, stored, written = (await open_graphs(runtime.services)).database, trio.Event(), []
    write = type(database).write

    async def write_and_hang(self, *arguments, **keys):
        result = await write(self, *arguments, **keys)
        if self is database:
            written.append(result)
            if len(written) == number:
                stored.set()
                await trio.sleep_forever()
        return result

    monkeypatch.setattr(type(database), "write", write_and_hang)
    return stored


async def test_a_cycle_that_was_stored_but_not_journalled_counts_once(
    tmp_path, no_real_credentials, monkeypatch
):
    async with serve_chat(thinks(It_rains=True), "Noted.") as model:
        model.use(no_real_credentials, "openai")
        async with started(tmp_path, {"d": DRUID | {"tools": [], "durable": True}}) as runtime:
            stored = await hang_after_write(runtime, monkeypatch, 1)
            record, mind = await cut_short(runtime, stored), await mind_of(runtime)
    assert (record.output["revision"], mind["revision"], len(model.asked)) == (1, 1, 2)
    assert round(mind["beliefs"][0]["confidence"], 2) == 0.73


def test_approval_and_the_durable_key_make_a_node_and_its_callers_durable(tmp_path):
    team = {"type": "agent", "nodes": [{"id": "a", "description": "Answer."}]}
    asking = {"id": "a", "description": "Answer.", "agentConfig": {"tools": [APPROVED]}}
    nodes = {
        "note": {"type": "transform", "template": "ok"},
        "ask": LLM,
        "d": DRUID,
        "plain": team,
        "says_so": team | {"durable": True},
        "asking": team | {"nodes": [asking]},
        "caller": pipeline(call("a", "asking", GO)),
        "nobody": {"type": "llm", "tools": [{"node": "note", "approvers": ["finance"]}]},
    }
    catalog = load(tmp_path, nodes).catalog
    assert catalog.durable == {"ask", "d", "says_so", "asking", "caller"}
    assert '"approve": true' in str(catalog.broken["nobody"][0])


async def test_an_edit_of_itself_that_was_cut_short_is_in_doubt(tmp_path, no_real_credentials, monkeypatch):
    monkeypatch.setattr(activation, "WRITE_GRACE", 0)
    testing = trio.Event()

    def reply(asked):
        if "Think about" in asked.system:
            return thinks() if testing.is_set() else thinks("edit_self", {"system_prompt": "Be kind."})
        if "kind" in asked.system:  # the edit's test case
            testing.set()
            return Pause()
        return "Hello."

    nodes = {"d": DRUID | {"self_edit": True}, "d/tests.json": {"cases": [CASE]}}
    async with serve_chat(reply) as model:
        model.use(no_real_credentials, "openai")
        async with started(tmp_path, nodes) as runtime:
            record = await cut_short(runtime, testing)
    assert [(wait.path, wait.reason) for wait in record.waiting] == [("d/edit_self", "in_doubt")]


async def test_a_step_that_reads_live_text_gets_the_replayed_part_too(tmp_path, no_real_credentials):
    asked_again = trio.Event()

    def second(asked):
        asked_again.set()
        return Pause()

    steps = call("ask", "ask", GO), call("read", "reader", {"text": "{{.ask.response}}"})
    nodes = {"ask": LLM | {"tools": ["echo"]}, "d": pipeline(*steps, durable=True)}
    async with serve_chat(["Looking.", Call("echo", {"text": "a"})], second, "Found.") as model:
        model.use(no_real_credentials, "openai")
        async with started(tmp_path, nodes) as runtime:
            record = await cut_short(runtime, asked_again)
    assert record.output["read"]["heard"] == record.output["ask"]["response"] == "Looking.\n\nFound."
    assert len(model.asked) == 3
