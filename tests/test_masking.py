import random
import re

import pytest

from lcdata.masking import Mask, StreamMask
from tests.projects import opened, pipeline

SECRETS = ["sk-abcdef", "sk-abcdef-longer", "aaab1"]


def streamed(pieces):
    stream = StreamMask(Mask(SECRETS))
    return [*map(stream.feed, pieces), stream.rest()]


def test_ordinary_text_passes_piece_for_piece():
    pieces = ["Here are", " results", " ask", "-", "ed"]
    assert streamed(pieces) == [*pieces, ""]


@pytest.mark.parametrize("seed", range(20))
def test_no_split_lets_more_than_three_characters_of_a_secret_out(seed):
    rng = random.Random(seed)
    for _ in range(200):
        text = "".join(rng.choices([*SECRETS, "sk-ab ", "aa", " word ", "s"], k=rng.randint(1, 6)))
        cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randint(0, len(text))))
        shown = "".join(streamed(text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)))
        expected = re.escape(Mask(SECRETS).text(text)).replace(r"\*\*\*", r"(s|sk|sk-|a{1,3})?\*\*\*")
        assert re.fullmatch(expected, shown), (text, cuts, shown)


@pytest.mark.parametrize("seed", range(5))
def test_each_of_many_secrets_is_masked_in_a_text_of_any_length(seed):
    rng = random.Random(seed)
    secrets = [f"<{rng.randrange(10 ** rng.randint(2, 5)):02}>" for _ in range(300)]
    mask = Mask(secrets)
    for _ in range(200):
        parts = [rng.choice(rng.choice([secrets, ["<1>", " "]])) for _ in range(rng.choice([0, 1, 2, 100]))]
        text, expected = "".join(parts), "".join("***" if part in secrets else part for part in parts)
        assert mask.text(text) == mask.only_in(text.encode()).text(text) == expected


async def test_a_long_record_is_whole_and_masked_wherever_a_secret_stands(tmp_path):
    each = {"over": "{{.input.items}}", "node": "echo", "input": {"text": "{{.item}}"}, "concurrency": 1}
    items = ["plain"] * 1100 + ["a hidden word"] + ["plain"] * 600
    async with opened(tmp_path, {"all": pipeline({"id": "m", "map": each})}) as project:
        record = await project.run("all", {"items": items, "password": "hidden"})
    assert [step.output["result"] for step in record.steps[1:]] == [
        item.replace("hidden", "***") for item in items
    ]
