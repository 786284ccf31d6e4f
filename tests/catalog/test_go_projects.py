"""Forms that projects made for the Go implementation use."""

import json

from tests.projects import call, opened, pipeline


async def test_node_files_of_the_go_implementation_load_and_run(tmp_path, no_real_credentials):
    keys = dict.fromkeys(
        ("whisperCppBin", "whisperCppModel", "piperBin", "springgEndpoint", "springgKey"), "x"
    )
    no_real_credentials.write_text(json.dumps({"environments": {"default": keys}}))
    picked = call("a", "echo", {"text": '{{.input.text | fromJSON | index "name"}}'})
    nodes = {"declared": pipeline(picked, output={"a": {"type": "object", "description": "Its result"}})}
    async with opened(tmp_path, nodes) as project:
        assert (await project.run("declared", {"text": '{"name": "x"}'})).output == {"a": {"result": "x"}}


async def test_a_loose_declaration_does_not_loosen_what_a_type_reads(tmp_path):
    nodes = {
        "chat": {"type": "llm", "input": {"history": {"type": "array"}}},
        "hear": {"type": "stt", "input": {"audio_url": {"type": "any", "required": False}}},
        "a": pipeline(call("a", "chat", {"message": "Hi", "history": '{{split "a b" " "}}'})),
        "b": pipeline(call("b", "hear", {"audio_url": "{{.input.none}}"})),
    }
    async with opened(tmp_path, nodes) as project:
        assert [(await project.run(name)).error_code for name in "ab"] == ["input", "input"]
