"""Calls an async function in the step's own task, and a plain one in a process of its own."""

import logging
import signal
import sys
import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import msgspec
import trio

from lcdata._core.imports import importing
from lcdata._core.processes import process_tree
from lcdata._core.scopes import unwrapping_nursery
from lcdata.catalog import NodeKeys, NodeType, Source, about, input_checker
from lcdata.config.documents import check_depth, decode_json, encode_json
from lcdata.engine import Context
from lcdata.errors import InputError, StepError, closest_name
from lcdata.executors.command import inherited_variables
from lcdata.executors.python import calling
from lcdata.executors.python.calling import Function
from lcdata.executors.python.printing import Printed, capturing
from lcdata.executors.python.source import read_function

MAX_MESSAGE_CHARS = 2000
MAX_LOGGED_CHARS = 16_000

logger = logging.getLogger("lcdata.python")


class PythonKeys(NodeKeys, kw_only=True):
    function: Annotated[str, about('A file in the node\'s folder and a function in it: "logic.py:run"')]


class Python(NodeType):
    Keys = PythonKeys
    example = {
        "function": "logic.py:run",
        "input": {"name": {"type": "string", "required": True}},
        "output": {"greeting": "string"},
    }
    example_files = {"logic.py": 'def run(input):\n    return {"greeting": f"Hello, {input[\'name\']}!"}\n'}
    runs_code = True

    def __init__(self, keys: PythonKeys, source: Source) -> None:
        self._function = read_function(keys.function, source) if keys.function or source.place.clean else None
        self._declared, self.open_outputs = source.outputs, not source.outputs
        self._convert = input_checker("", source.outputs)
        self._loaded: Callable[[dict[str, Any]], Any] | None = None
        self._loading = trio.Lock()

    async def execute(self, context: Context, input: dict[str, Any]) -> dict[str, Any]:
        function, printed = self._function, Printed()
        assert function is not None
        # Both kinds get and give JSON, so a function cannot change a value that another step holds.
        encoded = await context.compute(encode_json, input)
        call = self._call_in_task if function.is_async else _call_in_process
        try:
            outcome, answer = await call(context, function, encoded, printed)
            if outcome == "returned":
                return await context.compute(self._outputs, function, answer)
        except StepError:
            context.write_sent()
            raise
        finally:
            if printed.data and not context.node.secret_outputs:
                text = context.masked(printed.data.decode(errors="replace"))[:MAX_LOGGED_CHARS]
                logger.warning("%s printed: %s", context.node.name, text.rstrip())
        if outcome != "raised":  # it may have done its work, so nothing may run it again
            context.write_sent()
        message = await context.compute(context.masked, answer.decode(errors="replace"))
        raise StepError(message[:MAX_MESSAGE_CHARS], "python", transient=outcome == "raised")

    async def _call_in_task(
        self, context: Context, function: Function, encoded: bytes, printed: Printed
    ) -> tuple[str, bytes]:
        input = await context.compute(decode_json, encoded)
        try:
            with capturing(printed):
                result = await (self._loaded or await self._load(function))(input)
        except (Exception, SystemExit) as error:
            await trio.lowlevel.checkpoint_if_cancelled()  # a fault in its clean-up does not undo a cancel
            return function.raised(error)
        return await context.compute(function.encode, result, _encode_result)

    async def _load(self, function: Function) -> Callable[[dict[str, Any]], Any]:
        """Run the file's top level once, in a thread, since its imports may be slow."""

        def load() -> Callable[[dict[str, Any]], Any]:
            name = f"lcdata_node_{uuid.uuid4().hex}"
            weakref.finalize(self, sys.modules.pop, name, None)
            with importing(name):
                return function.load(ModuleType(name))

        async with self._loading:
            self._loaded = self._loaded or await trio.to_thread.run_sync(load, abandon_on_cancel=True)
        return self._loaded

    def _outputs(self, function: Function, answer: bytes) -> dict[str, Any]:
        try:
            check_depth(output := decode_json(answer))
        except (ValueError, RecursionError) as error:
            raise StepError(function.message(f"returned what JSON cannot hold: {error}"), "python") from None
        for name, field in self._declared.items():
            if name not in output and field.default is None:
                near = closest_name(name, output.keys() - self._declared.keys())
                typo = f' (there is "{near}"; is that a typo?)' if near else ""
                raise StepError(function.message(f'did not return the output "{name}"{typo}'), "python")
        try:
            converted: dict[str, Any] = output | self._convert(dict(output), False)
        except InputError as error:
            fault = str(error).removeprefix(": ").replace('input "', 'output "')
            raise StepError(function.message(f"returned a wrong {fault}"), "python") from None
        return converted


def _encode_result(result: Any) -> bytes:
    check_depth(result)  # a value that contains itself would otherwise take long to fail
    return encode_json(result)


async def _call_in_process(
    context: Context, function: Function, encoded: bytes, printed: Printed
) -> tuple[str, bytes]:
    async def send(stream: trio.abc.SendStream) -> None:
        async with stream:
            with suppress(trio.BrokenResourceError):  # it has died, which its exit code tells
                await stream.send_all(msgspec.json.encode(function) + b"\n")
                await stream.send_all(encoded)

    async def collect(stream: trio.abc.ReceiveStream) -> None:
        async for data in stream:
            printed.write(data)

    # -P keeps this package's folder off the import path, and -u keeps what was printed before a kill.
    command, answer = [sys.executable, "-P", "-u", calling.__file__], bytearray()
    try:
        async with process_tree(command, Path(), inherited_variables(context.services.mask)) as process:
            assert process.stdin and process.stdout and process.stderr
            async with unwrapping_nursery() as nursery:
                nursery.start_soon(send, process.stdin)
                nursery.start_soon(collect, process.stderr)
                async for data in process.stdout:
                    answer += data
                    context.check_size(len(answer))
            code = await process.wait()
    except OSError as error:
        return "raised", function.message(f"cannot be started: {error.strerror}").encode()
    if code or not answer:
        cause = f'the signal "{signal.strsignal(-code)}"' if code < 0 else f"the exit code {code}"
        return "unusable", function.message(f"gave no result: its process ended with {cause}").encode()
    outcome, _, text = answer.partition(b"\n")
    return outcome.decode(), bytes(text)
