"""A router that has `examples`."""

import sys

import pytest

from tests.agents.graphs import agent, edge
from tests.doubles.chat import serve_chat
from tests.executors.test_classify import embedding, warm_up
from tests.models import small_models  # noqa: F401
from tests.projects import load, opened
from tests.redstring.test_files import as_agents, exported

EXAMPLES = {"billing": ["aaa", "ab"], "fault": ["bbb"]}
ROUTES = {"billing": "clerk", "fault": "engineer"}


def desk(edges=(), **config):
    config = {"routes": ROUTES, "examples": EXAMPLES} | config
    ids = ["clerk", "engineer", *["person"] * bool(edges or config.get("defaultRoute"))]
    members = [{"id": id, "agentConfig": {"template": id}} for id in ids]
    return agent({"id": "desk", "agentConfig": config}, *members, edges=edges)


@pytest.mark.parametrize(
    ("node", "message", "result", "taken"),
    [
        (desk(), "a", ("billing", 1), "clerk"),
        (desk(), "bcc", ("fault", 0.4472), "engineer"),
        (desk(minConfidence=0.5, defaultRoute="person"), "bcc", (None, 0.4472), "person"),
        (desk([edge("desk", "person", condition="confidence < 0.5")]), "bcc", ("fault", 0.4472), "person"),
        (desk(examples=EXAMPLES | {"other": ["c"]}, defaultRoute="person"), "c", ("other", 1), "person"),
        (desk(examples=EXAMPLES | {"gone": ["c"]}), "bcc", ("fault", 0.4472), "engineer"),
        (desk(template="fault"), "a", ("fault", None), "engineer"),
    ],
)
async def test_the_nearest_example_chooses_the_route(tmp_path, node, message, result, taken):
    async with embedding(tmp_path, node) as project:
        output = (await project.run("it", {"message": message})).output
    assert output["route"] == ["desk", taken]
    assert tuple(output["results"]["desk"].values()) == result


async def test_warm_up_embeds_the_examples(tmp_path):
    async with embedding(tmp_path, desk(provider="anthropic")) as project:
        assert await warm_up(project) == {}  # the model has no key, and is not needed
    assert project.embedder.texts == ["aaa", "ab", "bbb"]


@pytest.mark.usefixtures("small_models")
async def test_the_default_embedder_routes_by_meaning(tmp_path):
    node = desk(examples={"billing": ["I was charged twice."], "fault": ["The app crashes."]})
    async with opened(tmp_path, {"it": node}) as project:
        for message, taken in ("Please refund my payment", "clerk"), ("The program froze", "engineer"):
            record = await project.run("it", {"message": message})
            assert (record.output["response"], record.output_tokens) == (taken, 0)


def bike_shop(**router):
    prompts = {"executor": "Answer questions about bicycle repairs.", "executor_2": "Give the opening hours."}
    members = [{"id": id, "node": "route_taken", "description": prompt} for id, prompt in prompts.items()]
    desk = {"id": "desk", "agentConfig": {"type": "router", **router}}
    answer = {"type": "transform", "template": "Done."}
    return {"it": agent(desk, *members, edges=[edge("desk", id) for id in prompts]), "route_taken": answer}


@pytest.mark.slow
async def test_on_the_default_local_model_what_the_members_do_chooses_the_route(tmp_path):
    async with opened(tmp_path, bike_shop()) as project:
        for message, taken in ("When do you close?", "executor_2"), ("I have a flat tyre", "executor"):
            record = await project.run("it", {"message": message})
            assert (record.output["route"], record.output_tokens) == (["desk", taken], 0)


@pytest.mark.slow
async def test_a_routers_prompt_reaches_even_the_default_local_model(tmp_path):
    async with opened(tmp_path, bike_shop(prompt="Choose by the customer's mood.")) as project:
        record = await project.run("it", {"message": "When do you close?"})
    assert record.status == "completed" and record.output_tokens > 0


async def test_any_other_model_chooses_the_route_itself(tmp_path, no_real_credentials):
    async with serve_chat({"intent": "executor", "confidence": 1}) as model:
        model.use(no_real_credentials, "openai")
        async with opened(tmp_path, bike_shop()) as project:
            record = await project.run("it", {"message": "When do you close?"})
    assert record.output["route"] == ["desk", "executor"]


async def test_with_no_embedder_the_model_chooses(tmp_path, no_real_credentials, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)  # as without the local extra
    async with serve_chat({"intent": "fault", "confidence": 0.8}) as model:
        model.use(no_real_credentials, "openai")
        async with opened(tmp_path, {"it": desk()}) as project:
            assert await warm_up(project) == {}
            record = await project.run("it", {"message": "aaa"})
    assert record.output["results"]["desk"] == {"intent": "fault", "confidence": 0.8}


@pytest.mark.parametrize(
    ("node", "broken", "words"),
    [
        (desk(examples=EXAMPLES | {"biling": ["c"]}), False, 'no such route; did you mean "billing"'),
        (desk(examples={"billing": ["a"]}), False, 'has none for "fault"'),
        (desk(minConfidence=0.5), False, 'needs "examples" and a "defaultRoute"'),
        (desk(node="work"), False, 'the node "work" chooses'),
        (agent({"id": "a", "agentConfig": {"examples": EXAMPLES}}), False, "belongs to a router"),
        (desk(examples=EXAMPLES | {"fault": [""]}), True, "agentConfig.examples.fault[0]: is blank"),
        (desk(examples=EXAMPLES | {"fault": [1]}), True, "agentConfig.examples.fault[0]: "),
    ],
)
def test_a_mistake_is_found_at_load(tmp_path, node, broken, words):
    catalog = load(tmp_path, {"it": node}).catalog
    assert words in "\n".join(map(str, catalog.problems))
    assert ("it" in catalog.broken) == broken


def test_a_redstring_file_keeps_them(tmp_path):
    node = {"name": "it"} | desk(minConfidence=0.5, defaultRoute="person")
    catalog = load(tmp_path, {"it": node}).catalog
    agents, notes = as_agents(exported("it", catalog))
    assert (agents["it"]["nodes"], notes, catalog.problems) == (node["nodes"], "", [])
