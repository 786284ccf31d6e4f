"""The `wizard` node type: the steps of the Wizard that need code. None of them writes anything."""

import json
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import trio
from msgspec import Meta, Struct

from lcdata.agents.members import UNREADABLE_CODES
from lcdata.agents.models import MODEL_KEYS, NodeWithModels, inline_model
from lcdata.agents.wizard.building import Config, Tool, build_agent, build_pipeline
from lcdata.agents.wizard.changes import CHANGE_SCHEMA, Change, apply_change, asks_for_new_agent
from lcdata.agents.wizard.editing import Outline, UnclearError
from lcdata.agents.wizard.graph_edits import EDITS_SCHEMA, Edits, asked_for, operations_for_edits, plain_edits
from lcdata.agents.wizard.plans import PLAN_SCHEMA, Plan, corrected
from lcdata.agents.wizard.tasks import operations_for, settle_task, without_copies
from lcdata.catalog import Catalog, Field, NodeType, Source, about
from lcdata.engine import Context
from lcdata.errors import StepError
from lcdata.executors.llm.node import ModelKeys
from lcdata.executors.scaffold import check_draft
from lcdata.knowledge.graphs import check_graph_name

Answer = TypeVar("Answer", Plan, Change, Edits)

_MAX_REQUEST = 4000  # characters, which bounds the time that the rules about words take
_CHECKED_AS = "draft_of_the_wizard"
_MESSAGE = {"message": Field(type="string", required=True)}
_DRAFTED = {"response": "string", "draft": "object", "problems": "string"}
_OPERATIONS: dict[str, tuple[dict[str, Field], dict[str, str]]] = {
    "task": (
        _MESSAGE
        | {"task": Field(type="string"), "scores": Field(type="object"), "graph": Field(type="string")},
        {"intent": "string"},
    ),
    "facts": (
        {
            "facts": Field(type="[]object", required=True),
            "message": Field(type="string"),
            "example": Field(type="string"),
        },
        {"operations": "[]object"},
    ),
    "edits": (
        _MESSAGE | {"nodes": Field(type="[]object"), "edges": Field(type="[]object")},
        {"operations": "[]object"},
    ),
    "scope": (_MESSAGE | {"task": Field(type="string"), "draft": Field(type="object")}, {"intent": "string"}),
    "agent": (_MESSAGE, _DRAFTED),
    "pipeline": (_MESSAGE, _DRAFTED),
    "change": (_MESSAGE | {"draft": Field(type="object", required=True)}, _DRAFTED),
}
_SCHEMAS = {"agent": PLAN_SCHEMA, "pipeline": PLAN_SCHEMA, "change": CHANGE_SCHEMA, "edits": EDITS_SCHEMA}
_ANSWERS = {"agent": Plan, "pipeline": Plan, "change": Change, "edits": Edits}


class Example(Struct):
    request: str
    answer: dict[str, Any]


class WizardKeys(ModelKeys, kw_only=True):
    operation: Literal["task", "facts", "edits", "scope", "agent", "pipeline", "change"]
    instructions: Annotated[str, about("What the model is told")] = ""
    examples: Annotated[list[Example], about("Requests and their answers, shown as earlier turns")] = []
    temperature: Annotated[float, Meta(ge=0)] | None = None
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    keywords: Annotated[dict[str, list[str]], about("Each task, and words that make it more likely")] = {}
    general_node: Annotated[str, about("The node for a pipeline's step that no other fits")] = (
        "follow_instruction"
    )


class Wizard(NodeWithModels):
    Keys = WizardKeys
    example = {"operation": "agent", "instructions": "List the members of the agent that is asked for."}
    pure = True

    def __init__(self, keys: WizardKeys, source: Source) -> None:
        self._keys, self.models = keys, []
        self.inputs, self.outputs = _OPERATIONS[keys.operation]
        if not (schema := _SCHEMAS.get(keys.operation)):
            return
        shared = {key: getattr(keys, key) for key in (*MODEL_KEYS, "temperature", "max_tokens")}
        self._model = inline_model(
            source, "ask", source.place, **shared, stream=False, structured_output=schema
        )
        assert isinstance(self._model.body, NodeType)
        self.models = [self._model.body]
        for index, example in enumerate(keys.examples):
            try:
                msgspec.convert(example.answer, _ANSWERS[keys.operation])
            except msgspec.ValidationError as error:
                (source.place / "examples" / index / "answer").error(str(error))

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        operation = self._keys.operation
        if operation == "facts":
            texts = input.get("message") or "", input.get("example") or ""
            facts = await trio.to_thread.run_sync(without_copies, input["facts"], *texts)
            return {"operations": operations_for(facts)}
        if operation == "task":
            if input.get("graph") is not None:
                check_graph_name(input["graph"])
            given = input["message"], input.get("task") or "build", input.get("scores") or {}
            return {"intent": await trio.to_thread.run_sync(settle_task, *given, self._keys.keywords)}
        request = " ".join(input["message"][:_MAX_REQUEST].split())
        if operation == "edits":
            return await self._edit(context, request, input.get("nodes") or [], input.get("edges") or [])
        if not request:
            raise StepError("the message is empty; say what you want drafted", "empty_input")
        if operation == "scope":
            has_members, task = (input.get("draft") or {}).get("nodes"), input.get("task") or "agent"
            changes = has_members and task == "agent" and not asks_for_new_agent(request)
            return {"intent": "change" if changes else task}
        if operation == "change":
            return await self._change(context, request, input["draft"])
        return await self._design(context, request)

    async def _edit(
        self, context: Context, request: str, nodes: list[Config], edges: list[Config]
    ) -> dict[str, Any]:
        names = [str(node.get("name", "")) for node in nodes]
        edits = await trio.to_thread.run_sync(plain_edits, request, names)
        if request and not edits:
            answer = await self._ask(context, request, Edits, f"\nIts nodes include: {'; '.join(names)}")
            edits = asked_for(answer.edits, request) if answer else []
        links = {(str(edge.get("source")), str(edge.get("target"))) for edge in edges}
        return {"operations": operations_for_edits(edits, links)}

    async def _design(self, context: Context, request: str) -> dict[str, Any]:
        tools = _tools(context.catalog) if self._keys.operation == "pipeline" else []
        listed = "".join(f"\n- {tool.name}: {tool.description}" for tool in tools)
        proposed = await self._ask(context, request, Plan, listed)
        examples = [msgspec.convert(example.answer, Plan) for example in self._keys.examples]
        plan = await trio.to_thread.run_sync(corrected, proposed or Plan(), request, examples)
        build = partial(build_agent, plan, request)
        if self._keys.operation == "pipeline":
            build = partial(build_pipeline, plan, request, tools, self._keys.general_node)
        draft = await trio.to_thread.run_sync(build)
        said = f'Here is a draft of "{draft["name"]}". It is not saved yet.'
        if proposed is None:
            said += " The model's answer could not be used, so the draft follows your words alone."
        return await _checked(context, draft, said)

    async def _change(self, context: Context, request: str, draft: Config) -> dict[str, Any]:
        try:
            ids = [member.id for member in msgspec.convert(draft, Outline).nodes]
        except msgspec.ValidationError as error:
            raise StepError(f'the input "draft" is not the file of an agent: {error}', "input") from None
        change = await self._ask(context, request, Change, f"\nThe members: {', '.join(ids)}.")
        try:
            changed, said = await trio.to_thread.run_sync(apply_change, draft, change or Change(), request)
        except UnclearError as error:
            return {"response": f"I changed nothing. {error}", "draft": draft, "problems": ""}
        return await _checked(context, changed, said)

    async def _ask(self, context: Context, request: str, kind: type[Answer], facts: str) -> Answer | None:
        """Return the model's answer, or None if it is cut off or unusable."""
        history = []
        for example in self._keys.examples:
            history.append({"role": "user", "content": example.request})
            history.append({"role": "assistant", "content": json.dumps(example.answer)})
        given = {"instructions": self._keys.instructions + facts, "message": request, "history": history}
        try:
            return msgspec.convert(await context.call(self._model, given, id="ask"), kind)
        except msgspec.ValidationError:
            return None
        except StepError as error:
            if error.code not in (*UNREADABLE_CODES, "refused"):
                raise
            return None


async def _checked(context: Context, draft: Config, said: str) -> dict[str, Any]:
    # Under its own name, the draft could stand in for a node that exists, and break that node's callers.
    problems = (await check_draft(context, _CHECKED_AS, draft | {"name": _CHECKED_AS}))["reason"]
    problems = problems.replace(_CHECKED_AS, str(draft.get("name", "draft")))
    return {"response": said, "draft": draft, "problems": problems}


def _tools(catalog: Catalog) -> list[Tool]:
    """Return the nodes that take one text and have no side effects."""
    tools = []
    for name, node in catalog.nodes.items():
        needed = [key for key, field in node.inputs.items() if field.required and field.default is None]
        is_plain = (
            node.type in ("llm", "transform", "search") and name in catalog.pure and not node.uses.secrets
        )
        if is_plain and len(needed) == 1 and node.inputs[needed[0]].type == "string":
            outputs = catalog.outputs[name].members or {}
            output = next((key for key in ("response", "result") if key in outputs), "")
            tools.append(Tool(name, node.description, needed[0], output))
    return tools
