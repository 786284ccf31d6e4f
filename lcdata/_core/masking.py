"""Keeps secrets out of everything that leaves a run.

A secret is sought as it is, and as a URL or JSON would spell it. Text is searched in two stages. An index
of the last characters of each spelling gives the few that may be in a window of the text, and `str.find` then
locates those. So the cost is linear in the text and in the secrets, and no single call is long.
"""

import copy
import json
import re
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec

MASK = "***"
# A shorter secret is masked only as a whole value: inside text it would match ordinary words.
_SHORTEST_IN_TEXT = 4
# What a run's input may add.
MAX_SECRETS, MAX_SECRET_LENGTH = 1000, 100_000

_ANCHOR = 32  # how many characters at each end of a spelling are indexed
_WINDOW = 8192
_MAX_UNINDEXED = 16  # for so few patterns, `in` is quicker than an index
_MAX_GROWTH = 12  # a character takes up to so many in a spelling
_VALUE_COST = 32
_NEEDS_NO_ESCAPE = re.compile(r"[A-Za-z0-9_.~-]{1,256}")

# It is told the cost of work ahead, in characters, and may raise in order to stop it.
Charge = Callable[[int], None]
Span = tuple[int, int]


def _free(cost: int) -> None:
    pass


def _in_json(text: str) -> str:
    """Return the bytes that spell `text` in a JSON string, one character for each."""
    return msgspec.json.encode(text.encode(errors="replace").decode())[1:-1].decode("latin-1")


# Each works character by character, so the ends of a spelling can be had without the rest.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    partial(quote, safe="", errors="replace"),
    partial(quote_plus, errors="replace"),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
)


class _Spelling:
    """One way to write a secret. Its whole text is worked out only once one of its ends has been seen."""

    def __init__(self, secret: str, spell: Callable[[str], str]) -> None:
        self._secret, self._spell = secret, spell

    @cached_property
    def text(self) -> str:
        return self._spell(self._secret)


class _Index:
    """Finds which of a growing set of patterns occur in a text, at a cost that does not grow with the set.

    It is a q-gram filter. The grams that start at the first `step` offsets of each pattern are kept in a hash
    table, so only every `step`th gram of the text has to be looked up. Unlike an Aho-Corasick automaton, this
    needs no rebuilding when a pattern is added.
    """

    def __init__(self) -> None:
        self._patterns: set[str] = set()
        self._unindexed: list[str] = []
        # By step and gram size, and then by gram: its offset in a pattern, and that pattern's length.
        self._tables: dict[tuple[int, int], dict[str, tuple[tuple[int, int], ...]]] = {}

    def __copy__(self) -> "_Index":
        other = _Index()
        other._patterns, other._unindexed = self._patterns.copy(), self._unindexed.copy()
        other._tables = {shape: table.copy() for shape, table in self._tables.items()}
        return other

    def add(self, pattern: str) -> None:
        self._patterns.add(pattern)
        step, size = shape = _shape(pattern)
        new = [pattern]
        if shape not in self._tables:
            new += (other for other in self._unindexed if _shape(other) == shape)
            if len(new) < _MAX_UNINDEXED:
                self._unindexed.append(pattern)
                return
        table = self._tables.get(shape, {})
        for pattern in new:
            for offset in range(step):
                gram, place = pattern[offset : offset + size], (offset, len(pattern))
                if place not in (places := table.get(gram, ())):
                    table[gram] = (*places, place)
        if shape not in self._tables:  # both are replaced and not changed, since a thread may be searching
            self._tables = self._tables | {shape: table}
            self._unindexed = [other for other in self._unindexed if other not in new]

    def search(self, text: str) -> set[str]:
        found = set()
        for pattern in self._unindexed:
            if pattern in text:
                found.add(pattern)
        for (step, size), table in self._tables.items():
            for at in range(0, len(text) - size + 1, step):
                for offset, length in table.get(text[at : at + size], ()):
                    if (candidate := text[at - offset : at - offset + length]) in self._patterns:
                        found.add(candidate)
        return found


def _shape(pattern: str) -> tuple[int, int]:
    """Return the step and the gram size for a pattern, which is long enough to hold `step` such grams."""
    return (8, 9) if len(pattern) >= 16 else (4, 5) if len(pattern) >= 8 else (1, min(4, len(pattern)))


class Mask:
    """A growing set of secrets. A `copy.copy` is independent. One thread may read while another adds."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._whole: set[str] = set()
        self._longest = 0  # no spelling is longer
        self._by_head: dict[str, tuple[_Spelling, ...]] = {}
        self._by_tail: dict[str, tuple[_Spelling, ...]] = {}
        self._heads: list[str] = []  # sorted
        self._openings: set[str] = set()  # the first few characters of each head
        self._tails = _Index()  # as JSON spells them, like the keys of `_by_tail`
        self.add(list(secrets))

    def __copy__(self) -> "Mask":
        other = Mask.__new__(Mask)
        other._whole, other._longest = self._whole.copy(), self._longest
        other._by_head, other._by_tail = self._by_head.copy(), self._by_tail.copy()
        other._heads, other._openings = self._heads.copy(), self._openings.copy()
        other._tails = copy.copy(self._tails)
        return other

    def add(self, value: Any, bounded: bool = False) -> bool:
        """Add each string and number in `value`. Return False if it is `bounded` and passes a limit."""
        if isinstance(value, dict | list):
            return all(
                self.add(item, bounded) for item in (value.values() if isinstance(value, dict) else value)
            )
        if type(value) in (str, int, float) and (text := str(value)) and text not in self._whole:
            if bounded and (len(self._whole) >= MAX_SECRETS or len(text) > MAX_SECRET_LENGTH):
                return False
            self._whole.add(text)
            if len(text) < _SHORTEST_IN_TEXT:
                self._tails.add(_in_json(text))
            elif "\n" in text and len((bare := text.strip("\r\n")).replace("\r", "")) >= _SHORTEST_IN_TEXT:
                # A command's output loses its last line break, and its lines their carriage returns.
                self._add_spellings(text, _SPELLINGS[1:])
                for variant in {bare, bare.replace("\r\n", "\n"), bare.replace("\n", "\r\n")}:
                    self._add_spellings(variant, [str])
            else:
                self._add_spellings(text, [str] if _NEEDS_NO_ESCAPE.fullmatch(text) else _SPELLINGS)
        return True

    def update(self, other: "Mask") -> None:
        """Add the secrets of another mask."""
        self.add(other.beyond(self))

    def beyond(self, other: "Mask") -> list[str]:
        """Return the secrets that this mask has and the other lacks."""
        return list(self._whole - other._whole)

    def _add_spellings(self, secret: str, spellings: Iterable[Callable[[str], str]]) -> None:
        self._longest = max(self._longest, len(secret) * _MAX_GROWTH)
        if len(secret) <= 8 * _ANCHOR:
            texts = {spell(secret) for spell in spellings}
            ends = [(text, text, _Spelling(text, str)) for text in texts]
        else:
            first, last = secret[:_ANCHOR], secret[-_ANCHOR:]
            ends = [(spell(first), spell(last), _Spelling(secret, spell)) for spell in spellings]
        for head, tail, spelling in ends:
            head, tail = head[:_ANCHOR], _in_json(tail[-_ANCHOR:])[-_ANCHOR:]
            same_head, same_tail = self._by_head.get(head, ()), self._by_tail.get(tail, ())
            self._by_head[head], self._by_tail[tail] = (*same_head, spelling), (*same_tail, spelling)
            if not same_head:
                insort(self._heads, head)
                self._openings.add(head[:_SHORTEST_IN_TEXT])
            if not same_tail:
                self._tails.add(tail)

    def is_secret(self, text: str) -> bool:
        return text in self._whole

    def found_in(self, encoded: bytes, charge: Charge = _free) -> bool:
        """Test JSON bytes quickly. False means that `clean` would not change the value that they spell."""
        if not self._whole:
            return False
        if len(encoded) <= _WINDOW:
            return bool(self._tails.search(encoded.decode("latin-1")))
        for start in range(0, len(encoded), _WINDOW):
            charge(_WINDOW)
            window = encoded[start : start + _WINDOW + _ANCHOR]
            if self._tails.search(window.decode("latin-1")):
                return True
        return False

    def clean(self, value: Any, charge: Charge = _free) -> Any:
        """Return a copy of a JSON value with its secrets masked, in keys too."""
        charge(_VALUE_COST)
        if isinstance(value, dict):
            return {self.text(key, charge): self.clean(item, charge) for key, item in value.items()}
        if isinstance(value, list):
            return [self.clean(item, charge) for item in value]
        if type(value) in (str, int, float) and str(value) in self._whole:
            return MASK
        return self.text(value, charge) if isinstance(value, str) else value

    def text(self, text: str, charge: Charge = _free) -> str:
        """Return the text with `MASK` in the place of each secret, or of several that overlap."""
        if len(text) <= _WINDOW and not self._tails.search(_in_json(text)):
            charge(len(text))
            return text
        return _cover(text, self._spans(text, charge), 0, len(text))[0]

    def _spans(self, text: str, charge: Charge) -> Iterator[Span]:
        """Yield where the secrets are, in order, with those that overlap merged."""
        spans: list[Span] = []
        searched: dict[str, int] = {}  # where the search for each spelling goes on
        for end in range(_WINDOW, len(text) + _WINDOW, _WINDOW) if self._by_tail else ():
            charge(_WINDOW)
            tails = self._tails.search(_in_json(text[max(0, end - _WINDOW - _ANCHOR) : end]))
            sought = set()
            for tail in tails:
                for spelling in self._by_tail.get(tail, ()):
                    sought.add(spelling.text)
                    charge(len(spelling.text))
            found = []
            for form in sought:  # each occurrence that ends in this window
                at = max(searched.get(form, 0), end - _WINDOW - len(form) + 1)
                while (at := text.find(form, at, end)) >= 0:
                    found.append((at, at := at + len(form)))
                    searched[form] = at
            charge(len(found) * _VALUE_COST)
            for start, stop in sorted(found):
                while spans and start < spans[-1][1]:
                    earlier = spans.pop()
                    start, stop = min(start, earlier[0]), max(stop, earlier[1])
                spans.append((start, stop))
        for span in spans:
            charge(_VALUE_COST)
            yield span

    def _unfinished(self, text: str, charge: Charge) -> int:
        """Return where four or more characters of a secret may have come, and the rest not yet."""
        for at in range(max(0, len(text) - self._longest), len(text) - _SHORTEST_IN_TEXT + 1):
            if text[at : at + _SHORTEST_IN_TEXT] in self._openings:
                charge(_VALUE_COST)
                head, length = text[at : at + _ANCHOR], len(text) - at
                if length < _ANCHOR:
                    if self._continues(head):
                        return at
                elif any(len(spelling.text) > length for spelling in self._by_head.get(head, ())):
                    return at
        return len(text)

    def _continues(self, text: str) -> bool:
        """Return whether `text` is the start of a longer head."""
        at = bisect_left(self._heads, text + "\0")
        return at < len(self._heads) and self._heads[at].startswith(text)


def _cover(text: str, spans: Iterable[Span], start: int, end: int) -> tuple[str, int]:
    """Mask the text from `start` to `end`. Also return where that stopped: a secret may reach past `end`."""
    blocks, pieces = [], []
    for first, last in spans:
        if first >= end:
            break
        if last > start:
            pieces.append(text[start:first] + MASK)
            start = last
            if len(pieces) == _WINDOW:
                blocks.append("".join(pieces))
                pieces.clear()
    return "".join([*blocks, *pieces, text[start:end]]), max(start, end)


class StreamMask:
    """Masks text that comes in pieces, where a secret may be split between them.

    Text is held back only while it matches the first four or more characters of a secret. So ordinary text
    passes piece for piece, and at most three characters of a secret get out.
    """

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._recent = ""  # a secret may start in it
        self._sent = 0  # how much of that has left

    def feed(self, piece: str, last: bool = False, charge: Charge = _free) -> str:
        """Return what may leave now. If `charge` raises, the stream is as it was."""
        mask, text = self._mask, self._recent + piece
        if not mask._heads:
            self._recent = text[1 - _SHORTEST_IN_TEXT :]
            self._sent = len(self._recent)
            return piece
        charge(len(piece))
        held = len(text) if last else self._hold_from(text, charge)
        ready, sent = "", self._sent
        if held > 0:
            found = len(text) > _WINDOW or mask._tails.search(_in_json(text))
            ready, sent = (
                _cover(text, mask._spans(text, charge), sent, held)
                if found
                else (text[sent:held], max(sent, held))
            )
        keep = max(0, min(held, len(text) - _SHORTEST_IN_TEXT + 1))
        self._recent, self._sent = text[keep:], sent - keep
        return ready

    def rest(self) -> str:
        """At the end, return what was held back and turned out to be no secret."""
        return self.feed("", last=True)

    def _hold_from(self, text: str, charge: Charge) -> int:
        return self._mask._unfinished(text, charge)


class LineMask(StreamMask):
    """Masks lines that come one by one, where a secret may take several. Such lines leave as one."""

    def __init__(self, mask: Mask) -> None:
        super().__init__(mask)
        self._partial = ""  # the start of a line whose end is held back

    def lines(self, line: str, charge: Charge = _free) -> list[str]:
        """Take a line without its line break, and return those that may leave now."""
        *whole, self._partial = (self._partial + self.feed(line + "\n", False, charge)).rsplit(
            "\n",
            1 if "\n" in line else -1,  # several lines that came as one stay together
        )
        return whole

    def last_lines(self) -> list[str]:
        """At the end, return the lines that were held back."""
        rest, self._partial = self._partial + self.rest(), ""
        return rest.removesuffix("\n").split("\n") if rest else []

    def _hold_from(self, text: str, charge: Charge) -> int:
        # A secret's first line may be as short as "{", and has to wait like a longer one.
        held = self._mask._unfinished(text, charge)
        starts = range(max(0, len(text) - _SHORTEST_IN_TEXT + 1), min(held, len(text) - 1))
        return next((at for at in starts if self._mask._continues(text[at:])), held)
