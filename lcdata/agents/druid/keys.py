"""The keys of a `druid` node's file."""

from typing import Annotated

from msgspec import Meta

from lcdata.catalog import Durable, about
from lcdata.executors.llm.node import ModelKeys
from lcdata.executors.llm.tool_keys import ToolList


class DruidKeys(ModelKeys, kw_only=True):
    system_prompt: str | None = None
    system_prompt_file: Annotated[str, about("A file in the node's folder; .j2 is Jinja2")] = ""
    temperature: Annotated[float, Meta(ge=0)] | None = None
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    tools: ToolList = []
    max_cycles: Annotated[int, Meta(ge=1, le=1000)] = 8
    token_budget: Annotated[int, Meta(ge=1)] | None = None
    working_memory: Annotated[int, Meta(ge=1, le=100), about("How many memories a cycle recalls")] = 8
    max_goal_cycles: Annotated[int, Meta(ge=1), about("Give up a lasting goal after this many cycles")] = 40
    mind_size: Annotated[
        Annotated[int, Meta(ge=10)] | None, about("Past this many nodes, unused ones go to long-term memory")
    ] = None
    meaning: Annotated[bool, about("Recall by meaning too, with the environment's embedding model")] = True
    self_edit: Annotated[bool, about("Apply its edits to its own file, if its test cases pass")] = False
    durable: Durable = False
