"""What the paced providers say, and when. The caller checks each reply against it."""

FIRST_TOKEN, TOKEN_GAP = 0.2, 0.04
HEARING = 0.1
FIRST_AUDIO, AUDIO_GAP = 0.1, 0.05
RATE = 24000
SENTENCES, CHUNKS, CHUNK_SAMPLES = 3, 3, 4800
_PARTS = ("first", "second", "third")


def question(turn: int) -> bytes:
    """A second of a constant level, which names the turn and survives resampling."""
    return turn.to_bytes(2, "little") * RATE


def turn_of(upload: bytes) -> int:
    middle = upload.index(b"RIFF") + 16000
    return int.from_bytes(upload[middle : middle + 2], "little")


def tokens(turn: int) -> list[str]:
    words = [
        word
        for part in _PARTS
        for word in (" Turn", f" {turn}", " has", " its", f" {part}", " part", " here", ".")
    ]
    return [words[0].lstrip(), *words[1:]]


FIRST_STOP = tokens(0).index(".")


def chunk(sentence: str) -> bytes:
    """Every sample names the turn and the sentence, so lost, late or reordered audio shows."""
    words = sentence.split()
    value = (int(words[1]) * SENTENCES + _PARTS.index(words[4])) % 32000 + 1
    return value.to_bytes(2, "little") * CHUNK_SAMPLES


def audio(turn: int) -> bytes:
    return b"".join(chunk(sentence) * CHUNKS for sentence in "".join(tokens(turn)).split(".")[:-1])


def floor(spoken: bool) -> float:
    """The earliest first audio: the first sentence's full stop, and then the voice's own delay."""
    return HEARING * spoken + FIRST_TOKEN + FIRST_STOP * TOKEN_GAP + FIRST_AUDIO
