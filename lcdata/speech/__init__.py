"""Turn text that is still being written into ordered audio."""

from lcdata.speech.sentences import warm
from lcdata.speech.speaking import speak

__all__ = ["speak", "warm"]
