"""A chain and a map in LangGraph, with no checkpointer, and a durable chain with the one for SQLite."""

import asyncio
import operator
import tempfile
import uuid
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from sampling import ITEMS, SIZE, WORK, check_stored, sample


class Text(TypedDict):
    text: str


class Items(TypedDict):
    items: list[str]
    results: Annotated[list[str], operator.add]


def copy(state: Text) -> Text:
    return {"text": state["text"]}


async def copy_item(state: Text) -> dict:
    return {"results": [state["text"]]}


async def chain() -> str:
    return graph.invoke({"text": "x"}, {"recursion_limit": SIZE + 1})["text"]


async def durable_chain() -> str:
    config = {"recursion_limit": SIZE + 1, "configurable": {"thread_id": uuid.uuid4().hex}}
    # By default the next step starts while the checkpoint is still being written.
    return graph.invoke({"text": "x"}, config, durability="sync")["text"]


async def fan_out() -> list[str]:
    return (await graph.ainvoke({"items": ITEMS}))["results"]


steps = [(f"s{n}", copy) for n in range(SIZE)]
if WORK == "chain":
    graph = StateGraph(Text).add_sequence(steps).add_edge(START, "s0").compile()
    asyncio.run(sample(chain, "x"))
elif WORK == "durable":
    with tempfile.TemporaryDirectory() as folder, SqliteSaver.from_conn_string(f"{folder}/graph.db") as saver:
        saver.conn.execute("PRAGMA synchronous=NORMAL")  # it chooses WAL itself
        graph = StateGraph(Text).add_sequence(steps).add_edge(START, "s0").compile(checkpointer=saver)
        asyncio.run(sample(durable_chain, "x"))
        check_stored(saver.conn, "SELECT count(*) FROM checkpoints GROUP BY thread_id")
else:
    builder = StateGraph(Items).add_node("copy", copy_item)
    builder.add_conditional_edges(
        START, lambda state: [Send("copy", {"text": item}) for item in state["items"]]
    )
    graph = builder.compile()
    asyncio.run(sample(fan_out, ITEMS))
