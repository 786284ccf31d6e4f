"""Fuzzes the template compilers or the node loader. Any exception that leaves a target is a fault."""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from random import Random

ROOT = Path(__file__).parents[2]
DATA = {"input": {"text": "a b", "n": 3, "x": 1.5, "list": [1, "two", None], "object": {"k": True}}}
ESCAPES = ("none", "json", "url", "form", "header")


def template(data, compiler="compile_template"):
    from lcdata import templates
    from lcdata.errors import TemplateError

    source = data[1:].decode(errors="surrogateescape")
    try:
        compiled = getattr(templates, compiler)(source, ESCAPES[sum(data[:1]) % len(ESCAPES)])
        compiled.render(DATA).encode()
        compiled.value(DATA)
    except TemplateError as error:
        assert error.line >= 1 and error.column >= 1 and error.cause.encode()


def jinja(data):
    template(data, "compile_jinja")


def nodes(data):
    """Whatever loads must also be fit to show."""
    from lcdata._core.masking import Mask
    from lcdata.catalog import load_catalog
    from lcdata.catalog.describe import detail
    from lcdata.runtime import NODE_TYPES
    from tests.projects import write_project

    with tempfile.TemporaryDirectory() as folder:
        files = {"echo": {"type": "transform", "template": "{{.input.text}}"}, "n/system.md": "Be brief."}
        root = write_project(Path(folder), files) / "nodes"
        (root / "n/n.json").write_bytes(data)
        catalog = load_catalog(root, NODE_TYPES)
        "".join(map(str, catalog.problems)).encode()
        assert "echo" in catalog.nodes
        if "n" in catalog.nodes:
            detail(catalog, "n", Mask())
        else:
            assert catalog.broken["n"]


def documented(kind):
    texts = [path.read_text() for path in sorted(ROOT.glob("docs/*.md"))]
    return [part.partition("```")[0] for text in texts for part in text.split(f"```{kind}\n")[1:]]


def seeds(target):
    files = [path.read_text() for path in sorted(ROOT.glob("nodes/*/*.json"))] + documented("json")
    if target is nodes:
        return [*dict.fromkeys(json.dumps(calling_echo(d)).encode() for d in documents(files))]
    if target is jinja:
        texts = [path.read_text() for path in sorted(ROOT.glob("nodes/*/*.j2"))] + documented("jinja")
    else:
        cases = documents([*files, (ROOT / "tests/templates/go_cases.json").read_text()])
        texts = [box[key] for box, key in slots(cases) if isinstance(box[key], str) and "{{" in box[key]]
        texts += (ROOT / "docs/templates.md").read_text().split("`")[1::2]
    return [b"\0" + text.encode() for text in texts]


def documents(texts):
    found = []
    for text in texts:
        with suppress(ValueError):
            found.append(json.loads(text))
    return found


def calling_echo(document):
    for box, key in slots(document):
        if key == "node":
            box[key] = "echo"
    return document


def slots(box):
    """Each container in a document, with each of its keys."""
    for key in list(box) if isinstance(box, dict) else range(len(box)) if isinstance(box, list) else ():
        yield box, key
        yield from slots(box[key])


def grafter(mutate):
    """Changed bytes are seldom JSON, so this mostly moves keys and values between documents."""
    parts = [(key, box[key]) for box, key in slots(documents(seeds(nodes))) if isinstance(key, str)]
    odd = [None, True, 0, -1, 1e308, 10**30, "", "\0", "{{", "{{.}}", "n", "../x", [], {}, [[]], {"": {}}]

    def graft(data, most, seed):
        random, document = Random(seed), documents([data])
        if random.random() < 0.1 or not (found := [*slots(document)][1:]):
            return mutate(data, most)
        (box, key), (name, value) = random.choice(found), random.choice(parts)
        match random.randrange(5):
            case 0:
                del box[key]
            case 1 if isinstance(box, dict):
                box[name] = random.choice([value, value, random.choice(odd)])
            case 2 if isinstance(box[key], str):
                box[key] = mutate(box[key].encode(errors="replace"), 200).decode(errors="replace")
            case 3:
                box[key] = random.choice(odd)
            case _:
                box[key] = value
        return json.dumps(document[0]).encode()[:most]

    return graft


TARGETS = {"template": template, "jinja": jinja, "nodes": nodes}


def main(name, seconds):
    import atheris

    with atheris.instrument_imports(include=["lcdata"]):
        import lcdata.templates.jinja  # noqa: F401
        from lcdata.runtime import NODE_TYPES

        dict(NODE_TYPES)
    target, kept = TARGETS[name], tempfile.gettempdir()
    # libFuzzer ends the process itself, so the corpus stays, and the next run goes on from it.
    (corpus := Path(kept, f"lcdata-fuzz-{name}")).mkdir(exist_ok=True)
    for number, seed in enumerate(seeds(target)):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=4000", f"-artifact_prefix={corpus}-"]
    mutator = {"custom_mutator": grafter(lambda *given: atheris.Mutate(*given))} if target is nodes else {}
    atheris.Setup([name, *flags, "-verbosity=0", "-print_final_stats=1", str(corpus)], target, **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
