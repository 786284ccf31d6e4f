"""What one render may spend. A render never yields, so this is all that protects the event loop.

Whatever can multiply its input asks for `room` first, so that the memory is never taken.
"""

import math
from typing import Any

from lcdata.templates.printing import to_text

MAX_STEPS = 4_000_000
MAX_CHARACTERS = 128_000_000
MAX_BITS = 4096
CHARACTERS_PER_STEP = 64

TOO_MUCH_WORK = f"the template takes more than {MAX_STEPS:,} steps; loop over less, or use a map step"
TOO_MUCH_TEXT = f"the template makes more than {MAX_CHARACTERS:,} characters; give it less data"
TOO_LARGE = f"the number is not finite, or needs more than {MAX_BITS} bits; use smaller numbers"


class Budget:
    __slots__ = ("characters", "steps")

    def __init__(self) -> None:
        self.steps = MAX_STEPS
        self.characters = MAX_CHARACTERS

    def spend(self, steps: int, characters: int = 0) -> None:
        self.steps -= steps
        self.characters -= characters
        if self.steps < 0:
            raise ValueError(TOO_MUCH_WORK)
        if self.characters < 0:
            raise ValueError(TOO_MUCH_TEXT)

    def room(self, characters: int) -> None:
        if characters > self.characters:
            raise ValueError(TOO_MUCH_TEXT)

    def read(self, value: Any) -> str:
        """The value as text, with one pass over it paid for."""
        text = value if type(value) is str else to_text(value)
        self.spend(1 + len(text) // CHARACTERS_PER_STEP, 0 if text is value else len(text))
        return text


def bounded(number: Any) -> Any:
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError(TOO_LARGE)
    if isinstance(number, int) and number.bit_length() > MAX_BITS:
        raise ValueError(TOO_LARGE)
    return number
