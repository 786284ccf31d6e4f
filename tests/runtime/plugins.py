"""Node types that misbehave in the ways that a plugin can."""

import time
from collections import ChainMap

import trio

from lcdata.catalog import NodeKeys, NodeType
from lcdata.errors import StepError
from tests.projects import TYPES

SURROGATE = "a\ud800b"
SURROGATES = [
    f"surrogate in {place}" for place in ("an error", "an exception", "a code", "an output", "a chunk")
]


class UnprintableError(Exception):
    def __str__(self):
        raise ValueError("no text")


class Unusual(BaseException):
    pass


ERRORS = {"KeyError": KeyError, "SystemExit": SystemExit, "Unusual": Unusual, "Unprintable": UnprintableError}


class FaultyKeys(NodeKeys):
    raises_in: str = ""
    error: str = "KeyError"


class Faulty(NodeType):
    """Raises in the method that its file names. Otherwise it does what its input's `act` says."""

    Keys = FaultyKeys
    open_outputs = True

    def __init__(self, keys, source):
        self._keys = keys
        self._reach("__init__")

    def link(self, nodes):
        self._reach("link")

    async def needs(self, services, env):
        self._reach("needs")
        return []

    async def warm(self, services, env):
        self._reach("warm")

    def _reach(self, method):
        if self._keys.raises_in == method:
            raise ERRORS[self._keys.error](f"planted in {method}")

    async def execute(self, context, input):
        match act := input["act"]:
            case "surrogate in an error":
                raise StepError(SURROGATE)
            case "surrogate in an exception":
                raise ValueError(SURROGATE)
            case "surrogate in a code":
                raise StepError("planted", SURROGATE)
            case "surrogate in an output":
                return {"text": SURROGATE}
            case "surrogate in a chunk":
                context.emit("text", SURROGATE)
            case "spoil the input":
                input["items"].append(SURROGATE)
            case "two errors":
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_raise, KeyError(f"planted beside {input.get('password')}"))
                    nursery.start_soon(_raise, StepError("the expected one"))
            case "exit in a task":
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_raise, SystemExit("planted"))
            case _:
                raise ERRORS[act]("planted")
        return {}


async def _raise(error):
    raise error


class Blocking(NodeType):
    """Holds the event loop for 150 ms: asleep, or computing if `compute` is set."""

    Keys = NodeKeys

    def __init__(self, keys, source):
        pass

    async def execute(self, context, input):
        async def block():
            if input.get("compute"):
                end = time.thread_time() + 0.15
                while time.thread_time() < end:
                    pass
            else:
                time.sleep(0.15)
            if input.get("then_wait"):
                await trio.sleep(0.001)

        if input.get("in_task"):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(block)
        else:
            await block()
        return {}


WITH_PLUGINS = ChainMap({"faulty": Faulty, "blocking": Blocking}, TYPES)
