"""Which paths a Go template reads from the root of its data, as far as can be known without the data."""

from lcdata.templates import tree
from lcdata.templates.template import Path


def find_references(parsed: tree.Tree) -> tuple[Path, ...]:
    found: dict[Path, None] = {}
    variables: dict[int, Path | None] = {0: ()}

    def locate(node: tree.Expression, dot: Path | None) -> Path | None:
        match node:
            case tree.Dot():
                return dot
            case tree.Variable(slot) if slot not in parsed.reassigned:
                return variables.get(slot)
            case tree.Field(of, names):
                start = locate(of, dot)
                return None if start is None else start + names
            case tree.Assign(slot, value):
                variables[slot] = read(value, dot)
                return variables[slot]
            case tree.Call(_, arguments):
                for argument in arguments:
                    read(argument, dot)
        return None

    def read(node: tree.Expression, dot: Path | None) -> Path | None:
        if (path := locate(node, dot)) is not None:
            found[path] = None
        return path

    def walk(body: list[tree.Statement], dot: Path | None) -> None:
        for node in body:
            match node:
                case tree.Print(value):
                    read(value, dot)
                case tree.Assign():
                    read(node, dot)
                case tree.Choice(branches, otherwise):
                    for branch in branches:
                        path = read(branch.test, dot)
                        walk(branch.body, path if branch.sets_dot else dot)
                    walk(otherwise, dot)
                case tree.Range(over, _, inner, otherwise):
                    read(over, dot)
                    walk(inner, None)
                    walk(otherwise, dot)

    walk(parsed.body, ())
    return tuple(found)
