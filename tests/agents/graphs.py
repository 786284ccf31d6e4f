"""Agents for tests."""

from tests.projects import finish, opened


def agent(*members, edges=(), **keys):
    return {"type": "agent", "nodes": list(members), "edges": list(edges), **keys}


def edge(source, target, type="Delegates To", condition=""):
    return {"source": source, "target": target, "type": type, "condition": condition}


def drawn(text):
    """Edges such as "a > b, b r a": Delegates To, or another type by its letter."""
    types = {">": "Delegates To", "r": "Reports To", "d": "Depends On", "v": "Validates", "f": "Fallback To"}
    return [edge(source, target, types[sign]) for source, sign, target in map(str.split, text.split(","))]


def worker(id, seconds=0, **input):
    """Its response is its id around its task, so the response shows the whole way that the data took."""
    given = {"response": f"{id}({{{{.task}}}})", "tag": id, "seconds": seconds, "saw": "{{.results}}"}
    return {"id": id, "node": "work", "input": given | input}


def asks(id, **config):
    return {"id": id, "description": f"You are {id}.", "agentConfig": config}


def by_prompt(**replies):
    """A script for the chat double: each member, known by its prompt, gets its next reply."""
    left = {id: list(given) if isinstance(given, tuple) else [given] for id, given in replies.items()}

    def reply(asked):
        prompt = asked.system.partition('one "intent":')[0]  # a router's routes quote other prompts
        [own] = [own for id, own in left.items() if f"You are {id}." in prompt]
        return own.pop(0) if len(own) > 1 else own[0]

    return reply


async def run(root, graph, input=None, **others):
    async with opened(root, {"a": graph} | others) as project:
        record, events = await finish(project.start("a", input or {"message": "m"}))
        assert project.seen.alive == 0
    return record, events, project.seen
