"""Reads a chat request as its vendor would: into one form for all three, or into a rejection."""

import json
import re
from dataclasses import dataclass, field

KEY = "sk-test-4f9c2b7e81d0a6"


class RejectedError(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


@dataclass
class Asked:
    provider: str
    request: object  # the loopback request; `request.abandoned` is set if the client hangs up
    body: dict
    system: str = ""
    messages: list = field(default_factory=list)  # (role, text); a tool's result has the role "tool"
    calls: list = field(default_factory=list)  # (name, arguments) of the earlier tool calls
    tools: dict = field(default_factory=dict)  # name -> description and parameters, if it may be called
    schema: dict | None = None  # only if the provider is to enforce it
    temperature: float | None = None
    max_tokens: int | None = None

    @property
    def model(self):
        return self.body["model"]

    @property
    def question(self):
        """The user's last message."""
        return [text for role, text in self.messages if role == "user"][-1]

    @property
    def results(self):
        """The tools' results since that message."""
        last = max(index for index, (role, _) in enumerate(self.messages) if role == "user")
        return [text for role, text in self.messages[last:] if role == "tool"]


def _require(condition, message, status=400):
    if not condition:
        raise RejectedError(message, status)


def _begin(provider, request, key, known):
    _require(request.headers.get("content-type") == "application/json", "the body must be JSON")
    if provider != "ollama":
        given = request.headers.get("x-api-key") or request.headers.get("authorization", "")[7:] or None
        _require(given == key, "invalid key", 401)
    body = request.json()
    _require(
        body.keys() <= {"model", "messages", "stream", "tools", *known.split()}, f"unknown key: {[*body]}"
    )
    _require(body.get("model"), "model is required")
    _require(
        provider == "ollama" or (body.get("messages") and body.get("stream")), "no messages, or no stream"
    )
    _require(body.get("tools") != [], "tools must not be empty")
    _require("tools" in body or "tool_choice" not in body, "tool_choice needs tools")
    return Asked(provider, request, body, temperature=body.get("temperature")), body


def _name(name):
    _require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"invalid tool name {name!r}")
    return name


def _offer(asked, tools, schema_key):
    for tool in tools:
        _require(_name(tool["name"]) not in asked.tools, "tool names must be unique")
        _require(tool[schema_key].get("type") == "object", "a tool's schema must be of an object")
        asked.tools[tool["name"]] = {"description": tool["description"], "parameters": tool[schema_key]}
    if asked.body.get("tool_choice") in ("none", {"type": "none"}):
        asked.tools = {}


def _check_closed(schema, banned, all_required):
    _require(schema.keys() & {"type", "anyOf", "$ref", "enum", "const"}, "a schema must have a type")
    _require(not schema.keys() & banned, f"unsupported in a schema: {schema.keys() & banned}")
    fields = schema.get("properties", {})
    if schema.get("type") == "object":
        _require(schema.get("additionalProperties") is False, "additionalProperties must be false")
        _require(
            not all_required or {*schema.get("required", ())} == {*fields}, "every field must be required"
        )
    items = [schema["items"]] if "items" in schema else []
    for part in (*fields.values(), *items, *schema.get("anyOf", ()), *schema.get("$defs", {}).values()):
        _check_closed(part, banned, all_required)


def _anthropic(request, key):
    asked, body = _begin("anthropic", request, key, "system max_tokens temperature output_config tool_choice")
    _require("anthropic-version" in request.headers, "anthropic-version is required")
    _require(body.get("max_tokens", 0) > 0, "max_tokens is required")
    asked.system, asked.max_tokens = body.get("system", ""), body["max_tokens"]
    waiting, ids = [], []
    for message in body["messages"]:
        role, content = message["role"], message["content"]
        _require(role in ("user", "assistant") and message.keys() == {"role", "content"}, "invalid message")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        _require(
            sorted(answered) == sorted(waiting), "each tool_use needs its tool_result in the next message"
        )
        ids += (waiting := [block["id"] for block in blocks if block["type"] == "tool_use"])
        for block in blocks:
            if block["type"] == "text":
                _require(block["text"].strip(), "text must not be blank")
                asked.messages.append((role, block["text"]))
            elif block["type"] == "tool_use":
                _require("tools" in body and isinstance(block["input"], dict), "invalid tool_use")
                asked.calls.append((_name(block["name"]), block["input"]))
            elif block["type"] == "tool_result":
                asked.messages.append(("tool", block["content"]))
            else:
                _require(block["type"] == "thinking" and block["signature"], "invalid block")
    _require(role == "user" and len({*ids}) == len(ids), "the user comes last, and ids are unique")
    _offer(asked, body.get("tools", ()), "input_schema")
    if "output_config" in body:
        _require(body["output_config"]["format"]["type"] == "json_schema", "invalid format")
        asked.schema = body["output_config"]["format"]["schema"]
        _check_closed(asked.schema, {"minimum", "maximum", "minLength", "maxLength", "maxItems"}, False)
    return asked


def _read_turns(asked, arguments_of, call_key, result_key):
    waiting = []
    for message in asked.body["messages"]:
        role, content = message["role"], message["content"]
        _require(role in ("system", "user", "assistant", "tool"), "invalid role")
        _require(isinstance(content, str) or message.get("tool_calls"), "content must be text")
        if role == "tool":
            _require(message.get(result_key) in waiting, "a result must follow its call")
            waiting.remove(message[result_key])
        else:
            _require(not waiting, "each call needs its result")
        for call in message.get("tool_calls", ()):
            waiting.append(call_key(call))
            asked.calls.append((_name(call["function"]["name"]), arguments_of(call["function"]["arguments"])))
            _require(isinstance(asked.calls[-1][1], dict), "arguments must be an object")
        if role == "system":
            asked.system += content
        elif content:
            asked.messages.append((role, content))
    _require(not waiting, "each call needs its result")
    _require(all(tool["type"] == "function" for tool in asked.body.get("tools", ())), "invalid tool")
    _offer(asked, [tool["function"] for tool in asked.body.get("tools", ())], "parameters")


def _openai(request, key):
    known = "stream_options temperature max_tokens max_completion_tokens response_format tool_choice"
    asked, body = _begin("openai", request, key, known)
    _require(body.get("stream_options") == {"include_usage": True}, "usage is sent only if it is asked for")
    asked.max_tokens = body.get("max_tokens") or body.get("max_completion_tokens")
    _read_turns(asked, json.loads, lambda call: call["id"], "tool_call_id")
    if "response_format" in body:
        format = body["response_format"]["json_schema"]
        _name(format["name"])
        asked.schema = format["schema"]
        if format.get("strict"):
            _check_closed(asked.schema, {"not", "allOf", "oneOf", "if"}, True)
    return asked


def _ollama(request, key):
    asked, body = _begin("ollama", request, key, "options format")
    options = body.get("options", {})
    asked.temperature, asked.max_tokens = options.get("temperature"), options.get("num_predict")
    _require(not ("format" in body and "tools" in body), "with a format, no tool is ever called")
    _read_turns(asked, lambda arguments: arguments, lambda call: call["function"]["name"], "tool_name")
    asked.schema = body.get("format")
    return asked


READERS = {"anthropic": _anthropic, "openai": _openai, "ollama": _ollama}
