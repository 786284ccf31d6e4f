"""A map in pydantic-graph."""

import asyncio

from pydantic_graph import GraphBuilder, StepContext, reduce_list_append
from sampling import ITEMS, sample

builder = GraphBuilder(input_type=list[str], output_type=list[str])


@builder.step
async def copy(context: StepContext[None, None, str]) -> str:
    return context.inputs


collect = builder.join(reduce_list_append, initial_factory=list[str])
builder.add(
    builder.edge_from(builder.start_node).map().to(copy),
    builder.edge_from(copy).to(collect),
    builder.edge_from(collect).to(builder.end_node),
)
graph = builder.build()


async def fan_out() -> list[str]:
    return sorted(await graph.run(inputs=ITEMS), key=int)  # its join keeps no order


asyncio.run(sample(fan_out, ITEMS))
