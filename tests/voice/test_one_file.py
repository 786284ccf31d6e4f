"""A voice, hand-offs, transfers and hanging up that are written in the agent's own file."""

import json

import pytest

from lcdata.catalog import load_catalog, with_dependencies
from lcdata.config.settings import Settings
from lcdata.errors import ForbiddenError
from lcdata.packages.permissions import permissions
from lcdata.runtime.node_types import NODE_TYPES
from lcdata.runtime.speech_nodes import default_speech_types
from lcdata.workspace.authoring import require_model_written
from tests.doubles.chat import Call, Pause
from tests.projects import call, pipeline
from tests.voice import calls
from tests.voice.calls import hear_out, spoken
from tests.voice.talking import talking
from tests.voice.test_calls import tell

TOOLS = [
    {"hand_off": "billing", "description": "For invoices."},
    {"transfer": "+1 (202) 555-0142", "description": "For a person."},
    {"transfer": "sip:night@example.com"},
    {"hang_up": True},
]
BILLING = {
    "type": "llm",
    "tools": [{"hang_up": True}],
    "conversation": {"greeting": "Billing.", "voice": "bass"},
}
KEY = {"greeting": "Hello.", "voice": "alto"}
DESKS = {
    "llm": {"type": "llm", "tools": TOOLS, "conversation": KEY},
    "agent": {
        "nodes": [{"id": "clerk", "agentConfig": {"prompt": "Help.", "tools": TOOLS}}],
        "conversation": KEY,
    },
}


@pytest.fixture
def desk(tmp_path, no_real_credentials, monkeypatch):
    def desk(node, *replies):
        monkeypatch.setattr(calls, "nodes", lambda *_: {"desk": node, "billing": BILLING})
        return calls.front_desk(tmp_path, no_real_credentials, *replies)

    return desk


@pytest.fixture
def load(tmp_path):
    def load(**nodes):
        for name, node in ({"billing": BILLING} | nodes).items():
            (tmp_path / name).mkdir()
            (tmp_path / name / f"{name}.json").write_text(json.dumps(node))
        return load_catalog(tmp_path, NODE_TYPES)

    return load


@pytest.mark.parametrize("kind", DESKS)
async def test_a_turns_stages_have_the_models_time(desk, kind):
    async with desk(DESKS[kind], "At nine.") as w, talking(w.server, "desk", sample_rate=24000) as talker:
        await hear_out(talker)
        await tell(talker, "When do you open?")
        turn = talker.all("turn_completed")[-1]
        steps = (await w.server.get(f"/api/runs/{turn['run_id']}")).json()["steps"]
    (asked,) = (step for step in steps if step.get("provider") == "openai")
    assert turn["stages"]["llm_ms"] == asked["first_chunk_ms"] > 0


@pytest.mark.parametrize("kind", DESKS)
async def test_an_interrupted_turns_stages_have_it_too(desk, kind):
    reply = ["At nine. And ", Pause()]
    async with desk(DESKS[kind], reply) as w, talking(w.server, "desk", sample_rate=24000) as talker:
        await hear_out(talker)
        await talker.send("text", text="When do you open?")
        await talker.next("chunk", text="At nine.")
        await talker.send("interrupt")
        assert (await talker.next("turn_completed", status="cancelled"))["stages"]["llm_ms"] > 0


@pytest.mark.parametrize("kind", DESKS)
async def test_each_agent_speaks_in_its_own_voice_hands_off_and_hangs_up(desk, kind):
    replies = Call("hand_off_to_billing", {}), "Hold on.", Call("hang_up", {}), "Goodbye."
    async with desk(DESKS[kind], *replies) as w, talking(w.server, "desk", sample_rate=24000) as talker:
        await hear_out(talker)
        assert w.tts.voice == "alto"
        await tell(talker, "My bill")
        assert (await tell(talker, "That is all"))["reason"] == "hang_up"
        assert spoken(talker) == ["Hello.", "Hold on.", "Billing.", "Goodbye."]
        assert [event["node"] for event in talker.all("handed_off")] == ["billing"]
        assert w.tts.voice == "bass"


async def test_a_transfer_dials_its_own_number_whatever_the_model_sends(desk):
    replies = Call("transfer", {"to": "+19005550100"}), "One moment."
    async with desk(DESKS["agent"], *replies) as w, talking(w.server, "desk", sample_rate=24000) as talker:
        await hear_out(talker)
        assert (await tell(talker, "A person, please"))["reason"] == "transfer"
        assert [event["to"] for event in talker.all("transfer")] == ["+12025550142"]
        offered = {
            tool["function"]["name"]: tool["function"]["description"]
            for tool in w.model.asked[0].body["tools"]
        }
        assert list(offered) == ["hand_off_to_billing", "transfer", "transfer_2", "hang_up"]
        assert offered["transfer"] == "For a person." and offered["hang_up"].startswith("End the call")


async def test_a_druid_can_hang_up(desk):
    thought = json.dumps({"thought": "Done.", "action": "hang_up", "input": {}, "beliefs": []})
    reply = json.dumps({"thought": "Done.", "action": "reply", "input": {}, "beliefs": []})
    druid = {"type": "druid", "meaning": False, "tools": [{"hang_up": True}], "conversation": {}}
    async with (
        desk(druid, thought, reply, "Bye.") as w,
        talking(w.server, "desk", sample_rate=24000) as talker,
    ):
        await talker.send("text", text="That is all")
        await talker.send("played", run_id=(await talker.next("turn_completed"))["run_id"], ms=999_000)
        await talker.next("conversation_ended", reason="hang_up")


@pytest.mark.parametrize(
    ("entry", "path", "message"),
    [
        ({"hand_off": "biling"}, ".hand_off", 'unknown node "biling"; did you mean "billing"'),
        ({"hand_off": ""}, ".hand_off", "needs the agent that takes over"),
        ({"hand_off": "mute"}, ".hand_off", 'never gives "response"'),
        ({"transfer": "the boss"}, ".transfer", "must be a phone number"),
        ({"transfer": "{{.input.number}}"}, ".transfer", "cannot be a template"),
        ({"hang_up": True, "input": {"a": 1}}, ".input", "takes no input"),
        ({"hang_up": True, "node": "billing"}, "", "make them two entries"),
        ({"hang_up": False}, "", '"node" is required'),
        ({"say": "Wait."}, "", '"node" is required'),
    ],
)
def test_a_wrong_entry_is_one_error_at_its_place(load, entry, path, message):
    mute = pipeline(call("ask", "billing", {"message": "Hi"}), output={"other": "x"})
    [problem] = load(desk={"type": "llm", "tools": [entry], "conversation": {}}, mute=mute).broken["desk"]
    assert problem.path == f"$.tools[0]{path}" and message in problem.message


def test_a_voice_and_a_tts_node_exclude_each_other(load):
    catalog = load(
        desk={"type": "llm", "conversation": {"voice": "alto", "tts": "speak"}}, speak={"type": "tts"}
    )
    assert [problem.path for problem in catalog.broken["desk"]] == ["$.conversation.voice"]


def test_packages_and_warming_know_of_the_target_the_transfers_and_the_voice(load, tmp_path):
    catalog = load(desk=DESKS["agent"])
    desk = catalog.node("desk")
    assert [node.name for node in with_dependencies(catalog, desk)] == ["desk", "billing"]
    assert sorted(catalog.nodes) == ["billing", "desk"] and "desk" not in catalog.pure
    assert [body.kind for body in default_speech_types(catalog, [desk], NODE_TYPES)["desk"]] == ["stt", "tts"]
    files = {n: {f"{n}.json": (tmp_path / n / f"{n}.json").read_bytes()} for n in catalog.nodes}
    assert permissions(files, NODE_TYPES) == [
        "transfer calls to +1 (202) 555-0142",
        "transfer calls to sip:night@example.com",
    ]


@pytest.mark.parametrize(
    ("keys", "refused"),
    [
        ({"tools": [{"transfer": "+12025550142"}]}, '"desk" has "transfer"'),
        ({"conversation": {"voice": "alto"}}, '"desk" has "voice"'),
        ({"tools": ["billing"]}, '"billing" has "hang_up".*authoring_allow'),
    ],
)
def test_a_model_may_not_write_them_or_reach_them(load, keys, refused):
    catalog = load(desk={"type": "llm", **keys})
    with pytest.raises(ForbiddenError, match=refused):
        require_model_written(catalog, "desk", Settings())
    require_model_written(catalog, "desk", Settings(authoring_allow="*"))
