"""A Druid's change to its own file. It may reword its prompt and give up tools, and nothing else."""

from typing import Any

import msgspec
import trio
from msgspec import Struct

from lcdata.catalog import Catalog, NodeType
from lcdata.engine import Context
from lcdata.errors import ConflictError, ForbiddenError, InputError
from lcdata.executors.llm.tool_keys import entries_by_name
from lcdata.workspace.editing import files_of, node_file

MAX_PROMPT_CHARS = 4000


class _Edit(Struct, forbid_unknown_fields=True):
    system_prompt: str | None = None
    tools: list[str] | None = None


class SelfEdit(NodeType):
    """The edit as a step of `druid`, so that a durable run which is cut short in it is in doubt."""

    interruptible = True

    def __init__(self, druid: Context) -> None:
        self._druid = druid

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        await _edit(self._druid, input)
        return {}


async def _edit(context: Context, proposal: Any) -> None:
    """Apply the proposed edit if the node's test cases pass with it. Else raise, with the reason."""
    node, workspace = context.node, context.services.workspace
    if context.in_test:
        raise ForbiddenError("nothing is edited during a test")
    try:
        edit = msgspec.convert(proposal, _Edit)
    except msgspec.ValidationError as error:
        raise InputError(f'{error}; an edit has "system_prompt" or "tools"') from None
    # A tool that it keeps stays as written, so that no edit can free a bound input.
    tools = entries_by_name(node.written.get("tools") or [])
    if added := set(edit.tools or ()) - tools.keys():
        raise ForbiddenError(f'an edit may never add a tool, such as "{min(added):.100}"')
    if len(edit.system_prompt or "") > MAX_PROMPT_CHARS:
        raise InputError(f"the prompt may have up to {MAX_PROMPT_CHARS} characters")
    written = dict(node.written) | (
        {} if edit.tools is None else {"tools": [tools[name] for name in edit.tools]}
    )
    if edit.system_prompt and edit.system_prompt.strip():
        written.pop("system_prompt_file", None)
        written["system_prompt"] = edit.system_prompt
    if written == node.written:
        raise InputError("it changes nothing")
    folder = workspace.folder / node.name
    before = await trio.to_thread.run_sync(files_of, folder)
    drafts = {node.name: before | {f"{node.name}.json": node_file(written)}}
    await context.services.test_draft(context, drafts)

    def approve(old: Catalog, _: Catalog) -> None:
        if old.node(node.name).written != node.written or files_of(folder) != before:
            raise ConflictError("the node has been edited since this run began")

    await workspace.save(drafts, approve)
