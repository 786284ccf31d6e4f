"""A chain and a map in LangGraph, with no checkpointer."""

import asyncio
import operator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Send
from sampling import ITEMS, SIZE, WORK, sample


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


async def fan_out() -> list[str]:
    return (await graph.ainvoke({"items": ITEMS}))["results"]


if WORK == "chain":
    steps = [(f"s{n}", copy) for n in range(SIZE)]
    graph = StateGraph(Text).add_sequence(steps).add_edge(START, "s0").compile()
    asyncio.run(sample(chain, "x"))
else:
    builder = StateGraph(Items).add_node("copy", copy_item)
    builder.add_conditional_edges(
        START, lambda state: [Send("copy", {"text": item}) for item in state["items"]]
    )
    graph = builder.compile()
    asyncio.run(sample(fan_out, ITEMS))
