"""The `scaffold` node type: lists, reads, writes and runs nodes, so that a model can build them."""

from typing import Any, Literal

import trio

from lcdata.catalog import Catalog, Field, NodeKeys, NodeType, Source, detail, summary
from lcdata.engine import Context
from lcdata.errors import ForbiddenError, InputError, StepError
from lcdata.workspace.authoring import require_authorable, require_model_written
from lcdata.workspace.editing import check_name, files_of, node_file
from lcdata.workspace.versions import require_valid_nodes

_NAME = {"name": Field(type="string", required=True)}
_INPUTS = {
    "list": {},
    "read": _NAME,
    "delete": _NAME,
    "run": _NAME | {"input": Field(type="object")},
    "check": _NAME | {"config": Field(type="object", required=True, description="The node's file")},
    "create": _NAME
    | {
        "config": Field(type="object", required=True, description="The node's file"),
        "system_prompt": Field(type="string", description="Written to system.md"),
        "scripts": Field(type="object", description="More files for its folder, by name"),
    },
}
_OUTPUTS = {
    "list": {"nodes": "[]object", "count": "integer"},
    "read": {"name": "string", "path": "string", "config": "string", "object": "object"},
    "check": {"name": "string", "config": "object", "valid": "boolean", "reason": "string"},
    "create": {"name": "string", "path": "string", "created": "boolean"},
    "delete": {"name": "string", "path": "string", "deleted": "boolean"},
    "run": {"error": "string"},
}


class ScaffoldKeys(NodeKeys, kw_only=True):
    operation: Literal["list", "read", "check", "create", "delete", "run"]


class Scaffold(NodeType):
    Keys = ScaffoldKeys
    example = {"operation": "list"}

    def __init__(self, keys: ScaffoldKeys, source: Source) -> None:
        self._operation = keys.operation
        self.inputs, self.outputs = _INPUTS[keys.operation], _OUTPUTS[keys.operation] | {"ok": "boolean"}
        self.open_outputs = keys.operation == "run"
        self.pure = keys.operation in ("list", "read", "check")

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        if self._operation == "create":
            return await _create(context, check_name(input["name"]), input)
        if self._operation == "check":
            return await check_draft(context, input["name"], {"name": input["name"]} | input["config"])
        workspace, mask = context.services.workspace, context.services.mask
        catalog = await workspace.reload()
        if self._operation == "list":
            nodes = [summary(catalog, name, mask) for name in catalog.nodes]
            return {"nodes": nodes, "count": len(nodes), "ok": True}
        name = catalog.node(input["name"]).name
        about = {"name": name, "path": f"{name}/{name}.json", "ok": True}
        if self._operation == "read":
            config = detail(catalog, name, mask)["config"]
            return about | {"config": node_file(config).decode(), "object": config}
        if self._operation == "delete":
            await workspace.save({name: None}, lambda old, _: require_authorable(old, name, context.settings))
            return about | {"deleted": True}
        require_authorable(catalog, name, context.settings)
        try:
            return {"ok": True} | await context.call(name, input.get("input", {}), catalog)
        except StepError as error:
            return {"ok": False, "error": str(error)}


async def check_draft(context: Context, name: str, config: dict[str, Any]) -> dict[str, Any]:
    """Report whether a model would be allowed to create this node. Nothing is written."""
    reason = ""
    try:
        catalog = await context.services.workspace.try_out({name: {f"{name}.json": node_file(config)}})
        require_valid_nodes(catalog, [name])
        require_model_written(catalog, name, context.settings)
    except (InputError, ForbiddenError) as error:
        reason = str(error)
    return {"name": name, "config": config, "valid": not reason, "reason": reason, "ok": True}


async def _create(context: Context, name: str, input: dict[str, Any]) -> dict[str, Any]:
    config, texts = {"name": name} | input["config"], dict(input.get("scripts", {}))
    if config["name"] != name:
        raise StepError(f'the config is named "{config["name"]}", and not "{name}"', "input")
    if not all(isinstance(text, str) for text in texts.values()):
        raise StepError('each of "scripts" must be a text', "input")
    if input.get("system_prompt"):
        texts["system.md"] = input["system_prompt"]
        if config.get("type") == "llm" and not config.get("system_prompt"):
            config.setdefault("system_prompt_file", "system.md")

    def approve(before: Catalog, after: Catalog) -> None:
        require_authorable(before, name, context.settings)
        require_model_written(after, name, context.settings)

    workspace = context.services.workspace
    files = await trio.to_thread.run_sync(files_of, workspace.folder / name)
    files |= {path: text.encode() for path, text in texts.items()} | {f"{name}.json": node_file(config)}
    await workspace.save({name: files}, approve)
    return {"name": name, "path": f"{name}/{name}.json", "created": True, "ok": True}
