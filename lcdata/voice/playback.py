"""Tracks how much of a reply the user has heard, in seconds and in words. The caller supplies the time."""

import re
from dataclasses import dataclass

_CHARS_PER_SECOND = 15
_END_TOLERANCE = 0.1  # a client's last report may fall short of the end by this many seconds
# Scripts without spaces have a word in every character or two.
_WORD = re.compile(r"\s*(?:[\u2e80-\u9fff]|[^\s\u2e80-\u9fff]+)")


@dataclass
class _Sentence:
    path: str  # of the step that spoke it
    end: int  # in that step's text
    seconds: float = 0


class Playback:
    def __init__(self) -> None:
        self.sent = 0.0  # seconds
        self.reported: float | None = None
        self.finished: set[str] = set()  # steps whose audio has all been sent
        self._sentences: list[_Sentence] = []
        self._ends_at = float("-inf")
        self._stopped_at = float("inf")

    def add(self, path: str, end: int, seconds: float, now: float) -> None:
        """Record audio that was sent for the sentence that ends at offset `end` of the step's text."""
        if not self._sentences or (self._sentences[-1].path, self._sentences[-1].end) != (path, end):
            self._sentences.append(_Sentence(path, end))
        self._sentences[-1].seconds += seconds
        self.sent += seconds
        self._ends_at = max(self._ends_at, now) + seconds

    def stop(self, now: float) -> None:
        self._stopped_at = min(self._stopped_at, now)

    def position(self, now: float) -> float:
        """Return the seconds played: as the client reported, or else assuming audio plays as it is sent."""
        if self.reported is not None:
            return self.sent if self.reported > self.sent - _END_TOLERANCE else self.reported
        return self.sent - max(0, self._ends_at - min(now, self._stopped_at))

    def is_playing(self, now: float) -> bool:
        return self.position(now) < self.sent

    def heard(self, texts: dict[str, str], now: float) -> str:
        """Return the part of `texts` (by step path) that was played. A cut sentence counts in proportion."""
        remaining, starts, heard = self.position(now) + 1e-9, dict[str, int](), dict[str, str]()
        for index, sentence in enumerate(self._sentences, 1):
            text = texts[sentence.path][starts.get(sentence.path, 0) : sentence.end]
            starts[sentence.path], seconds = sentence.end, sentence.seconds
            if index == len(self._sentences) and sentence.path not in self.finished:
                # More of its audio may have been due.
                seconds = max(seconds, len(text) / _CHARS_PER_SECOND)
            if remaining < seconds:
                played_chars = len(text) * remaining / seconds
                word_ends = (word.end() for word in _WORD.finditer(text) if word.end() <= played_chars)
                text = text[: max(word_ends, default=0)]
            heard[sentence.path] = heard.get(sentence.path, "") + text
            if (remaining := remaining - seconds) <= 0:
                break
        return " ".join(text.strip() for text in heard.values()).strip()
