"""Split text into sentences while it is still arriving. Pure: no clock, no I/O.

Invariants:
- `next` decides only what later text cannot change, so its sentences do not depend on how the text was split
  into pieces. What it cannot decide yet, it offers as `tentative`, or in part through `take_clause`.
- `_text` starts where the current sentence starts, at offset `_offset` of the whole; before `_scan` it holds
  no sentence end.
- One call looks at no more than `max_chars` characters, so the work is linear and comes in small steps.
"""

import re
from collections import deque
from typing import NamedTuple

import sentencex

from lcdata.audio.markdown import BLOCK, MAYBE_BLOCK, SPAN, spoken_text

_FULL_STOPS = "。！？｡।॥؟۔።။។"  # these need no space after them, and mean nothing else
_MARKS = f".!?…{_FULL_STOPS}"
_CLOSERS = "\"'”’»)）」』】*_~"
_SLICE = 1024

# The look-ahead lets the regex engine pass over plain text quickly.
_TOKEN = re.compile(
    rf"(?=[<\[`\n|{_MARKS}])(?:(?P<span>{SPAN})|\n|\||(?P<mark>[{_MARKS}]++)(?:[{_CLOSERS}]|</\w+>)*+)"
)
_SPAN = re.compile(SPAN)
_OPEN_END = re.compile(r"(?:<(?:/\w*)?)?\Z")
_NEXT_WORD = re.compile(r"[^\w\n]*+(\w{0,20})")
_AMBIGUOUS = re.compile(r"(?:\d\.|(?<![\w'’])[^\W\d]\.|\.\.|…)\Z")
# A mark that may be inside a price, a time, a phone number or an address. Only the next character can tell.
_UNFINISHED = re.compile(
    r"(?:[$€£¥₹] ?[\d,]*+\.|\d ?[ap]\.|\d{3}\.\d{3}\.|(?:://|\bwww(?=\.)|\w@)[!-~]*[.?!])\Z", re.IGNORECASE
)
# A space that may be inside one of those, as in "8:05 pm".
_NUMBER_SPACE = re.compile(r"(?<=\d) |(?<=\d\)) |(?<=[A-Z$€£¥₹]) (?=\d)")
_TRAILING_MARKS = re.compile(f"[{_MARKS}{_CLOSERS}]*")
_CLAUSE = re.compile(r"(?s).*(?:[,;:.!?](?=\s)|[，、；：—])")
_WORDS = re.compile(r"(?s).*\S(?=\s)")
# Where a voice may pause early. A digit after the mark may belong to what is before it, as in "May 3, 2027".
_PAUSE = re.compile(r"[,;:](?=\s+[^\W\d])|[，；]")
_ENGLISH_PAUSE = re.compile(
    rf"{_PAUSE.pattern}|(?<=[^\W\d])(?<!hundred)(?<!thousand)"
    r"(?=\s(?:although|and|because|but|if|unless|until|when|where|which|while)\s)"
)
# A shorter clause would end before the rest of its sentence is ready. A CJK character counts as half a word.
_SHORTEST_CLAUSE = re.compile(r"(?:\S++\s++){2}\S|[\u2e80-\u9fff]{6}")


class Sentence(NamedTuple):
    text: str  # the text to speak; empty if there is nothing to pronounce
    end: int  # offset in the original text
    likely: bool = True  # false for a tentative sentence that should be spoken only after a pause


def warm() -> None:
    """Build sentencex's tables now, rather than in the first reply. Blocks."""
    sentencex.segment("en", "Ask Dr. Lee. Then go.")


class SentenceSplitter:
    def __init__(self, language: str = "en", max_chars: int = 400) -> None:
        self.tentative: Sentence | None = None
        self.done = False
        self._language = re.split("[-_]", language.lower())[0]
        self._max_chars = max(1, max_chars)
        self._unread: deque[str] = deque()
        self._closed = False
        self._text = ""
        self._offset = 0
        self._scan = 0
        self._starts_line = True  # the current sentence starts a line
        self._new_line = True  # `_scan` is at the start of a line of unknown kind
        self._block = False  # the end of this line ends a sentence
        self._accepted = False  # the last sentence was tentative, so more punctuation may follow

    def feed(self, piece: str) -> None:
        """Add text; an empty piece is the end."""
        self._closed = not piece
        for start in range(0, len(piece), _SLICE):
            self._unread.append(piece[start : start + _SLICE])

    def next(self) -> Sentence | None:
        """Return the next certain sentence, or None if more text is needed."""
        self.tentative = None
        while self._unread and len(self._text) <= self._max_chars:
            self._text += self._unread.popleft()
        is_open = self._scan and not (self._new_line or self._closed) and len(self._text) <= self._max_chars
        if is_open and not _TOKEN.search(self._text, self._scan):  # most pieces only add a word
            self._scan = len(self._text)
            return None
        window = self._text[: self._max_chars]
        full = len(self._text) > self._max_chars
        last = self._closed and not full
        end = self._gap_length(window) or self._find_end(window, last)
        if end:
            return self._take(end)
        if full:
            return self._take(_forced_end(self._text[: self._max_chars + 1]))
        self.done = last
        return self._take(len(window)) if last else None

    def accept(self) -> None:
        """End the sentence at `tentative`, whatever follows."""
        assert self.tentative
        self._take(self.tentative.end - self._offset)
        self._accepted = True

    def take_clause(self) -> Sentence | None:
        """After `next` has returned None, cut the unfinished sentence at its first clause, if it has one."""
        if self.tentative or self._new_line:
            return None
        masked = _mask_spans(self._text)
        pauses = _ENGLISH_PAUSE if self._language == "en" else _PAUSE
        shortest = _SHORTEST_CLAUSE.search(masked)
        pause = shortest and pauses.search(masked, shortest.end())
        if not pause or pause.end() > self._scan:
            return None
        return self._take(pause.end())

    def _gap_length(self, window: str) -> int:
        """Return the length of the white space or leftover punctuation before the next sentence."""
        if self._scan or not window:
            return 0
        if self._accepted and (marks := _TRAILING_MARKS.match(window)) and marks[0]:
            return marks.end()
        self._accepted = False
        return len(window) - len(window.lstrip())

    def _find_end(self, window: str, last: bool) -> int:
        while True:
            if self._new_line:
                if not last and MAYBE_BLOCK.match(window, self._scan):
                    # A number and a dot may open a list, or be the whole answer.
                    self._propose(self._scan or (len(window) if window.endswith(".") else 0), likely=False)
                    return 0
                block = BLOCK.match(window, self._scan)
                if block and self._scan:
                    return self._scan
                self._new_line, self._block = False, bool(block)
                self._scan = block.end() if block else self._scan
            token = _TOKEN.search(window, self._scan)
            if not token:
                self._scan = len(window)
                return 0
            self._scan = token.start()
            if token["mark"]:
                ends = self._is_boundary(window, token, last)
                if ends is not False:
                    return token.end() if ends else 0
            elif token["span"] and token.end() == len(window):
                if not last:
                    return 0
                if token[0][-1] not in "`>)]":  # it never closed, so it was plain text
                    self._scan += 1
                    continue
            elif token[0] == "|":
                self._block = True
            elif token[0] == "\n":
                if self._block:
                    return token.end()
                self._new_line = True
            self._scan = token.end()

    def _is_boundary(self, window: str, token: re.Match[str], last: bool) -> bool | None:
        """Return whether this mark ends the sentence, or None if more text is needed."""
        mark, end = token["mark"], token.end()
        before = window[max(0, token.start() - 40) : token.end("mark")]
        undecided = not last and _OPEN_END.match(window, end)
        following = window[end : end + 1]
        if mark[-1] in _FULL_STOPS:
            likely = True
        elif undecided or following.isspace() or following == "<" or not following.isascii():
            unspaced = mark == "." and following.isalpha()
            likely = not (unspaced or _AMBIGUOUS.search(before[-3:])) and self._splits_before(before, "Xyz")
        else:
            return False
        if undecided:
            if not _UNFINISHED.search(window, max(0, end - 100), end):
                self._propose(end, likely)
            return None
        if likely:
            return True
        word = _NEXT_WORD.match(window, end)
        assert word
        ends = not word[1] or self._splits_before(before, word[1])
        if last or word.end() < len(window):
            return ends
        if ends:  # so far: "Dr. The" ends a sentence, but it may become "Dr. Theo"
            self._propose(end, likely=False)
        return None

    def _splits_before(self, before: str, word: str) -> bool:
        # sentencex knows no markdown, and refuses lone surrogates.
        text = f"{before} {word}".replace("*", "").replace("_", " ").encode(errors="replace").decode()
        parts: list[str] = sentencex.segment(self._language, text)
        return len(parts) > 1 and parts[-1].strip() == word.replace("_", " ").strip()

    def _sentence(self, end: int, likely: bool = True) -> Sentence:
        source = self._text[:end].rstrip()
        return Sentence(source and spoken_text(source, self._starts_line), self._offset + len(source), likely)

    def _propose(self, end: int, likely: bool) -> None:
        self.tentative = self._sentence(end, likely) if end else None

    def _take(self, end: int) -> Sentence:
        sentence = self._sentence(end)
        source, self._text = self._text[:end], self._text[end:]
        kept = len(source.rstrip())
        self._new_line = self._starts_line = "\n" in source[kept:] or (self._starts_line and not kept)
        self._offset += end
        self._scan = 0
        self.tentative = None
        return sentence


def _mask_spans(text: str) -> str:
    return _SPAN.sub(lambda span: "x" * len(span[0]), text)


def _forced_end(text: str) -> int:
    """Return where to cut overlong `text`: at a clause, else at a space, and outside any span or number."""
    limit = len(text) - 1
    masked = _mask_spans(text)
    for view in (_NUMBER_SPACE.sub("x", masked), masked, text):
        if (clause := _CLAUSE.match(view, 0, limit)) and clause.end() > limit // 4:
            return clause.end()
        if words := _WORDS.match(view):
            return words.end()
    return limit
