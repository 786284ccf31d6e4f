"""Random agent files, written in every form that the format accepts. Some of them do not load."""

IDS = ["a", "b", "desk", "two words", "été", "x.y", "7", "other", "constructor"]
LABELS = [
    *(
        "billing",
        "Billing",
        "fault",
        "billing, refunds",
        "can't log in",
        'say "hi"',
        "back\\slash",
        " padded ",
    ),
    *(
        "true",
        "undefined",
        "{{.task}}",
        "{{{",
        "two\nlines",
        "報告",
        "a/b-c",
        "Validates",
        "other",
        "__proto__",
    ),
    *("a", "desk", "confidence", "done."),
]
KINDS = ["executor"] * 3 + ["router"] * 3 + ["validator", "transformer", "aggregator"]
SPELLINGS = [str, str.lower, lambda type: "agent-" + type.lower().replace(" ", "-")]
AGENT_KEYS = {
    "description": "An agent.",
    "provider": "openai",
    "model": "m",
    "max_steps": 9,
    "max_revisions": 0,
    "token_budget": 500,
    "conversation": {"greeting": "Hello.", "state": {"day": "string"}, "on_silence": {"say": "Still there?"}},
}
MODEL_KEYS = {"temperature": 0.0, "maxTokens": 40, "model": "own", "events": [], "outputFormat": "json"}


def random_agent(rng):
    return _Writer(rng).agent()


class _Writer:
    def __init__(self, rng):
        self.rng, self.members, self.kinds, self.edges = rng, [], {}, []

    def chance(self, probability):
        return self.rng.random() < probability

    def some(self, keys, probability=0.2):
        return {key: value for key, value in keys.items() if self.chance(probability)}

    def agent(self):
        for id in self.rng.sample(IDS, self.rng.randint(1, 7)):
            self.add_member(id)
        for member in self.members:
            if self.kinds[member["id"]] == "router":
                self.finish_router(member)
        for _ in range(self.rng.choice([0, 0, 1, 2])):
            self.add_edge(*self.rng.choices(self.members, k=2), self.onward_type())
        if self.chance(0.3):
            self.add_disabled_member()
        self.rng.shuffle(self.edges)
        meta = {"agentMeta": {"entryPoint": self.reference(self.members[0])}} if self.chance(0.6) else {}
        self.rng.shuffle(self.members)
        return {"type": "agent", "nodes": self.members, "edges": self.edges} | meta | self.some(AGENT_KEYS)

    def onward_type(self):
        return self.rng.choice(["Delegates To"] * 4 + ["Reports To", "Depends On", "Fallback To"])

    def reference(self, member):
        return member["name"] if "name" in member and self.chance(0.5) else member["id"]

    def add_member(self, id):
        rng = self.rng
        parent = rng.choice(self.members) if self.members else None
        kind = self.kinds[id] = rng.choice(KINDS)
        member = {"id": id, "agentConfig": self.some(MODEL_KEYS, 0.1)}
        member |= self.some(
            {"name": rng.choice([f"The {id}"] * 5 + IDS[:2]), "timeout": "9s", "x": 4, "y": 0}, 0.4
        )
        self.members.append(member)
        self.write_work(member, kind)
        config = member["agentConfig"]
        for owner, key in ((config, "type"), (config, "agentType"), (member, "agentType")):
            if self.chance(0.25):
                owner[key] = kind
        if parent is None:
            return
        if kind == "validator" and self.chance(0.8):
            self.add_edge(member, parent, "Validates")
            if self.chance(0.3):
                self.add_edge(parent, member, "Delegates To")
        elif self.kinds[parent["id"]] == "validator" and self.chance(0.6):
            self.add_edge(parent, member, "Fallback To")
        elif self.kinds[parent["id"]] == "router":
            self.add_route(parent, member)
        else:
            self.add_edge(parent, member, self.onward_type())

    def write_work(self, member, kind):
        rng, config = self.rng, member["agentConfig"]
        for owner, key in (
            (config, "prompt"),
            (config, "agentPrompt"),
            (member, "agentPrompt"),
            (member, "description"),
        ):
            if self.chance(0.4):
                owner[key] = rng.choice(
                    ["", f"{key} of {member['id']}", f"Do {{{{.task}}}} by {key} {rng.random()}"]
                )
        if self.chance(0.2):
            rng.choice([member, config])["node"] = "work"
            for owner in (member, config):
                owner |= self.some({"input": {"response": f"{{{{.task}}}} {rng.random()}"}}, 0.4)
        if self.chance(0.1):
            rng.choice([member, config]).setdefault("node", "")
        if kind == "transformer":
            config |= rng.choice([{"template": "<{{.task}}>"}, {"fieldMapping": {"said": "response"}}, {}])
        elif kind == "aggregator":
            config |= self.some({"mode": rng.choice(["list", "merge", "synthesize"])}, 0.5)
            config |= self.some({"aggregationStrategy": rng.choice(["merge", "llm", "array"])}, 0.5)
        elif kind == "executor":
            tools = ["work", {"node": "echo", "say": "One moment."}]
            config |= self.some(
                {"tools": tools, "outputSchema": {"title": "string"}, "fieldMapping": {}, "routes": {}}
            )

    def add_edge(self, source, target, type, condition=None):
        rng = self.rng
        edge = {
            rng.choice(["source", "sourceId"]): self.reference(source),
            rng.choice(["target", "destinationId"]): self.reference(target),
        }
        if type != "Delegates To" or self.chance(0.5):
            edge[rng.choice(["type", "typeNodeId", "name"])] = rng.choice(SPELLINGS)(type)
        if condition is None and self.chance(0.2):
            condition = rng.choice(["true", "yes", "{{.result}}", "result.length > 3"])
        blanks = {"source": "", "target": "", "type": "", "condition": " ", "typeNodeId": "base-connection"}
        self.edges.append(
            self.some(blanks | {"name": rng.choice(LABELS)})
            | edge
            | ({"condition": condition} if condition else {})
        )

    def add_route(self, router, target):
        rng = self.rng
        label = rng.choice(LABELS)
        quoted = "'" + "".join(f"\\{c}" if c in "'\\{" else c for c in label) + "'"
        conditions = [
            *(
                "",
                "",
                "billing",
                "fault",
                "confidence < 0.3",
                f"intent === {quoted}",
                f"{quoted} == result.intent",
            ),
            *(f"intent === {quoted} && confidence > 0.7", f"intent !== {quoted}", f"!intent === {quoted}"),
            *(f"intent.includes({quoted})", '{{eq .intent "billing"}}'),
        ]
        if listed := self.chance(0.6):
            router["agentConfig"].setdefault("routes", {})[label] = self.reference(target)
        if not listed or self.chance(0.5):
            self.add_edge(router, target, "Delegates To", rng.choice(conditions))

    def finish_router(self, router):
        rng, config = self.rng, router["agentConfig"]
        for _ in range(rng.randint(1, 2)):
            self.add_route(router, rng.choice(self.members))
        labels = list(config.get("routes", ()))
        if self.chance(0.5):
            config["defaultRoute"] = rng.choice([*labels, *map(self.reference, self.members)])
        if self.chance(0.3):
            config["examples"] = {label: [f"About {label}"] for label in [*labels, *IDS[:3]]}
            config |= self.some({"minConfidence": 0.4}, 0.5)

    def add_disabled_member(self):
        other = self.rng.choice(self.members)
        # Its id or its name may be what an enabled member is called.
        off = {"id": self.rng.choice(["off", other.get("name", "off")]), "agentConfig": {"enabled": False}}
        off |= self.some({"name": other.get("name", "")}, 0.3)
        if self.kinds[other["id"]] == "router":
            self.add_route(other, {"id": off["id"]})
        else:
            self.add_edge({"id": off["id"]}, other, self.rng.choice(["Validates", "Delegates To"]))
        self.members.append(off)
