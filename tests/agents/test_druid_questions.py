"""A user's question is no evidence about a Druid's beliefs."""

import pytest

from lcdata.agents.druid.questions import only_asks
from tests.agents.test_druid import DRUID, read_mind, thinks
from tests.doubles.chat import serve_chat
from tests.projects import finish, opened


@pytest.mark.parametrize(
    "message",
    [
        "What is my boat called?",
        "what's my boat called",
        "how many boats do I have",
        "does my sister live in Lisbon",
        "Hi! Where is she? And my boat?! Thanks.",
        "Is Dr. Lee in the U.S. with version 2.5?",
        "What is my\nboat called?",
        "My sister lives in Lisbon, doesn't she?",
        "If she lives in Porto, where do I fly?",
        "Please tell me where she lives.",
        "I wonder whether she lives in Porto",
        "Oh, I'm not sure if she lives in Porto.",
        "I'd love to know where she lives",
        "in which city does she live",
        '"¿Dónde vive mi hermana?"',
        "私の船の名前は\uff1f",
    ],
)
def test_a_message_that_only_asks(message):
    assert only_asks(message)


@pytest.mark.parametrize(
    "message",
    [
        "My sister lives in Lisbon.",
        "She moved to Porto. What is my boat called?",
        "What is my boat called? She moved to Porto",
        "She moved to Porto, where should I stay?",
        "She moved to Porto\nWhere is that?",
        "No. Why?",
        "What I like is tea.",
        "When I was young I sailed.",
        "Will is my brother",
        "I wonder why. She moved to Porto.",
        "I know where she lives",
        "My site is https://example.com/?page=1",
    ],
)
def test_a_message_that_states_something(message):
    assert not only_asks(message)


@pytest.mark.parametrize("holds", [True, False])
async def test_a_question_moves_no_belief_and_a_statement_beside_one_does(
    tmp_path, no_real_credentials, holds
):
    told, said = thinks(In_Lisbon=True), thinks(In_Lisbon=holds, Has_a_boat=True)
    async with serve_chat(told, "Noted.", said, "No idea.", said, "Noted.") as model:
        model.use(no_real_credentials, "openai")
        async with opened(tmp_path, {"d": DRUID}) as project:
            await project.run("d", {"message": "My sister lives in Lisbon."})
            before = await read_mind(project)
            _, events = await finish(project.start("d", {"message": "What is my boat called?"}))
            asked = await read_mind(project)
            await project.run("d", {"message": "She has moved. What is my boat called?"})
            stated = await read_mind(project)
    assert asked["beliefs"] == before["beliefs"] != []
    assert asked["thoughts"][0]["observation"] == "What is my boat called?"
    assert not {"belief", "doubt"} & {event.kind for event in events if event.event == "thought"}
    assert [each["supports"] for each in stated["beliefs"][-1]["evidence"]] == [holds, True]


async def test_a_tools_result_counts_after_a_question(tmp_path, no_real_credentials):
    replies = thinks("echo", {"text": "Geese? 7"}, Guess=True), thinks(Seven_geese=True), "Seven."
    async with serve_chat(*replies) as model:
        model.use(no_real_credentials, "openai")
        async with opened(tmp_path, {"d": DRUID}) as project:
            await project.run("d", {"message": "How many geese are there?"})
            mind = await read_mind(project)
    assert [belief["belief"] for belief in mind["beliefs"]] == ["Seven geese"]
