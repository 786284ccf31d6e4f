"""Keeps secrets out of everything that leaves a run."""

import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec

MASK = "***"
# A shorter secret is masked only as a whole value: inside text it would match ordinary words.
_SHORTEST_IN_TEXT = 4


class Mask:
    """A growing set of secrets. Growth rebinds the tuples, so a `copy.copy` is independent and cheap."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._whole: frozenset[str] = frozenset()
        self._in_text: tuple[str, ...] = ()
        self._in_json: tuple[bytes, ...] = ()
        self.add(list(secrets))

    def add(self, value: Any) -> None:
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self.add(item)
        elif type(value) in (str, int, float) and (text := str(value)) and text not in self._whole:
            self._whole |= {text}
            forms = {text}
            if len(text) >= _SHORTEST_IN_TEXT:
                forms |= {quote(text, safe=""), quote_plus(text), json.dumps(text)[1:-1]}
                forms.add(json.dumps(text, ensure_ascii=False)[1:-1])
                self._in_text = tuple(sorted({*self._in_text, *forms}, key=len, reverse=True))
            self._in_json += tuple(msgspec.json.encode(form)[1:-1] for form in forms)

    def found_in(self, encoded: bytes) -> bool:
        """A quick test on JSON bytes. False means that `clean` would change nothing."""
        for form in self._in_json:  # noqa: SIM110 (a generator costs more than the search, on every event)
            if form in encoded:
                return True
        return False

    def clean(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self.clean(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.clean(item) for item in value]
        if type(value) in (str, int, float) and str(value) in self._whole:
            return MASK
        return self.text(value) if isinstance(value, str) else value

    def text(self, text: str) -> str:
        for form in self._in_text:
            text = text.replace(form, MASK)
        return text
