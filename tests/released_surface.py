"""Lists what programs may rely on, one line for each name, parameter, flag, route or key.

`released_surface.txt` is this module's output for the release.
"""

import inspect
import pkgutil
import tempfile
import typing
from pathlib import Path

import trio

import lcdata
from lcdata.cli.app import COMMANDS
from lcdata.runtime import NODE_TYPES, read_project
from lcdata.server import app, serving


def parameters(name, function):
    """A keyword-only parameter may move, and any other may not."""
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else position
        optional = " optional" * (parameter.default is not parameter.empty)
        yield f"{name}({parameter.name}) {place}{optional}"


def members(name, value):
    yield name
    if inspect.isfunction(value):
        yield from parameters(name, value)
    elif inspect.isclass(value):
        for member in dir(value):
            if not member.startswith("_") and not hasattr(Exception, member):
                yield from members(f"{name}.{member}", inspect.getattr_static(value, member))


def python_api():
    for module in (lcdata, lcdata.plugin):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    yield from members("Context.services", lcdata.engine.Services)


def commands():
    for command, (target, _) in COMMANDS.items():
        function = pkgutil.resolve_name(f"lcdata.cli.{target}")
        hints = typing.get_type_hints(function, include_extras=True)
        yield f"command {command}"
        for name, parameter in inspect.signature(function).parameters.items():
            notes = getattr(hints[name], "__metadata__", ())
            flags = [flag for note in notes for flag in getattr(note, "name", None) or ()]
            aliases = [flag for note in notes for flag in getattr(note, "alias", None) or ()]
            if parameter.kind == parameter.KEYWORD_ONLY:
                yield from (f"command {command} {flag}" for flag in [*(flags or [f"--{name}"]), *aliases])


async def routes_and_keys():
    with tempfile.TemporaryDirectory() as folder:
        files = read_project(Path(folder))
        async with serving.open_server_state(files) as state:
            rules = list(app.create_app(state).url_map.iter_rules())
    lines = [f"route {method} {rule}" for rule in rules for method in rule.methods - {"HEAD", "OPTIONS"}]
    lines += [f"setting {name}" for name in files.settings.__struct_fields__]
    return lines + [
        f"node {kind} {key}" for kind in NODE_TYPES for key in NODE_TYPES[kind].Keys.__struct_fields__
    ]


def surface():
    return sorted({*python_api(), *commands(), *trio.run(routes_and_keys)})


if __name__ == "__main__":
    print(*surface(), sep="\n")
