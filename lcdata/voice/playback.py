"""How much of a reply the person has heard, and which words those are. It is told the time."""

import re
from dataclasses import dataclass

_CHARACTERS_A_SECOND = 15
_SLACK = 0.1  # a client's last report may fall short of the end by this many seconds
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
        self._runs_out_at = float("-inf")
        self._stopped_at = float("inf")

    def add(self, path: str, end: int, seconds: float, now: float) -> None:
        if not self._sentences or (self._sentences[-1].path, self._sentences[-1].end) != (path, end):
            self._sentences.append(_Sentence(path, end))
        self._sentences[-1].seconds += seconds
        self.sent += seconds
        self._runs_out_at = max(self._runs_out_at, now) + seconds

    def stop(self, now: float) -> None:
        self._stopped_at = min(self._stopped_at, now)

    def position(self, now: float) -> float:
        """By the client's report, or else as if each piece began to play when it was sent."""
        if self.reported is not None:
            return self.sent if self.reported > self.sent - _SLACK else self.reported
        return self.sent - max(0, self._runs_out_at - min(now, self._stopped_at))

    def is_playing(self, now: float) -> bool:
        return self.position(now) < self.sent

    def heard(self, texts: dict[str, str], now: float) -> str:
        """`texts` is what each step was given to say. A sentence that was cut gives its share of words."""
        left, starts, heard = self.position(now) + 1e-9, dict[str, int](), dict[str, str]()
        for index, sentence in enumerate(self._sentences, 1):
            text = texts[sentence.path][starts.get(sentence.path, 0) : sentence.end]
            starts[sentence.path], seconds = sentence.end, sentence.seconds
            if index == len(self._sentences) and sentence.path not in self.finished:
                seconds = max(
                    seconds, len(text) / _CHARACTERS_A_SECOND
                )  # more of its audio may have been due
            if left < seconds:
                said = len(text) * left / seconds
                text = text[
                    : max((word.end() for word in _WORD.finditer(text) if word.end() <= said), default=0)
                ]
            heard[sentence.path] = heard.get(sentence.path, "") + text
            if (left := left - seconds) <= 0:
                break
        return " ".join(text.strip() for text in heard.values()).strip()
