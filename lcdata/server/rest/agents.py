"""Routes that list, rename, duplicate, delete and restore agents. They need `admin`."""

from functools import partial
from pathlib import Path

import trio
from msgspec import Struct, structs
from quart import Response

from lcdata.errors import ConflictError
from lcdata.packages.installed import Installed
from lcdata.server.auth.rights import authorize, permits
from lcdata.server.requests import read_json_body
from lcdata.server.routing import COUNT, OBJECT, Router, array_of, object_of
from lcdata.server.state import RequestContext, json_response
from lcdata.workspace import agent_folders
from lcdata.workspace.agent_folders import ListedAgent

routes = Router()

_LISTING = object_of(count=COUNT, agents=array_of(OBJECT), deleted=array_of(OBJECT))


class NewName(Struct, kw_only=True):
    to: str


@routes.get("/api/agents", "list_agents", "The agents, with the broken and deleted ones", returns=_LISTING)
async def list_agents(context: RequestContext) -> Response:
    authorize(context.caller, admin_for="listing the agents' files")
    workspace, mask = context.runtime.workspace, context.runtime.services.mask

    def shown(agents: list[ListedAgent]) -> list[dict[str, object]]:
        return [
            structs.asdict(agent) | mask.clean({"description": agent.description, "problem": agent.problem})
            for agent in agents
            if permits(context.caller, node=agent.name)
        ]

    def read() -> dict[str, object]:
        installed = _installed_nodes(workspace.folder)
        found = shown(agent_folders.list_agents(workspace.folder, workspace.types))
        agents = [agent | {"installed": agent["name"] in installed} for agent in found]
        deleted = shown(agent_folders.list_deleted(workspace.settings))
        return {"count": len(agents), "agents": agents, "deleted": deleted}

    return json_response(await trio.to_thread.run_sync(read))


@routes.post("/api/agents/<name>/rename", "rename_agent", "Rename an agent", body=NewName, errors=(409,))
async def rename_agent(context: RequestContext, name: str) -> Response:
    # It edits the nodes that call the agent, whichever they are.
    authorize(context.caller, admin_for="renaming an agent", all_nodes_for="renaming an agent")
    workspace, to = context.runtime.workspace, (await read_json_body(NewName, context)).to
    await _refuse_installed(workspace.folder, name)
    done = await workspace.change(
        partial(agent_folders.rename, workspace.settings, workspace.types, name, to)
    )
    return json_response({"name": to, **structs.asdict(done)})


@routes.post("/api/agents/<name>/duplicate", "duplicate_agent", "Copy an agent", body=NewName, errors=(409,))
async def duplicate_agent(context: RequestContext, name: str) -> Response:
    authorize(context.caller, node=name, admin_for="copying an agent")
    workspace, to = context.runtime.workspace, (await read_json_body(NewName, context)).to
    authorize(context.caller, node=to)
    copy = partial(agent_folders.duplicate, workspace.settings, workspace.types, name, to)
    return json_response({"name": to, "left_out": await workspace.change(copy)})


@routes.delete("/api/agents/<name>", "delete_agent", "Delete an agent", errors=(400, 409))
async def delete_agent(context: RequestContext, name: str) -> Response:
    # A refusal names the nodes that call the agent, whichever they are.
    authorize(context.caller, admin_for="deleting an agent", all_nodes_for="deleting an agent")
    workspace = context.runtime.workspace
    await _refuse_installed(workspace.folder, name)
    await workspace.change(partial(agent_folders.delete, workspace.settings, workspace.types, name))
    return json_response({"deleted": name})


@routes.post("/api/agents/<name>/restore", "restore_agent", "Bring back a deleted agent", errors=(400, 409))
async def restore_agent(context: RequestContext, name: str) -> Response:
    authorize(context.caller, node=name, admin_for="restoring an agent")
    workspace = context.runtime.workspace
    await workspace.change(partial(agent_folders.restore, workspace.settings, name))
    return json_response({"name": name})


def _installed_nodes(root: Path) -> set[str]:
    record = Installed(root).record
    return {*record.packages, *record.nodes}


async def _refuse_installed(root: Path, name: str) -> None:
    if name in await trio.to_thread.run_sync(_installed_nodes, root):
        raise ConflictError(
            f'"{name}" belongs to an installed package, whose updates need it under this name; '
            "make a copy of it, or remove the package with `lcdata uninstall`"
        )
