"""Routes that read, check, try and save a node's file. A file can run any program, so they need `admin`."""

import hashlib
from typing import Any

import trio
from msgspec import Struct
from quart import Response

from lcdata.catalog import Catalog, NodeType
from lcdata.config.documents import Place, read_json
from lcdata.errors import ConflictError, InputError, NotFoundError
from lcdata.server.auth.rights import authorize
from lcdata.server.requests import RunRequest, read_json_body, start_run
from lcdata.server.rest.runs import DETACHED, START_ERRORS
from lcdata.server.routing import Router, listing_of
from lcdata.server.state import RequestContext, accepted_response, json_response
from lcdata.testing.adding import add_case, without_secrets
from lcdata.workspace.editing import Files, check_name, files_of, node_file
from lcdata.workspace.scaffolding import STARTER_AGENTS, starter_folder
from lcdata.workspace.versions import require_valid_nodes

routes = Router()


# These three names are released as OpenAPI schemas.
class Draft(Struct, kw_only=True):
    config: dict[str, Any]


class Saving(Draft, kw_only=True):
    etag: str = ""  # of the file that was edited; none for a new node


class Trial(RunRequest, kw_only=True):
    config: dict[str, Any]


class NewCase(Struct, kw_only=True):
    case: dict[str, Any]  # as tests.json has it


@routes.get("/api/templates", "templates", "The starter agents", returns=listing_of("templates"))
async def list_templates(context: RequestContext) -> Response:
    def read(name: str) -> dict[str, Any]:
        file = starter_folder() / "nodes" / name / f"{name}.json"
        return {"name": name, "config": read_json(file, Place(name))}

    found = await trio.to_thread.run_sync(list, map(read, STARTER_AGENTS))
    return json_response({"count": len(found), "templates": found})


@routes.get("/api/nodes/<name>/source", "get_source", "A node's file", errors=(400,))
async def get_source(context: RequestContext, name: str) -> Response:
    files = await _editable_files(context, name)
    if f"{name}.json" not in files:
        raise NotFoundError(f'unknown node "{name}"')
    file, place = context.runtime.workspace.folder / name / f"{name}.json", Place(f"{name}.json")
    if (config := await trio.to_thread.run_sync(read_json, file, place)) is None:
        raise InputError(str(place.problems[0]))
    return json_response({"name": name, "config": config, "etag": _etag(files, name)})


@routes.put("/api/nodes/<name>/source", "save_source", "Save a node's file", body=Saving, errors=(409,))
async def save_source(context: RequestContext, name: str) -> Response:
    before = await _editable_files(context, name)
    runtime = context.runtime
    edit = await read_json_body(Saving, context)
    files = before | {f"{name}.json": node_file(edit.config)}

    def check_for_conflict(*_: Catalog) -> None:
        on_disk = files_of(folder := runtime.workspace.folder / name)
        if on_disk == files:  # the request was sent again
            return
        # On a file system that ignores case, the file may be there under another spelling.
        if not edit.etag and (folder / f"{name}.json").exists():
            raise ConflictError(f'there is a node "{name}" already; choose another name')
        if _etag(on_disk, name) != edit.etag or on_disk != before:
            raise ConflictError(
                f'"{name}" has been changed since you opened it; open it again, or use another name'
            )

    await trio.to_thread.run_sync(check_for_conflict)  # first, since a taken name also breaks other nodes
    await runtime.workspace.save({name: files}, check_for_conflict)
    return json_response({"name": name, "etag": _etag(files, name)})


@routes.post("/api/nodes/<name>/draft/check", "check_draft", "Check a file that is not saved", body=Draft)
async def check_draft(context: RequestContext, name: str) -> Response:
    files = await _editable_files(context, name)
    runtime = context.runtime
    catalog = await _compile_draft(context, name, files, (await read_json_body(Draft, context)).config)
    own_file = str(runtime.workspace.folder / name / f"{name}.json")
    problems = [
        {"path": p.path, "severity": p.severity, "message": p.message}
        for p in catalog.problems
        if p.file == own_file
    ]
    body = catalog.nodes[name].body if name in catalog.nodes else None
    graph = body.outline() if isinstance(body, NodeType) else None
    masked = runtime.services.mask.clean(problems)
    return json_response({"valid": name in catalog.nodes, "problems": masked, "graph": graph})


@routes.post(
    "/api/nodes/<name>/draft/run",
    "try_draft",
    "Run a file that is not saved",
    body=Trial,
    replies={202: DETACHED},
    errors=START_ERRORS,
)
async def run_draft(context: RequestContext, name: str) -> Response:
    files = await _editable_files(context, name)
    edit = await read_json_body(Trial, context)
    catalog = await _compile_draft(context, name, files, edit.config)
    require_valid_nodes(catalog, [name])
    edit.detach = True
    return await accepted_response(await start_run(context, name, edit, catalog))


@routes.post(
    "/api/nodes/<name>/cases", "add_case", "Add a case to a node's tests", body=NewCase, errors=(409, 422)
)
async def save_case(context: RequestContext, name: str) -> Response:
    authorize(context.caller, node=name, admin_for="adding a test case")
    runtime = context.runtime
    node = runtime.workspace.catalog_for(name).node(name)
    given = (await read_json_body(NewCase, context)).case
    case, secrets = await trio.to_thread.run_sync(without_secrets, given, node, runtime.services.mask)
    added, count = await trio.to_thread.run_sync(add_case, runtime.workspace.folder, name, case)
    return json_response({"name": name, "case": case, "added": added, "count": count, "secrets": secrets})


async def _editable_files(context: RequestContext, name: str) -> dict[str, bytes]:
    """Return the files in the node's folder. Raises ForbiddenError unless the caller may edit it."""
    authorize(context.caller, node=name, admin_for="editing a node")
    return await trio.to_thread.run_sync(files_of, context.runtime.workspace.folder / check_name(name))


async def _compile_draft(
    context: RequestContext, name: str, files: dict[str, bytes], config: dict[str, Any]
) -> Catalog:
    return await context.runtime.workspace.try_out({name: files | {f"{name}.json": node_file(config)}})


def _etag(files: Files, name: str) -> str:
    content = files.get(f"{name}.json")
    return "" if content is None else hashlib.sha256(content).hexdigest()[:32]
