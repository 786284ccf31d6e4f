"""Edits an agent's file, and keeps everything else as it is written."""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from lcdata.agents.formats import DELEGATES, PROMPT_KEYS, VALIDATES, MetaKeys, edge_type, written_kind
from lcdata.agents.wizard.building import Config, edge, member_for, route_examples
from lcdata.agents.wizard.plans import Role
from lcdata.agents.wizard.wording import identifier, sentence, stems


class UnclearError(Exception):
    """The change cannot be made. The message tells the user what to say instead."""


class _Settings(Struct):
    routes: dict[str, str] = {}
    examples: dict[str, Any] = {}


class _Member(Struct, rename="camel"):
    id: str
    name: str = ""
    agent_config: _Settings | None = None


class _Edge(Struct):
    source: str
    target: str
    type: str = ""
    name: str = ""


class Outline(Struct, rename="camel"):
    """What a file must hold to be edited. Its other faults are left to the load checks."""

    nodes: Annotated[list[_Member], Meta(min_length=1, max_length=200)]
    edges: Annotated[list[_Edge], Meta(max_length=1000)] = []
    agent_meta: MetaKeys = field(default_factory=MetaKeys)


def _settings(member: Config) -> Config:
    return member.get("agentConfig") or {}


class AgentFile:
    """An agent's file, in which a route may be an edge or an entry of `routes`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.members: list[Config] = config["nodes"]
        self.edges: list[Config] = config.setdefault("edges", [])

    @property
    def ids(self) -> list[str]:
        return [member["id"] for member in self.members]

    @property
    def routers(self) -> list[Config]:
        return [member for member in self.members if self._kind(member) == "router"]

    @property
    def answering(self) -> list[Config]:
        """The members whose result can be the agent's answer."""
        members = [member for member in self.members if self._kind(member) not in ("router", "validator")]
        return [member for member in members if not self._flow("source", member["id"])]

    def named_in(self, text: str) -> Config | None:
        """Return the one member that the text names best, by its id, its name or its route's label."""

        def fit(member: Config) -> tuple[float, int]:
            labels = [_label(one) for one in self._flow("target", member["id"])]
            for router in self.routers:
                routes = _settings(router).get("routes", {})
                labels += [label for label, target in routes.items() if target == member["id"]]
            names = [name for name in (member["id"], member.get("name", ""), *labels) if stems(name)]
            share = max((len(stems(name) & stems(text)) / len(stems(name)) for name in names), default=0)
            exact = re.search(rf"\b{re.escape(member['id']).replace('_', '[_ ]')}\b", text, re.IGNORECASE)
            return (2, len(exact[0]) - 100 * exact.start()) if exact else (share, 0)

        best = max(map(fit, self.members))
        found = [member for member in self.members if fit(member) == best]
        return found[0] if best[0] and len(found) == 1 else None

    def instruct(self, members: list[Config], instruction: str) -> str:
        """Add a sentence to the prompt of each of the members that has one."""
        if not (prompted := list(filter(self._has_prompt, members))):
            raise UnclearError(f"{_listed(members) or 'The agent'} has no prompt to change.")
        for member in prompted:
            settings = _settings(member)
            written = (settings.get(key) or member.get(key) for key in PROMPT_KEYS)
            prompt = f"{next(filter(None, written), '')}\n{sentence(instruction)}".strip()
            member["agentConfig"] = settings | {"prompt": prompt}
        return f"I added to the prompt of {_listed(prompted)}: {sentence(instruction)}"

    def add_check(self, role: Role, checked: Config | None) -> str:
        targets = [checked] if checked else self.answering
        targets = [one for one in targets if self._kind(one) != "transformer"] or targets
        id = self._add(role, "validator")["id"]
        self.edges += [edge(id, target["id"], VALIDATES) for target in targets]
        return f'I added "{id}", which checks {_listed(targets)}.'

    def add_after(self, role: Role, earlier: Config | None) -> str:
        if earlier and self._kind(earlier) in ("router", "validator"):
            earlier = None
        sources = [earlier] if earlier else self.answering
        id = self._add(role, "executor")["id"]
        for source in sources:
            for onward in self._flow("source", source["id"]):
                onward["source"] = id
            self.edges.append(edge(source["id"], id))
        return f'I added "{id}" after {_listed(sources)}.'

    def add_before(self, role: Role, later: Config) -> str:
        id = self._add(role, "executor")["id"]
        self._redirect(later["id"], id)
        self.edges.append(edge(id, later["id"]))
        return f'I added "{id}" before "{later["id"]}".'

    def add_route(self, role: Role) -> str:
        router = self.routers[0] if self.routers else self._add_router()
        member, settings = self._add(role, "executor"), router.setdefault("agentConfig", {})
        if "routes" in settings:
            settings["routes"][member["id"]] = member["id"]
        else:
            self.edges.append(edge(router["id"], member["id"]) | {"condition": member["id"]})
        if settings.get("examples"):
            settings["examples"][member["id"]] = route_examples(member)
        return f'I added "{member["id"]}" as a route of "{router["id"]}".'

    def remove(self, member: Config) -> str:
        id = member["id"]
        if len(self.members) == 1:
            raise UnclearError(f'"{id}" is the only member.')
        onward = self._flow("source", id)
        if self._kind(member) == "router" or (len(onward) > 1 and id == self._entry()):
            raise UnclearError(f'Without "{id}", nothing would lead to the members after it.')
        if len(onward) == 1 and len(self._flow("target", onward[0]["target"])) == 1:
            self._redirect(id, onward[0]["target"])
        self._drop_routes(member)
        checkers = {one["source"] for one in self.edges if one["target"] == id and _type(one) == VALIDATES}
        self.edges[:] = [one for one in self.edges if id not in (one["source"], one["target"])]
        idle = checkers - {one[end] for one in self.edges for end in ("source", "target")}
        gone = [one for one in self.members if one["id"] in {id, *idle}]
        if len(gone) == len(self.members):
            raise UnclearError(f'Without "{id}", no member would answer.')
        self.members[:] = [one for one in self.members if one not in gone]
        return f"I removed {_listed(gone)}."

    def _kind(self, member: Config) -> str:
        settings = _settings(member)
        if written := written_kind(member):
            return str(written)
        if settings.get("routes"):
            return "router"
        if any(one["source"] == member["id"] and _type(one) == VALIDATES for one in self.edges):
            return "validator"
        return "transformer" if settings.keys() & {"template", "fieldMapping"} else "executor"

    def _has_prompt(self, member: Config) -> bool:
        return not (
            member.get("node") or _settings(member).get("node") or self._kind(member) == "transformer"
        )

    def _flow(self, end: str, id: str) -> list[Config]:
        return [one for one in self.edges if one[end] == id and _type(one) == DELEGATES]

    def _entry(self) -> str:
        led_to = {one["source" if _type(one) == VALIDATES else "target"] for one in self.edges}
        led_to |= {id for router in self.routers for id in _settings(router).get("routes", {}).values()}
        implied = next((id for id in self.ids if id not in led_to), self.ids[0])
        return str(self.config.get("agentMeta", {}).get("entryPoint") or implied)

    def _add(self, role: Role, kind: str) -> Config:
        self.members.append(member_for(role, kind, self.ids))
        return self.members[-1]

    def _add_router(self) -> Config:
        """Put a router in front, whose default is what the agent did until now."""
        entry, id = self._entry(), identifier("router", self.ids)
        settings = {"type": "router", "prompt": "Choose who should answer the message."}
        self.members.append(
            {"id": id, "agentConfig": settings | {"routes": {entry: entry}, "defaultRoute": entry}}
        )
        self.config.setdefault("agentMeta", {})["entryPoint"] = id
        return self.members[-1]

    def _redirect(self, old: str, new: str) -> None:
        """Send to `new` whatever went to `old`."""
        if self._entry() == old:
            self.config.setdefault("agentMeta", {})["entryPoint"] = new
        routers = [router["id"] for router in self.routers]
        for one in self._flow("target", old):
            one["target"] = new
            if one["source"] in routers and not one.get("condition"):
                one.setdefault("name", old)  # the route keeps its label
        self.edges[:] = [one for one in self.edges if not one["source"] == one["target"] == new]
        for settings in map(_settings, self.routers):
            routes = settings.get("routes", {})
            routes |= {label: new for label, target in routes.items() if target == old}
            if settings.get("defaultRoute") == old:
                settings["defaultRoute"] = new

    def _drop_routes(self, member: Config) -> None:
        id = member["id"]
        for settings in map(_settings, self.routers):
            labels = {label for label, target in settings.get("routes", {}).items() if target == id}
            labels |= {_label(one) or member.get("name") or id for one in self._flow("target", id)}
            for key in settings.keys() & {"routes", "examples"}:
                settings[key] = {
                    label: value for label, value in settings[key].items() if label not in labels
                }
            if settings.get("defaultRoute") in {id, *labels}:
                del settings["defaultRoute"]
                settings.pop("minConfidence", None)


def _type(written: Config) -> str:
    return edge_type(written.get("type") or written.get("name") or "") or DELEGATES


def _label(written: Config) -> str:
    """Return the label that a route's edge has, or "" if it has none of its own."""
    text = str(written.get("condition") or written.get("name") or "")
    quoted = re.fullmatch(r"intent ===? (['\"])(.*)\1", text)
    return re.sub(r"\\(.)", r"\1", quoted[2]) if quoted else text


def _listed(members: list[Config]) -> str:
    return ", ".join(f'"{member["id"]}"' for member in members)
