"""Reads and checks a `python` node's function, without running any of its file."""

import ast

from msgspec.structs import replace

from lcdata.catalog import Source
from lcdata.config.documents import Place
from lcdata.errors import did_you_mean
from lcdata.executors.python.calling import Function

_Definition = ast.FunctionDef | ast.AsyncFunctionDef


def read_function(written: str, source: Source) -> Function | None:
    """Return the function that `written` names, or report why there is none."""
    place = source.place / "function"
    file, _, name = written.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        place.error('must name a file in the node\'s folder and a function in it, as in "logic.py:run"')
        return None
    reading = Place("")  # `text` would report under a key "function_file", which this type does not have
    text, _ = replace(source, place=reading).text(None, file, "function")
    for problem in reading.problems:
        place.error(problem.message)
    if reading.problems:
        return None
    try:
        tree = ast.parse(text, file)
        compile(tree, file, "exec", dont_inherit=True)  # finds more, such as an `await` in a plain function
    except SyntaxError as error:
        place.error(f"{file}, line {error.lineno or 1}: {error.msg}")
        return None
    definitions = {item.name: item for item in tree.body if isinstance(item, _Definition)}
    if (definition := definitions.get(name)) is None:
        place.error(f'{file} has no "def {name}" at its top level{did_you_mean(name, definitions)}')
        return None
    if not (definition.decorator_list or _takes_one_argument(definition.args)):
        place.error(f"{file}, line {definition.lineno}: {name} must take one argument, the dict of inputs")
    is_async = isinstance(definition, ast.AsyncFunctionDef)
    for line, module in _imports(tree):
        if module == "asyncio" and is_async:
            place.warn(
                f"{file}, line {line}: an async function runs under Trio, where asyncio does not work; "
                "use trio, or call asyncio.run in a plain function"
            )
        elif (source.folder / file).with_name(f"{module}.py").is_file():
            place.warn(
                f"{file}, line {line}: {module}.py in the node's folder cannot be imported; "
                f"move its code into {file}, or install it as a package"
            )
    return Function(file, str((source.folder / file).absolute()), text, name, definition.lineno, is_async)


def _takes_one_argument(arguments: ast.arguments) -> bool:
    positional = len(arguments.posonlyargs) + len(arguments.args)
    accepts_one = positional > 0 or arguments.vararg is not None
    return accepts_one and positional - len(arguments.defaults) <= 1 and None not in arguments.kw_defaults


def _imports(tree: ast.Module) -> list[tuple[int, str]]:
    """Return the line and the top-level module of each import."""
    found = []
    for item in ast.walk(tree):
        if isinstance(item, ast.Import):
            found += [(item.lineno, alias.name) for alias in item.names]
        elif isinstance(item, ast.ImportFrom):
            found.append((item.lineno, item.module or item.names[0].name))
    return [(line, module.partition(".")[0]) for line, module in found]
