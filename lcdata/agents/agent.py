"""The `agent` node: a graph of members."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from lcdata.agents.execution import AgentExecution
from lcdata.agents.formats import AgentKeys
from lcdata.agents.graph import AgentGraph
from lcdata.agents.mistakes import warn_of_mistakes
from lcdata.agents.models import NodeWithModels
from lcdata.agents.scheduling import Schedule
from lcdata.agents.tasks import text_of
from lcdata.catalog import Field, Node, NodeType, Source
from lcdata.config.documents import Place
from lcdata.engine import Context

_HISTORY = {"history": Field(type="[]message")}
_MESSAGE = {"message": Field(type="string", required=True)}


class Agent(NodeWithModels):
    Keys = AgentKeys
    example = {
        "nodes": [
            {"id": "writer", "description": "Answer in one short paragraph."},
            {"id": "checker", "description": "Accept an answer that is polite and on the subject."},
        ],
        "edges": [{"source": "checker", "target": "writer", "type": "Validates"}],
        "input": {"message": {"type": "string", "required": True}},
    }
    inputs = _HISTORY
    outputs = {"response": "string", "results": "object", "route": "[]string", "history": "[]message"}
    pure = live_output = replays = True

    def __init__(self, keys: AgentKeys, source: Source) -> None:
        if not source.inputs.keys() - _HISTORY.keys():
            self.inputs = _MESSAGE | _HISTORY
            source = replace(source, inputs=dict(self.inputs))
        self.description = keys.meta.description or keys.meta.name
        self._keys, self._graph = keys, AgentGraph(keys, source)
        self._extra_outputs = source.outputs.keys() - self.outputs.keys()
        members = self._graph.members
        bodies = (member.by_examples or member.model.body for member in members.values() if member.model)
        self.models = [body for body in bodies if isinstance(body, NodeType)]
        self.durable, self.waits = keys.durable, any(model.waits for model in self.models)
        calls: dict[str, Place] = {m.node: m.node_place / "node" for m in members.values() if m.node}
        self.calls = {name: place for model in self.models for name, place in model.calls.items()} | calls
        if self._graph.entry:
            self._schedule = Schedule(self._graph)
            warn_of_mistakes(self._graph, self._schedule)
            if name := members[self._graph.entry].node:
                self.always_calls = {name: calls[name]}

    def link(self, nodes: Mapping[str, Node]) -> None:
        for member in self._graph.members.values():
            member.link(nodes)

    def outline(self) -> dict[str, Any]:
        members = [
            {"id": m.id, "name": m.keys.name or m.id, "type": m.kind, "node": m.node}
            | {"x": m.keys.x, "y": m.keys.y}
            for m in self._graph.members.values()
        ]
        edges = [
            {"source": e.source, "target": e.target, "type": e.type, "condition": e.condition.written}
            for e in self._graph.edges
        ]
        return {"entry": self._graph.entry, "members": members, "edges": edges}

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        execution = AgentExecution(self._graph, self._schedule, self._keys, context, input)
        with context.budget(self._keys.token_budget):
            await execution.run()
        answer = execution.answer or {"response": ""}
        response = text_of(answer)
        if not execution.streamed:
            context.emit("text", response)
        turns = [
            {"role": "user", "content": execution.initial_task.text},
            {"role": "assistant", "content": response},
        ]
        return {name: answer.get(name) for name in self._extra_outputs} | {
            "response": response,
            "results": execution.results,
            "route": execution.route,
            "history": [*input.get("history", ()), *turns],
        }
