"""What one render may spend.

All that is spent is also reported to `charge`, so a large render under `compute` leaves the event loop and
can be cancelled. Whatever can multiply its input asks for `room` first, so that the memory is never taken.
"""

import math
from typing import Any

from lcdata._core.offload import ITEM_COST, charge
from lcdata.templates.printing import MAX_CHARACTERS, TOO_MUCH_TEXT, to_text

MAX_STEPS = 4_000_000
MAX_BITS = 4096
CHARACTERS_PER_STEP = 64

TOO_MUCH_WORK = f"the template takes more than {MAX_STEPS:,} steps; loop over less, or use a map step"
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
        charge(steps * ITEM_COST + characters)

    def room(self, characters: int) -> None:
        if characters > self.characters:
            raise ValueError(TOO_MUCH_TEXT)
        charge(characters)

    def read(self, value: Any) -> str:
        """The value as text, with one pass over it paid for."""
        text = value if type(value) is str else to_text(value)
        charge(len(text))
        self.spend(1 + len(text) // CHARACTERS_PER_STEP, 0 if text is value else len(text))
        return text


def bounded(number: Any) -> Any:
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError(TOO_LARGE)
    if isinstance(number, int) and number.bit_length() > MAX_BITS:
        raise ValueError(TOO_LARGE)
    return number
