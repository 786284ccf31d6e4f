"""The shipped Wizard, on a scripted model."""

import json
import random
import shutil
from contextlib import asynccontextmanager

import pytest

from lcdata.agents.wizard.building import build_agent, build_pipeline
from lcdata.agents.wizard.plans import Plan, Role, corrected
from lcdata.agents.wizard.tasks import is_question, settle_task
from lcdata.knowledge.graphs import open_graphs
from lcdata.store.graphs import reading
from tests.doubles.chat import CUT_OFF, Status, serve_chat
from tests.models import ROOT
from tests.projects import load, opened

MAIL = "An agent that answers mail, and checks its own tone"


def plan(shape="sequence", **jobs):
    return {"members": [{"name": name, "job": job} for name, job in jobs.items()], "shape": shape}


def change(action, member="", job=""):
    return {"action": action, "member": member, "job": job}


def starter(name):
    return json.loads((ROOT / "nodes" / name / f"{name}.json").read_text())


def kinds(draft):
    return {member["id"]: member["agentConfig"]["type"] for member in draft["nodes"]}


def links(draft):
    return [(edge["source"], edge["type"], edge["target"]) for edge in draft["edges"]]


@pytest.fixture
def wizard(tmp_path, no_real_credentials):
    @asynccontextmanager
    async def wizard():
        shutil.copytree(ROOT / "nodes", tmp_path / "nodes")
        async with serve_chat() as model:
            model.use(no_real_credentials, "openai")
            async with opened(tmp_path, {}) as project:

                async def ask(message, reply, task_kind="agent", **input):
                    model.replies = [reply]
                    record = await project.run("wizard", {"message": message, "task_kind": task_kind} | input)
                    assert not record.error, record.error
                    assert not record.output.get("problems"), (message, reply)
                    return record.output

                ask.project, ask.model = project, model
                yield ask

    return wizard


async def test_each_shape_is_built_from_a_plan(wizard):
    async with wizard() as ask:
        reply = plan("parallel", mail="Answer mail", tone="Check its tone")
        assert links((await ask(MAIL, reply))["draft"]) == [("tone", "Validates", "mail")]

        reply = plan(triage="Decide who answers", billing="Route customers to billing")
        draft = (await ask("An agent that routes customers to billing or sales", reply))["draft"]
        assert kinds(draft) == {"router": "router", "billing": "executor", "sales": "executor"}
        assert list(draft["nodes"][0]["agentConfig"]["examples"]) == ["billing", "sales"]
        assert draft["nodes"][1]["description"] == "Help with billing."

        reply = plan("parallel", fan="Praise it", foe="Attack it", judge="Combine the views")
        draft = (await ask("A fan and a foe both comment, and a judge combines them", reply))["draft"]
        assert list(kinds(draft).values()) == ["transformer", "executor", "executor", "aggregator"]
        assert len(links(draft)) == 4


async def test_a_model_may_design_more_than_was_said_but_not_copy_its_examples(wizard):
    async with wizard() as ask:
        reply = plan(planner="Plan the lesson", teacher="Teach {{it}}", composer="Compose riddles")
        reply["members"].append(reply["members"][0])
        assert list(kinds((await ask("A tutor for chemistry", reply))["draft"])) == ["planner", "teacher"]


async def test_an_unusable_reply_still_gives_a_draft_but_a_providers_fault_is_reported(wizard):
    async with wizard() as ask:
        for reply in (['{"members": [{"na', CUT_OFF], "No.", {"members": []}):
            output = await ask(MAIL, reply)
            assert list(kinds(output["draft"]).values()) == ["executor", "validator"]
            assert "could not be used" in output["response"]
        assert (await ask("A pipeline that summarizes", "No.", "pipeline"))["draft"]["steps"][0][
            "node"
        ] == "summarize"
        ask.model.replies = [Status(400, "no such model")]
        assert (
            "no such model"
            in (await ask.project.run("wizard", {"message": MAIL, "task_kind": "agent"})).error
        )


def test_any_plan_gives_a_draft_that_loads(tmp_path):
    texts = [
        "",
        "router",
        "results",
        "check it",
        "{{{.x",
        "true",
        "日本語",
        "1",
        "input",
        "combine",
        "general",
        "a'b",
    ]
    requests = ["?", "an agent", "x or y", "route to a, b or true", "all at once {{", "翻訳して", MAIL]
    pick = random.Random(19)
    drafts = {"follow_instruction": starter("follow_instruction")}
    for number in range(150):
        roles = [Role(pick.choice(texts), pick.choice(texts)) for _ in range(pick.randint(0, 5))]
        request = pick.choice(requests)
        fixed = corrected(Plan(roles, pick.choice(["sequence", "choice", "parallel"])), request, [])
        drafts[f"a{number}"] = build_agent(fixed, request) | {"name": f"a{number}"}
        drafts[f"p{number}"] = build_pipeline(fixed, request, [], "follow_instruction") | {
            "name": f"p{number}"
        }
    assert not load(tmp_path, drafts).catalog.problems


async def test_a_drafted_pipeline_runs(wizard, tmp_path):
    async with wizard() as ask:
        reply = plan(summarize="Summarize the text", translate="Translate it to German")
        draft = (await ask("A pipeline that summarizes, then translates", reply, "pipeline"))["draft"]
        ask.model.replies = [lambda asked: "Kurz." if "German" in asked.system else "Short."]
        async with opened(tmp_path, {draft["name"]: draft}) as project:
            assert (await project.run(draft["name"], {"message": "Long."})).output == {"response": "Kurz."}
        assert ask.model.asked[-1].question == "Short."


async def test_a_draft_is_changed_and_all_else_is_kept(wizard):
    async with wizard() as ask:
        reply = plan("choice", billing="Help with billing", sales="Help with sales")
        desk = (await ask("Route to billing or sales", reply))["draft"] | {"max_steps": 9}

        async def changed(message, reply, draft=desk):
            return (await ask(message, reply, None, draft=draft))["draft"]

        reviewed = await changed("add a reviewer", change("add", "reviewer", "Review the answer"))
        assert links(reviewed) == [("reviewer", "Validates", "billing"), ("reviewer", "Validates", "sales")]
        assert await changed("remove the reviewer", "No.", reviewed) == desk

        routed = await changed(
            "Can you add a route for refunds?", change("add", "parking", "Help with parking")
        )
        assert list(routed["nodes"][0]["agentConfig"]["examples"]) == ["billing", "sales", "refunds"]
        assert await changed("remove refunds", change("remove", "sales"), routed) == desk

        formal = await changed("make sales more formal", change("remove", "sales", "Be more formal"))
        assert formal["nodes"][2]["agentConfig"]["prompt"].endswith("\nBe more formal.")
        assert formal["nodes"][:2] == desk["nodes"][:2]

        for message in ("What does sales do?", "remove shipping", "remove the router", "Thanks"):
            assert await changed(message, change("remove", "sales")) == desk
        assert list(kinds(await changed("Make an agent that rhymes", plan(poet="Rhyme")))) == ["poet"]

        chain = (await ask("Outline, then write", plan(outline="Outline", write="Write")))["draft"]
        longer = await changed(
            "add a translator after outline", change("add", "translator", "Translate"), chain
        )
        assert {(a, b) for a, _, b in links(longer)} == {("outline", "translator"), ("translator", "write")}
        assert await changed("delete the translator", "No.", longer) == chain
        assert (await changed("remove outline", "No.", chain))["agentMeta"]["entryPoint"] == "write"
        for name in ("support_desk", "careful_writer", "research_assistant"):
            for message in ("add a reviewer", "add a route for refunds", "add a translator"):
                assert len((await changed(message, "No.", starter(name)))["nodes"]) > len(
                    starter(name)["nodes"]
                )


async def test_a_change_is_not_taken_for_another(wizard):
    async with wizard() as ask:
        reply = plan("choice", billing="Help with billing", sales="Help with sales")
        desk = (await ask("Route to billing or sales", reply))["draft"]
        for message, model_says, instructed in [
            ("remove prices from sales", change("remove", "sales"), ["sales"]),
            ("add to sales that we close on Sunday", change("add", "sunday"), ["sales"]),
            ("make both of them more polite", change("add", "both", "Be more polite"), ["billing", "sales"]),
            ("make it speak French", change("add_check", "french", "Speak French"), ["billing", "sales"]),
            ("delete the prompt of sales", change("remove", "sales"), []),
            ("rename sales to shop", change("add_route", "shop"), []),
            ("connect sales to billing", change("add_route", "billing_sales"), []),
            ("add a greeting that says hello", change("add", "greeting"), []),
        ]:
            draft = (await ask(message, model_says, draft=desk))["draft"]
            assert (kinds(draft), draft["edges"]) == (kinds(desk), desk["edges"]), message
            assert [one["id"] for one in draft["nodes"] if one not in desk["nodes"]] == instructed, message
        draft = (await ask("remove sales from the router", "No.", draft=desk))["draft"]
        assert "sales" not in kinds(draft)


async def test_a_question_never_writes_and_no_fact_is_a_self_loop(wizard):
    facts = [("Sun", "is", "sun."), ("Solar-system", "is", "solar system"), ("Earth", "orbits", "Sun")]
    reply = {"facts": [dict(zip(("subject", "relation", "object"), fact, strict=True)) for fact in facts]}
    async with wizard() as ask:
        for task in ("build", "edit", "enrich"):
            assert (await ask("What do owls hunt?", reply, task))["route"] == ["executive", "analyst"]
        for minion in ("graph_builder", "knowledge_enricher"):
            declined = await ask.project.run(minion, {"message": "What do owls hunt?"})
            assert declined.output["route"] == ["choose", "decline"]
        said = (await ask("Build a knowledge graph about the solar system.", reply, "build"))["response"]
        assert "Edges: 1 added" in said and "revision 1." in said


@pytest.mark.slow
async def test_on_the_default_local_model_it_drafts_answers_and_builds(tmp_path):
    shutil.copytree(ROOT / "nodes", tmp_path / "nodes")
    async with opened(tmp_path, {}) as project:

        async def ask(message):
            record = await project.run("wizard", {"message": message})
            assert not record.error, record.error
            return record.output

        drafted = await ask(MAIL)
        assert "validator" in kinds(drafted["draft"]).values() and not drafted.get("problems")
        assert (await ask("What do owls hunt?"))["route"] == ["executive", "analyst"]
        await ask("Build a knowledge graph about the solar system.")
        graphs = await open_graphs(project._runtime.services)
        edges = (await graphs.read("main", lambda rows: reading.newest(rows, 1000)))["edges"]
    assert edges and not [edge for edge in edges if edge["source"] == edge["target"]]
    assert "owl" not in str(edges).lower()


async def test_without_an_embedder_the_model_chooses_the_task(tmp_path, no_real_credentials):
    nodes = {
        name: starter(name) for name in ("choose_task", "task_by_examples", "task_by_model", "settle_task")
    }
    async with serve_chat({"intent": "enrich"}) as model:
        defaults = {"llm": {"provider": "openai", "model": "scripted"}, "embedding": {"provider": "openai"}}
        model.use(no_real_credentials, "openai", defaults=defaults)  # the double has no embeddings
        async with opened(tmp_path, nodes) as project:
            assert (await project.run("choose_task", {"message": "Owls"})).output == {"intent": "enrich"}
            assert (await project.run("choose_task", {"message": "Do owls fly?"})).output == {
                "intent": "question"
            }


@pytest.mark.parametrize(
    ("message", "asks"),
    [
        ("what do owls hunt", True),
        ("who manages the warehouse", True),
        ("is venice in italy", True),
        ("When it rains, owls hide", False),
        ("What is basalt? Add that to my graph.", False),
        ("Tell me about owls.", True),
        ("wheres the van", True),
        ("i forgot who teaches year 3", True),
        ("can u jot down that owls hunt voles", False),
        ("Can you tell me what owls hunt?", True),
        ("Can you remember what owls hunt?", True),
        ("Did you add Mars?", True),
        ("Can you not see Mars?", True),
        ("Can you add that owls hunt voles?", False),
        ("Hi, could you please look Mars up?", False),
        ("Would you mind removing Pluto?", False),
        ("Owls hunt voles.", False),
        ("I wonder whether birds have teeth", True),
        ("Hmm, I was wondering if birds have teeth.", True),
        ("I\u2019d like to know about owls", True),
        ("im curious whether birds have teeth", True),
        ("Check whether birds have teeth", True),
        ("Hi, tell me about owls", True),
        ("hey is venice in italy", True),
        ("aren't owls birds", True),
        ("will owls eat frogs", True),
        ("I was wondering if you could add that owls hunt voles", False),
        ("Find out what Wikipedia says about owls", False),
        ("Will Smith acts in films", False),
        ("Check valves stop backflow", False),
        ("Hi-fi speakers need an amplifier", False),
    ],
)
def test_a_polite_command_is_no_question(message, asks):
    assert is_question(message) == asks
    assert settle_task(message, "", {"edit": 0.9, "question": 0.1}, {}) == ("question" if asks else "edit")


@pytest.mark.parametrize(
    ("message", "task"),
    [
        ("something to remove the jargon from my reports", "agent"),
        ("one to write the quiz and another to mark it", "agent"),
        ("scrap the link between tea and china", "edit"),
        ("bob doesnt work at the bank", "edit"),
        ("please note the gate code is 4412", "build"),
        ("see what wikipedia has on otters and save it", "enrich"),
        ("run my steps as one workflow", "pipeline"),
        ("anything about falcons", "question"),
    ],
)
def test_the_wording_decides_between_tasks_that_score_alike(message, task):
    keywords = starter("settle_task")["keywords"]
    assert settle_task(message, "", dict.fromkeys(keywords, 0.4), keywords) == task


async def test_a_bad_name_of_a_graph_is_refused_before_a_model_is_asked(wizard):
    async with wizard() as ask:
        for node in ("wizard", "graph_builder", "knowledge_enricher", "analysis_engine"):
            record = await ask.project.run(node, {"message": "Owls hunt voles.", "graph": "a/b"})
            assert '"a/b" cannot name a graph' in record.error and not ask.model.asked
