"""Limits on the work and output of one render.

All work is also reported to `charge`, so that a large render under `compute` moves to a thread and can be
cancelled. An operation that can multiply its input calls `require_room` before it allocates.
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

    def require_room(self, characters: int) -> None:
        if characters > self.characters:
            raise ValueError(TOO_MUCH_TEXT)
        charge(characters)

    def read(self, value: Any) -> str:
        """Return the value as text, and charge for one pass over it."""
        text = value if type(value) is str else to_text(value)
        charge(len(text))
        self.spend(1 + len(text) // CHARACTERS_PER_STEP, 0 if text is value else len(text))
        return text


def check_number(number: Any) -> Any:
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError(TOO_LARGE)
    if isinstance(number, int) and number.bit_length() > MAX_BITS:
        raise ValueError(TOO_LARGE)
    return number
