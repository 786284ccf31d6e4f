"""Adding a case to a node's tests.json."""

import json

from lcdata.testing.case_file import read_cases
from tests.servers import bearer, serving

DOOR = {
    "type": "transform",
    "template": "Hello {{.input.who}}",
    "input": {"who": "string", "code": {"type": "string", "secret": True}, "pin": {"secret": True}},
}
RUN = {"name": "greets", "input": {"who": "Ada"}, "expect": {"output": {"result": "Hello Ada"}}}
TALK = {"name": "talks", "turns": [{"say": "Hi", "expect": {"said": "Hello"}}]}


async def add(server, case, node="door"):
    return await server.post(f"/api/nodes/{node}/cases", json={"case": case}, headers=bearer(admin=True))


async def test_cases_are_appended_once_and_the_format_rises_only_when_one_needs_it(tmp_path):
    file = tmp_path / "nodes/door/tests.json"
    async with serving(tmp_path, {"door": DOOR}) as server:
        assert [(await add(server, RUN)).json()["added"] for _ in range(2)] == [True, False]
        assert json.loads(file.read_text()) == {"version": 1, "cases": [RUN]}

        by_hand = {"x-note": "mine", "cases": [{"input": {"who": "Bo"}}]}
        file.write_text(json.dumps(by_hand))
        assert (await add(server, RUN)).json()["count"] == 2
        assert json.loads(file.read_text()) == by_hand | {"cases": [*by_hand["cases"], RUN]}
        await add(server, TALK)
        await add(server, RUN | {"name": "again"})
        assert json.loads(file.read_text())["version"] == 2
        assert [case.name for case in read_cases(file.parent)] == ["case 1", "greets", "talks", "again"]


async def test_a_refused_case_says_why_and_changes_nothing(tmp_path):
    file = tmp_path / "nodes/door/tests.json"
    async with serving(tmp_path, {"door": DOOR, "tests": DOOR}) as server:
        await add(server, RUN)
        before = file.read_text()
        for node, case, status, reason in [
            ("door", RUN | {"input": {}}, 409, 'has a case "greets" already'),
            ("door", {"input": {}}, 400, 'give it a "name"'),
            ("door", {"name": "a", "expcet": {}}, 400, 'did you mean "expect"'),
            ("door", {"name": "a", "input": 5}, 400, "$.input"),
            ("door", {"name": "a", "turns": [{}]}, 400, "exactly one of"),
            ("tests", RUN, 409, "its own file"),
            ("unsaved", RUN, 404, "unknown node"),
        ]:
            reply = await add(server, case, node)
            assert (reply.status_code, reason in reply.json()["error"]) == (status, True), reply.text
        assert file.read_text() == before
        for content, reason in [("{oops", "not valid JSON"), ('{"version": 9, "cases": []}', "upgrade")]:
            file.write_text(content)
            reply = await add(server, TALK)
            assert (reply.status_code, file.read_text()) == (409, content)
            assert reason in reply.json()["error"]


async def test_a_secret_is_stored_nowhere_in_the_case(tmp_path, no_real_credentials):
    no_real_credentials.write_text('{"environments": {"default": {"secrets": {"key": "k3y-0f-the-shop"}}}}')
    case = {
        "name": "opens",
        "input": {"who": "k3y-0f-the-shop", "code": "sesame", "pin": 4711, "password": "hunter2"},
        "expect": {"contains": {"result": "sesame, 4711 and hunter2"}},
    }
    async with serving(tmp_path, {"door": DOOR}) as server:
        assert (await add(server, case)).json()["secrets"] == ["code", "pin", "password"]
        assert (await add(server, case)).json()["added"] is False
    [stored] = read_cases(tmp_path / "nodes/door")
    assert stored.input == {"who": "***", "code": "***", "password": "***"}
    assert stored.expect.contains == {"result": "***, *** and ***"}
