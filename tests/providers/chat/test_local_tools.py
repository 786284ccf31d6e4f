from lcdata.providers.local.tool_use import MAX_RESULT, chat_with_tools
from lcdata.providers.protocols import ChatReply, ChatRequest, Message, Tool, ToolCall, ToolResult

CLOCK = Tool("clock", "Tells the time.", {"type": "object", "properties": {}})
CALL = '{"tool": "clock", "arguments": {}}'
QUESTION = Message("user", "What time is it?")
CALLED = Message("assistant", "", (ToolResult(ToolCall("1", "clock", {}), "noon" + "!" * 9000),))


async def turn(messages, *answers):
    asked, said = [], []

    async def ask(request, on_text):
        on_text(answers[len(asked)])
        asked.append(request)
        return ChatReply(input_tokens=1)

    reply = await chat_with_tools(ask, ChatRequest(messages=messages, tools=(CLOCK,)), said.append)
    return asked, said, reply


async def test_the_form_is_never_answer_text():
    _, said, reply = await turn([QUESTION], CALL)
    assert (said, [call.name for call in reply.calls]) == ([], ["clock"])
    _, said, reply = await turn([QUESTION], '{"tool": "chat."}', "Late.")
    assert (said, reply.calls, reply.input_tokens) == (["Late."], (), 2)


async def test_a_repeated_call_leads_to_the_answer_with_the_bounded_result():
    asked, said, reply = await turn([QUESTION, CALLED], CALL, "Noon.")
    assert (said, reply.calls) == (["Noon."], ())
    [prompt] = asked[1].messages
    assert prompt.content.startswith(QUESTION.content)
    assert prompt.content.count("!") == MAX_RESULT - len("noon")


async def test_a_new_question_may_make_the_same_call():
    _, _, reply = await turn([QUESTION, CALLED, Message("assistant", "Noon."), QUESTION], CALL)
    assert [call.name for call in reply.calls] == ["clock"]
