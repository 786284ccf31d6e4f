"""What the callers say. The texts and their labels are model-labelled: no person has checked them.

A line is "what the agent said > what the caller says", and | is a pause in mid-sentence.
"""

from dataclasses import dataclass
from types import ModuleType

from turn_taking import held_out, tuning_dental, tuning_general, tuning_mixed, tuning_services, tuning_varied

VOICES = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")
OPENING = "How can I help?"
REPLY = "We are open from eight until five on weekdays, and the car park is behind the building."
_PARTS = (tuning_dental, tuning_general, tuning_mixed, tuning_varied, tuning_services, held_out)


@dataclass(frozen=True)
class Case:
    kind: str  # "sentence", "answer", or, over the reply, "backchannel", "cough" or "interruption"
    text: str
    question: str = ""
    seed: int = 0

    @property
    def voice(self) -> str:
        return VOICES[self.seed % len(VOICES)]


def halves() -> tuple[list[Case], list[Case]]:
    """Return the cases for tuning, and those that are reported."""
    return [case for part in _PARTS[:-1] for case in cases_of(part)], cases_of(held_out)


def cases_of(half: ModuleType) -> list[Case]:
    lines = (line.rpartition(" > ") for line in half.SENTENCES.strip().splitlines())
    rows = [("sentence", text, question or OPENING) for question, _, text in lines]
    rows += [("answer", f"{word}.", asked) for asked, words in half.ANSWERS.items() for word in words.split()]
    rows += [("backchannel", f"{text}.", "") for text in half.BACKCHANNELS]
    rows += [("interruption", f"{text}.", "") for text in half.INTERRUPTIONS]
    rows += [("cough", "", "")] * half.COUGHS
    return [Case(*row, seed) for seed, row in enumerate(rows, 1000 * _PARTS.index(half))]
