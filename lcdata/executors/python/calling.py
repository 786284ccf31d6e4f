"""Loads a node's function, and words its faults. Run as a script, it is the process of a plain function.

It imports nothing of lcdata, so that the process starts quickly. The process reads a `Function` and its input
from standard input, a line of JSON each. It answers with an `Outcome`, a line break and the text for that.
"""

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal

import msgspec

# The function's outputs as JSON; or a message, because it raised, or returned something else than outputs.
Outcome = Literal["returned", "raised", "unusable"]


class Function(msgspec.Struct, frozen=True):
    file: str  # as the node names it
    path: str
    text: str
    name: str
    line: int
    is_async: bool

    def load(self, module: ModuleType) -> Callable[[dict[str, Any]], Any]:
        """Run the file's top level in `module`, and return the function."""
        module.__file__ = self.path
        sys.modules[module.__name__] = module  # dataclasses and pickle look for it there
        exec(compile(self.text, self.path, "exec", dont_inherit=True), vars(module))
        function: Callable[[dict[str, Any]], Any] = getattr(module, self.name)
        return function

    def message(self, text: str) -> str:
        return f"{self.file}, line {self.line}: {self.name} {text}"

    def describe(self, error: BaseException) -> str:
        """Return the error, with the last line of the file that it passed through."""
        import traceback

        line = self.line
        while True:
            for frame, number in traceback.walk_tb(error.__traceback__):
                line = number if frame.f_code.co_filename == self.path else line
            if not isinstance(error, BaseExceptionGroup):
                return f"{self.file}, line {line}: {''.join(traceback.format_exception_only(error)).strip()}"
            error = error.exceptions[0]

    def encode(self, result: Any, encode: Callable[[Any], bytes]) -> tuple[Outcome, bytes]:
        if result is not None and not isinstance(result, dict):
            fault = f'a value of type {type(result).__name__}; return a dict, such as {{"result": value}}'
        else:
            try:
                return "returned", encode(result or {})
            except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError) as error:
                fault = f"what JSON cannot hold: {error}"
        return "unusable", self.message(f"returned {fault}").encode(errors="backslashreplace")

    def raised(self, error: BaseException) -> tuple[Outcome, bytes]:
        return "raised", self.describe(error).encode(errors="backslashreplace")


def main() -> None:
    function = msgspec.json.decode(sys.stdin.buffer.readline(), type=Function)
    input = msgspec.json.decode(sys.stdin.buffer.read())
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # whatever the function or its children print stays out of the answer
        try:
            result = function.load(ModuleType("lcdata_node"))(input)
        except BaseException as error:
            outcome, text = function.raised(error)
        else:
            outcome, text = function.encode(result, msgspec.json.encode)
        answer.write(b"%b\n%b" % (outcome.encode(), text))


if __name__ == "__main__":
    main()
