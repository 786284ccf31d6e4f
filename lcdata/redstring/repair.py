"""Makes imported agents load, by leaving out what the load checks refuse. Each change is noted.

The checks say where each problem is, so their rules are not repeated here.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from lcdata.agents.formats import PROMPT_KEYS, REPORTS, VALIDATES, edge_type, written_kind
from lcdata.catalog import NodeTypes, compile_node
from lcdata.config.documents import Place, Problem
from lcdata.redstring.space import Json, omit
from lcdata.workspace.editing import load_with_drafts, node_file

_MAX_ROUNDS = 300
_STEP = re.compile(r'\.([^.\[]+)|\[(\d+|"(?:\\.|[^"\\])*")\]')
# These lose only the entry at fault. An entry goes whole: a tool without a bound input would be less safe.
_COLLECTIONS = ("tools", "fallback", "routes", "examples", "agentMeta", "triggers")
_MISSING_NODE = "This step was not done: the node that it calls is missing."

Steps = list[Any]
Note = Callable[[str], None]


def make_loadable(agents: dict[str, Json], folder: Path, types: NodeTypes, notes: list[str]) -> None:
    """Change the agents until they would load in the nodes `folder`, or nothing more can be done."""

    def note(name: str, text: str) -> None:
        notes.append(f"{name}: {text}")

    for _ in range(_MAX_ROUNDS):
        problems = _own_problems(agents, folder, types)
        if not any(problems.values()):
            problems = _linking_problems(agents, folder, types)
        before = json.dumps(agents)
        for name, found in problems.items():
            _repair(agents[name], found, partial(note, name))
        if json.dumps(agents) == before:
            return


def _own_problems(agents: dict[str, Json], folder: Path, types: NodeTypes) -> dict[str, list[Problem]]:
    found = {}
    for name, agent in agents.items():
        compile_node(agent, folder / name, place := Place(name, []), types)
        found[name] = [problem for problem in place.problems if problem.severity == "error"]
    return found


def _linking_problems(agents: dict[str, Json], folder: Path, types: NodeTypes) -> dict[str, list[Problem]]:
    drafts = {name: {f"{name}.json": node_file(agent)} for name, agent in agents.items()}
    broken = load_with_drafts(folder, types, drafts).broken
    # A nested agent is repaired before those that call it are judged.
    inherited = tuple(f'"{name}", which is broken' for name in agents)
    return {
        name: [
            p for p in broken.get(name, ()) if Path(p.file).stem == name and not p.message.endswith(inherited)
        ]
        for name in agents
    }


def _repair(agent: Json, problems: list[Problem], note: Note) -> None:
    """Mend the first of these kinds of problem that there is, since it may be the cause of the others."""
    values, edges, members, whole = (dict[tuple[Any, ...], str]() for _ in range(4))
    for problem in problems:
        match steps := [key or json.loads(quoted) for key, quoted in _STEP.findall(problem.path)]:
            case [] | ["nodes"]:
                whole[()] = problem.message
            case ["nodes", index]:
                members.setdefault((index,), problem.message)
            case ["edges", index] | ["edges", index, "source" | "target" | "type"]:
                edges.setdefault((index,), problem.message)
            case _:
                values.setdefault(_setting_at(agent, steps), problem.message)
    if values:
        for path in sorted(values, key=lambda path: [f"{step:>9}" for step in path], reverse=True):
            _mend_setting(agent, list(path), values[path], note)
    elif edges:
        (index,) = last = max(edges)  # one at a time: a circular wait is reported at each of its edges
        note(f"dropped {_describe(agent, ['edges', index])}: {edges[last]}")
        del agent["edges"][index]
    elif members:
        for (index,), message in members.items():
            _mend_member(agent["nodes"][index], message, note)
    elif whole:
        _choose_entry(agent, note)


def _setting_at(agent: Json, steps: Steps) -> tuple[Any, ...]:
    """Return the path of the setting that holds the place of a problem."""
    start = 0
    if steps[0] in ("nodes", "edges") and len(steps) > 2:
        start = 3 if steps[2] == "agentConfig" and len(steps) > 3 else 2
    is_field = steps[:1] in (["input"], ["output"])
    return tuple(steps[: start + (2 if is_field or steps[start] in _COLLECTIONS else 1)])


def _mend_setting(agent: Json, path: Steps, message: str, note: Note) -> None:
    holder: Any = agent
    try:
        for step in path[:-1]:
            holder = holder[step]
        value = holder[key := path[-1]]
    except (LookupError, TypeError):  # the problem is about something that is missing
        return
    inner = [str(step) for step in path[2 if path[0] in ("nodes", "edges") else 0 :] if step != "agentConfig"]
    what = f'"{".".join(inner) or key:.100}" of {_describe(agent, path)}'
    if key == "condition" and path[0] == "edges":  # without a condition, it would always be followed
        holder |= {"condition": "false", "x-condition": value}
        note(f'switched off {_describe(agent, path)}, and kept its condition as "x-condition": {message}')
    elif path[0] == "nodes" and inner == ["node"]:  # without its node, a model would make the result up
        outcome = _replace_call(agent, agent["nodes"][path[1]], value)
        note(f'{outcome}; its node is kept as "x-node": {message}')
    elif key in PROMPT_KEYS and isinstance(value, str) and re.search(r"\{[{%]", value):
        holder[key] = re.sub(r"\}+", "}", re.sub(r"\{+%?", "{", value))
        note(f"took the {what} as plain text, with single braces: {message}")
    else:
        del holder[key]
        note(f"dropped {what}: {message}")


def _replace_call(agent: Json, member: Json, node: Any) -> str:
    """Take a missing node out of a member, and return what that means for a run."""
    config, id = member.get("agentConfig") or {}, member["id"]
    kind = written_kind(member)
    checked = [
        f'"{edge["target"]}"'
        for edge in agent.get("edges", ())
        if edge["source"] == id and edge_type(edge.get("type", "")) == VALIDATES
    ]
    member["x-node"] = node
    if given := member.get("input") or config.get("input"):
        member["x-input"] = given
    for key in ("node", "input", "agentType"):
        member.pop(key, None)
    config = omit(config, "node", "input", "agentType", "mode", "fieldMapping")
    member["agentConfig"] = config | {"type": "transformer", "template": _MISSING_NODE}
    if kind == "router" or (not kind and config.get("routes")):  # a transformer would follow every edge
        member["agentConfig"]["type"] = "router"
        return f'the router "{id}" lacks its node, so it takes its default route or fails'
    if kind == "validator" or (not kind and checked):
        member["agentConfig"]["enabled"] = False
        unchecked = f", so the results of {', '.join(checked)} go unchecked" if checked else ""
        return f'disabled the validator "{id}"{unchecked}'
    return f'made "{id}" only say that its node is missing'


def _mend_member(member: Json, message: str, note: Note) -> None:
    config = member.get("agentConfig") or {}
    plain = omit(config, "type", "agentType", "routes", "defaultRoute", "template", "fieldMapping")
    if message.startswith("nothing leads") or (plain == config and "agentType" not in member):
        member["agentConfig"] = config | {"enabled": False}
        note(f'disabled "{member["id"]}": {message}')
    else:
        member.pop("agentType", None)
        member["agentConfig"] = plain
        dropped = ", ".join(key for key in config if key not in plain and config[key]) or "agentType"
        note(f'made "{member["id"]}" an executor, without its {dropped}: {message}')


def _choose_entry(agent: Json, note: Note) -> None:
    """Name as the entry the member that leads to the most others, and enable one if none is."""
    members = [
        member for member in agent["nodes"] if member.get("agentConfig", {}).get("enabled") is not False
    ]
    if not members:
        members = agent["nodes"][:1]
        members[0]["agentConfig"] = omit(members[0]["agentConfig"], "enabled")
        note(f'enabled "{members[0]["id"]}", since an agent needs a member')
        return
    onward = {m["id"]: list((m.get("agentConfig", {}).get("routes") or {}).values()) for m in members}
    for edge in agent.get("edges", ()):
        kind, ends = edge_type(edge.get("type", "")), (edge["source"], edge["target"])
        source, target = ends[::-1] if kind == VALIDATES else ends
        if kind != REPORTS and source in onward:
            onward[source].append(target)

    def reach(start: str) -> int:
        for id in (found := [start]):
            found += [other for other in dict.fromkeys(onward[id]) if other in onward and other not in found]
        return len(found)

    if not (meta := agent.get("agentMeta") or {}).get("entryPoint"):
        agent["agentMeta"] = meta | {"entryPoint": (entry := max(onward, key=reach))}
        note(f'took "{entry}" as the entry, which the file leaves unclear')


def _describe(agent: Json, path: Steps) -> str:
    match path:
        case ["nodes", int(index), *_]:
            return f'"{agent["nodes"][index]["id"]}"'
        case ["edges", int(index), *_]:
            return 'the edge from "{source}" to "{target}"'.format_map(agent["edges"][index])
    return "the agent"
