import copy
import json
import random
import re
from urllib.parse import quote, quote_plus

import msgspec
import pytest

from lcdata._core import masking
from lcdata._core.masking import LineMask, Mask, StreamMask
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
        assert mask.text(text) == expected


def spellings(secret):
    in_json = {json.dumps(secret, ensure_ascii=ascii)[1:-1] for ascii in (True, False)}
    return {secret, quote(secret, safe=""), quote_plus(secret), *in_json} if len(secret) >= 4 else set()


def naive(secrets, text):
    """Each spelling is sought on its own, and occurrences that overlap share one mask."""
    forms = set().union(*map(spellings, secrets))
    shown, end = "", 0
    for start, stop in sorted(m.span() for form in forms for m in re.finditer(re.escape(form), text)):
        shown += text[end:start] + "***" * (start >= end)
        end = max(end, stop)
    return shown + text[end:]


def random_case(rng, letters):
    def word(*sizes):
        return "".join(rng.choices(letters, k=rng.choice(sizes)))

    start, end = word(40), word(40)
    secrets = [
        rng.choice(["", "", start]) + word(2, 4, 6, 9, 33, 300) + rng.choice(["", "", end])
        for _ in range(rng.choice([1, 3, 40]))
    ]
    forms = [form for secret in secrets for form in sorted(spellings(secret))] or ["none"]
    parts = [rng.choice([form, form, form[:-1], form[1:], word(1, 20)]) for form in rng.choices(forms, k=8)]
    return secrets, "".join(parts)


@pytest.mark.parametrize("seed", range(8))
def test_a_growing_mask_agrees_with_a_naive_one(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(masking, "_WINDOW", rng.choice([7, 50, 8192]))
    monkeypatch.setattr(masking, "_MAX_UNINDEXED", rng.choice([1, 3, 16]))
    for _ in range(6):
        secrets, text = random_case(rng, rng.choice(["ab", 'a/ "é🎉\\\t']))
        mask = Mask()
        for count, secret in enumerate(secrets, 1):
            before = copy.copy(mask)
            mask.add(secret)
            assert mask.clean([secret]) == ["***"]
            assert mask.found_in(msgspec.json.encode(secret))
            if count % 13 == 0 or count == len(secrets):
                assert mask.text(text) == naive(secrets[:count], text)
                assert before.text(text) == naive(secrets[: count - 1], text)
                assert mask.found_in(msgspec.json.encode(text)) or mask.text(text) == text


def cut(rng, text):
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.choice([1, 10, len(text)])))
    return [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]


@pytest.mark.parametrize("seed", range(8))
def test_a_stream_shows_what_the_naive_mask_shows_and_three_characters_more(seed):
    rng = random.Random(seed)
    for _ in range(12):
        secrets, text = random_case(rng, 'abcdefgh/ "é')
        if any(f[0] == f[-1] and f + f[1:] in text for secret in secrets for f in spellings(secret)):
            continue  # a stream may also mask an occurrence that overlaps the one before
        stream = StreamMask(Mask(secrets))
        shown = "".join(map(stream.feed, cut(rng, text))) + stream.rest()
        plain = re.split(r"(?:\*\*\*)+", naive(secrets, text))
        assert re.fullmatch(r"(?:[^*]{0,3}\*\*\*)+".join(map(re.escape, plain)), shown)


@pytest.mark.parametrize("secret", ["one\ntwo\nthree", "{\n k\n}\n", "ab\r\ncd\r\n", "key\n" * 99 + "end"])
def test_lines_wait_until_they_are_known_to_be_no_secret(secret):
    own = secret.splitlines()
    stream = LineMask(Mask([secret]))
    assert stream.lines("plain") == ["plain"]
    assert stream.lines("") == [""]
    given = [f"is {own[0]}", *own[1:], own[0], "other", own[0]]
    shown = [line for text in given for line in stream.lines(text)] + stream.last_lines()
    assert shown == ["is ***", own[0], "other", own[0]]


def cost(work):
    charges = []
    work(charges.append)
    return sum(charges), max(charges)


def test_text_that_often_starts_like_a_secret_is_read_once():
    mask, line = Mask(["postgres"]), "GET /posts/1 200 postgres\n"
    few, _ = cost(lambda charge: mask.text(line * 8_000, charge))
    many, most = cost(lambda charge: mask.text(line * 80_000, charge))
    assert many < 11 * few
    assert most < 20_000
    stream = StreamMask(mask)
    assert stream.feed(line * 80_000) + stream.rest() == "GET /posts/1 200 ***\n" * 80_000


async def test_a_long_record_is_whole_and_masked_wherever_a_secret_stands(tmp_path):
    each = {"over": "{{.input.items}}", "node": "echo", "input": {"text": "{{.item}}"}, "concurrency": 1}
    items = ["plain"] * 1100 + ["a hidden word"] + ["plain"] * 600
    async with opened(tmp_path, {"all": pipeline({"id": "m", "map": each})}) as project:
        record = await project.run("all", {"items": items, "password": "hidden"})
    assert [step.output["result"] for step in record.steps[1:]] == [
        item.replace("hidden", "***") for item in items
    ]
