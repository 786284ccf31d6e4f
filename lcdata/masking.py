"""Keeps secrets out of everything that leaves a run."""

import json
from collections.abc import Iterable
from itertools import chain, groupby
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec

MASK = "***"
# A shorter secret is masked only as a whole value: inside text it would match ordinary words.
_SHORTEST_IN_TEXT = 4
# Every secret is sought in every event, so what input may add is bounded.
MOST_SECRETS, LONGEST_SECRET = 1000, 100_000


class Mask:
    """A growing set of secrets. Growth rebinds its parts, so a `copy.copy` is independent and cheap."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._whole: frozenset[str] = frozenset()
        self._by_length: dict[int, frozenset[str]] = {}  # the forms sought in text, the longest first
        self._in_text: tuple[str, ...] = ()  # the same in a row, which a stream reads for every piece
        self._in_json: dict[bytes, str] = {}  # each form, by how JSON spells it
        self.add(list(secrets))

    def add(self, value: Any, bounded: bool = False) -> bool:
        """False if it is `bounded`, and not all of the value fitted."""
        if isinstance(value, dict | list):
            return all(
                self.add(item, bounded) for item in (value.values() if isinstance(value, dict) else value)
            )
        if type(value) in (str, int, float) and (text := str(value)) and text not in self._whole:
            if bounded and (len(self._whole) >= MOST_SECRETS or len(text) > LONGEST_SECRET):
                return False
            self._whole |= {text}
            forms = {text}
            if len(text) >= _SHORTEST_IN_TEXT:
                forms |= {quote(text, safe=""), quote_plus(text), json.dumps(text)[1:-1]}
                forms.add(json.dumps(text, ensure_ascii=False)[1:-1])
                self._seek(forms)
            self._in_json = self._in_json | {msgspec.json.encode(form)[1:-1]: form for form in forms}
        return True

    def _seek(self, forms: Iterable[str]) -> None:
        by_length = dict(self._by_length)
        for length, alike in groupby(sorted(forms, key=len), len):
            by_length[length] = by_length.get(length, frozenset()).union(alike)
        self._by_length = dict(sorted(by_length.items(), reverse=True))
        self._in_text = tuple(chain.from_iterable(self._by_length.values()))

    def is_secret(self, text: str) -> bool:
        return text in self._whole

    def found_in(self, encoded: bytes) -> bool:
        """A quick test on JSON bytes. False means that `clean` would change nothing."""
        for form in self._in_json:  # noqa: SIM110 (a generator costs more than the search, on every event)
            if encoded.find(form) >= 0:  # `in` first tries it as an int, which takes longer
                return True
        return False

    def only_in(self, encoded: bytes) -> "Mask":
        """The same for the value in these JSON bytes, and quicker if there are many secrets."""
        fewer = Mask()
        fewer._whole = self._whole
        fewer._in_json = {key: form for key, form in self._in_json.items() if encoded.find(key) >= 0}
        fewer._seek(form for form in fewer._in_json.values() if len(form) >= _SHORTEST_IN_TEXT)
        return fewer

    def clean(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self.clean(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.clean(item) for item in value]
        if type(value) in (str, int, float) and str(value) in self._whole:
            return MASK
        return self.text(value) if isinstance(value, str) else value

    def text(self, text: str) -> str:
        for length, forms in self._by_length.items():
            if (places := len(text) - length + 1) < len(forms):  # then it is quicker to try each place
                forms = forms.intersection(text[at : at + length] for at in range(places))
            for form in sorted(forms):
                text = text.replace(form, MASK)
        return text


class StreamMask:
    """Masks text that comes in pieces, where a secret may be split between them.

    Text is held back only while it matches the first four or more characters of a secret. So ordinary text
    passes piece for piece, and at most three characters of a secret get out.
    """

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._recent = ""  # a secret may start in it
        self._sent = 0  # how much of that has left

    def feed(self, piece: str, last: bool = False) -> str:
        forms = self._mask._in_text
        text, sent, ready = self._recent + piece, self._sent, ""
        position = 0
        while starts := [at for form in forms if (at := text.find(form[:_SHORTEST_IN_TEXT], position)) >= 0]:
            start = min(starts)
            if not last and any(
                len(form) > len(text) - start and form.startswith(text[start:]) for form in forms
            ):
                self._recent, self._sent = text[start:], max(0, sent - start)
                return ready + text[sent:start]
            position = start + 1
            if found := next((form for form in forms if text.startswith(form, start)), None):
                ready += text[sent:start] + MASK
                sent = position = start + len(found)
        self._recent = text[max(position, len(text) - _SHORTEST_IN_TEXT + 1) :]
        self._sent = len(self._recent)
        return ready + text[sent:]

    def rest(self) -> str:
        """At the end: what was held back, and turned out to be no secret."""
        return self.feed("", last=True)
