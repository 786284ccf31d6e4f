"""What a package may do, worked out from its compiled nodes.

Each permission is a sentence, and an update asks again for any sentence that is new. So a sentence holds all
that decides the effect, and nothing in it is cut short. `pure` is an author's claim, and is ignored.
"""

import hashlib
import re
import shlex
from collections.abc import Callable, Iterator
from typing import Any

from lcdata.agents.wizard.node import Wizard
from lcdata.catalog import Node, NodeType, NodeTypes
from lcdata.config.documents import Place, read_struct
from lcdata.executors.classify import Classify
from lcdata.executors.document.node import Document
from lcdata.executors.http.multipart import sends_files
from lcdata.executors.python.node import Python
from lcdata.packages.formats import NodeFiles
from lcdata.packages.packing import compile_standalone
from lcdata.templates import to_text
from lcdata.workspace.editing import Files

_NO_SIDE_EFFECTS = ("llm", "tts", "embedding", "transform", "agent")
_LOCAL_PROVIDERS = ("local", "piper", "whisper-cpp")
_FIXED_HOST = re.compile(r"(?i)https?://([\w.:\[\]-]+)(?:[/?#]|\Z)")


def permissions(nodes: NodeFiles, types: NodeTypes) -> list[str]:
    found: set[str] = set()
    for name, node in compile_standalone(nodes, types).nodes.items():
        found.update(f"call the provider {provider}, with your key" for provider in _providers(node.written))
        found.update(f'use your secret "{secret}" in {name}' for secret, _ in node.uses.secrets)
        if node.conversation and node.conversation.record:
            found.add(f"record the audio of conversations with {name}")
        found.update(_triggers(node))
        transfers = (tool for tool in node.inline_tools if tool.conversation_operation == "transfer")
        found.update(f"transfer calls to {tool.written['to']}" for tool in transfers)
        if not isinstance(node.body, NodeType) or node.type in _NO_SIDE_EFFECTS:
            continue
        if type(node.body) in (Classify, Wizard):  # not by its name, which a plugin may have
            continue
        keys: Any = read_struct(node.written, node.body.Keys, Place(""))
        own = {path: data for path, data in nodes[name].items() if path not in (f"{name}.json", "tests.json")}
        if node.conversation_operation:
            if node.conversation_operation == "transfer":
                found.add(f"transfer calls to {'any number' if '{{' in keys.to else keys.to}")
        elif node.type in ("command", "mcp") and keys.command:
            found.add(_command(keys, keys.stdin if node.type == "command" else "", own))
        elif type(node.body) is Document:
            found.add("read documents from any file or host")
        elif type(node.body) is Python:
            found.add(f"run Python code: {keys.function} of {name}, with {', '.join(own)} ({_digest(own)})")
        elif node.type in _DESCRIBE_EFFECT:
            found.add(_DESCRIBE_EFFECT[node.type](keys))
        else:
            found.add(f'do whatever the plugin type "{node.type}" does with {name} ({_digest(nodes[name])})')
    return sorted(found)


def _triggers(node: Node) -> Iterator[str]:
    # A plugin's type may have a key of its own by this name, which starts nothing.
    for written in node.written["triggers"] if node.triggers else ():
        if hook := written.get("webhook"):
            when = f'on each {hook["scheme"]} webhook that is signed with your secret "{hook["secret"]}"'
        else:
            when = f'on the schedule "{written["schedule"]}" ({written.get("timezone") or "UTC"})'
        input = written.get("input")
        yield f"start {node.name} by itself, {when}" + f", with the input {to_text(input)}" * bool(input)


def _command(keys: Any, stdin: str, files: Files) -> str:
    variables = [f"{name}={to_text(value)}" for name, value in keys.env.items()]
    line = shlex.join([*variables, keys.command, *map(to_text, keys.args)])
    line += f" <<< {shlex.quote(stdin)}" if stdin else ""
    return f"run the command: {line}" + f", with {', '.join(files)} ({_digest(files)})" * bool(files)


def _http(keys: Any) -> str:
    method = keys.method.strip().upper() or ("GET" if keys.body in (None, "") else "POST")
    host = _FIXED_HOST.match(keys.url.strip())
    files = f", with files from {keys.root}" if sends_files(keys.headers, keys.body) else ""
    return f"send {method} requests to {host[1] if host else 'any host'}{files}"


_DESCRIBE_EFFECT: dict[str, Callable[[Any], str]] = {
    "http": _http,
    "mcp": lambda keys: f"call the tool {keys.tool} at {keys.url}",
    "database": lambda keys: f"{'read' if keys.read_only else 'change'} the database {keys.connection}",
    "file": lambda keys: f"use files in {keys.root}: {keys.operation}",
    "search": lambda keys: f"search the web with {keys.search_provider or 'your search provider'}",
    "stt": lambda keys: "read audio from any file or host",
    "vector": lambda keys: f"use the vector index {keys.index}: {keys.operation}",
    "knowledge": lambda keys: (
        f"use {f'the graph {keys.graph}' if keys.graph else 'any graph'}: {keys.operation}"
    ),
    "scaffold": lambda keys: f"use this project's nodes: {keys.operation}",
    "druid": lambda keys: "keep its mind in any graph" + ", and rewrite its own node" * keys.self_edit,
}


def _providers(value: Any) -> Iterator[str]:
    """Yield the hosted providers that a node's file names, including those of an agent's members."""
    if isinstance(value, dict):
        if isinstance(named := value.get("provider"), str) and named and named not in _LOCAL_PROVIDERS:
            yield named
        value = [value.get("nodes"), value.get("agentConfig")]
    for item in value if isinstance(value, list) else ():
        yield from _providers(item)


def _digest(files: Files) -> str:
    return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:20]
