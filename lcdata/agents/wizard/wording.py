"""Reads the words of a request, without a model. The rules know English alone."""

import re
from collections.abc import Container

_WORD = re.compile(r"[^\W_]+")
_COMMON = frozenset(
    _WORD.findall(
        "a an the and or of to for in on at by with from into as is are be it its i me my we our you your "
        "they them their that this these those which who what where when then also each one another other "
        "about agent assistant bot member pipeline step make create build want need should can please "
        "all any has have own s d up go goes so if route"
    )
)
_OPENING = re.compile(
    r"^[^,.:;]{0,80}?\b(?:agent|assistant|bot|chatbot|team|pipeline|workflow)\b"
    r"(?: (?:that|which|who|to|with|where|of|for)\b|\s*:)\s*",
    re.IGNORECASE,
)
_BETWEEN_PARTS = re.compile(
    r"(?:[,;:.](?:\s+|$)|\s+(?=then |after that ))(?:(?:and|or|then|finally|next|after that|lastly),? )*"
    r"|\s+and (?:then |finally )|\s+and (?=(?:an?|one|another|\w+[^s\W]s) \w)",
    re.IGNORECASE,
)
_ITEM = r"[\w'/-]+(?: (?!(?:and|or|to|about|into)\b)[\w'/-]+){0,2}"
_OPTIONS = re.compile(
    r"(?:\b(?:to|about|between|among|as|into|either|is|for|handles?)|:) (?!(?:either|about|one of) )"
    rf"((?:{_ITEM}, )*{_ITEM},? or {_ITEM}|(?:{_ITEM}, )+{_ITEM},? and {_ITEM})",
    re.IGNORECASE,
)


def words(text: str) -> list[str]:
    """Return the words that carry meaning, in lower case."""
    return [word for word in _WORD.findall(text.casefold()) if word not in _COMMON]


def stems(text: str) -> set[str]:
    """Return the starts of the words, so that "writes", "writer" and "writing" are alike."""
    return {word.removesuffix("s")[:4] for word in words(text)}


def has(pattern: str, text: str) -> bool:
    """Return whether whole words of the text match the pattern, in any case."""
    return bool(re.search(rf"\b(?:{pattern})\b", text, re.IGNORECASE))


def purpose_of(request: str) -> str:
    """Return the request without an opening such as "Make an agent that"."""
    return _OPENING.sub("", request) or request


def parts_of(request: str) -> list[str]:
    """Return the clauses, or the items of a list, that say what an agent is to do."""
    return [part.strip(" ?!") for part in _BETWEEN_PARTS.split(purpose_of(request)) if words(part)]


def options_in(request: str) -> list[str]:
    """Return the items of a list such as "to billing, repairs or sales"."""
    found = _OPTIONS.search(request)
    return [item for item in re.split(r",? (?:or|and) |, ", found[1]) if words(item)] if found else []


def identifier(text: str, taken: Container[str] = (), otherwise: str = "member") -> str:
    """Return a short id, made of the text's first words, that is not taken."""
    plain = [word for word in words(text) if word.isascii() and word[0].isalpha()]
    base = "_".join(plain[:3])[:30].rstrip("_") or otherwise
    id, number = base, 1
    while id in taken:
        number += 1
        id = f"{base}_{number}"
    return id


def sentence(text: str) -> str:
    """Return the text as a sentence for a prompt, in which nothing is a template action."""
    text = re.sub(r"\{(?=\{)", "{ ", text.strip())
    return text[:1].upper() + text[1:] + "." * (text[-1:] not in ".!?")
