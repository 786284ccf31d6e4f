import json
import random

import pytest

from lcdata.executors.llm.structured import FieldScanner, Structure

PARTS = [*'ab "\\/{}[]:,\n\t\x00é你😀', "\\u0041", "```", "response"]
REPLY = Structure(
    {"type": "object", "properties": {"response": {"type": "string"}}, "required": ["response"]}
)


def random_text(rng):
    return "".join(rng.choices(PARTS, k=rng.randrange(8)))


def random_object(rng, depth=0):
    return {random_text(rng): random_value(rng, depth + 1) for _ in range(rng.randrange(5))}


def random_value(rng, depth):
    match rng.randrange(5 if depth < 4 else 3):
        case 0 | 1:
            return random_text(rng)
        case 2:
            return rng.choice([None, True, -1.5e30, 7])
        case 3:
            return [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return random_object(rng, depth)


def scan(pieces):
    scanner, fields = FieldScanner(), {}
    for piece in pieces:
        for name, text in scanner.feed(piece):
            fields[name] = fields.get(name, "") + text
    return fields


@pytest.mark.parametrize("seed", range(4))
def test_any_split_of_any_object_gives_its_top_level_strings(seed):
    rng = random.Random(seed)
    for _ in range(500):
        value = random_object(rng)
        text = json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        text = rng.choice(["{}", " {}\n", "Here:\n```json\n{}\n```"]).format(text)
        cuts = sorted(rng.sample(range(len(text)), rng.randrange(len(text) + 1)))
        pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert scan(pieces) == {k: v for k, v in value.items() if v and isinstance(v, str)}, pieces
        assert Structure({}).parse(text) == value


def test_text_is_given_as_soon_as_its_characters_are_whole():
    scanner = FieldScanner()
    pieces = ['{"a": "Hi', " \\ud83d", "\\ude00\\", 'n"}{"a": "more"}']
    given = [list(scanner.feed(piece)) for piece in pieces]
    assert given == [[("a", "Hi")], [("a", " ")], [("a", "😀")], [("a", "\n")]]


@pytest.mark.parametrize("broken", ["\\x", "\\uZZZZ", "\\ud83d!", "\\ude00", "\n"])
def test_scanning_stops_where_the_json_breaks(broken):
    assert scan(f'{{"a": "ok{broken} on", "b": "later"}}') == {"a": "ok"}


@pytest.mark.parametrize("wrap", ["{}", "```json\n{}\n```", "```\n{}\n```", "Sure:\n```JSON\n{}\n```\nDone."])
@pytest.mark.parametrize("response", ["Hi.", 'Write:\n```json\n{"a": 1}\n```\n'])
def test_json_parses_in_a_fence_and_with_a_fence_in_it(wrap, response):
    assert REPLY.parse(wrap.format(json.dumps({"response": response}))) == {"response": response}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"response": 3}', r"\$.response: 3 is not of type 'string'"),
        ("{}", "'response' is a required property"),
        ('{"response": "a', "truncated"),
        ("Hello", "malformed"),
        # Both would have been streamed, and only the last kept.
        ('{"response": "a", "response": "b"}', '"response" appears twice'),
    ],
)
def test_an_invalid_answer_is_explained(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        REPLY.parse(text)


def schema(field, **keys):
    return {"type": "object", "properties": {"a": field}, **keys}


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        ({"a": "strng"}, 'did you mean "string"'),
        (schema({"type": "text"}), "not a valid JSON Schema"),
        ({"type": "array"}, "must describe an object"),
        (schema({"$ref": "other.json"}), "may only point into the same schema"),
        (schema({"$ref": "#/$defs/nam"}, **{"$defs": {"name": {}}}), '"#/$defs/nam" points to nothing'),
    ],
)
def test_a_bad_schema_is_found_at_load(problems, written, complaint):
    assert complaint in problems({"type": "llm", "structured_output": written})


@pytest.mark.parametrize(
    "written",
    [
        {"type": "string", "size": "int"},
        schema({"$ref": "#/$defs/name"}, **{"$defs": {"name": {"type": "string"}}}),
        schema({"type": "array", "items": {"$ref": "#"}}),
        schema({"type": ["string", "null"]}, additionalProperties=False),
        schema({"$ref": "#/definitions/a"}, definitions={"a": {}}, **{"$schema": "urn:unknown"}),
    ],
)
def test_unusual_but_sound_schemas_load(problems, written):
    assert problems({"type": "llm", "structured_output": written}) == ""
