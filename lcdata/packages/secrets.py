"""Finds the secrets in nodes' files. It names places, and never quotes a value."""

import re
from collections.abc import Iterator
from typing import Any

from lcdata._core.masking import Mask
from lcdata.catalog import Catalog, detail
from lcdata.config.documents import Place
from lcdata.packages.formats import NodeFiles

_SECRET_NAME = re.compile(r"auth|cookie|key|token|secret|pass|pwd|credential", re.I)
_SECRET_PATTERNS = {
    "apiKeyOverride": re.compile(r'"apiKeyOverride"\s*:\s*"[^"]'),
    "a private key": re.compile(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY"),
    "a literal key": re.compile(
        r"\b(?:sk-(?=[\w-]{0,200}\d)[\w-]{20}|gh[pousr]_\w{30}|AKIA[A-Z0-9]{16}|xox[abp]-[\w-]{20}|AIza[\w-]{35})"
        r"|\bBearer (?=[\w.-]{0,200}\d)[\w.-]{16}"
    ),
    "a password in an address": re.compile(r"://[^\s:/@\"]{0,100}:[^\s/@\"{$<*][^\s/@\"]{0,200}@"),
    # Quoted, or with a digit: `token = read_token()` is code.
    "a literal key or password": re.compile(
        r"(?:passw(?:or)?d|secret|token|(?:api|access|secret|private)[-_]?key)\\?[\"']? ?[:=] ?"
        r"(?:\\?[\"'][\w+/!@#%^&*.-]{12,200}\\?[\"']|\\?[\"']?(?=[\w+/!@#-]{0,200}\d)[\w+/!@#-]{6})",
        re.I,
    ),
}


def find_secrets(catalog: Catalog, nodes: NodeFiles, known: Mask) -> list[str]:
    found = []
    for name, files in nodes.items():
        shown = detail(catalog, name, Mask())["config"]
        for place in _masked_places(catalog.nodes[name].written, shown, Place(f"{name}/{name}.json")):
            found.append(f"{place.file}: {place.path}: a secret's value")
        for path, content in files.items():
            text = content.decode(errors="replace")
            if (masked := known.text(text)) != text:
                pairs = enumerate(zip(text.split("\n"), masked.split("\n"), strict=False), 1)
                line = next((number for number, (original, redacted) in pairs if original != redacted), 1)
                found.append(f"{name}/{path}, line {line}: one of your credentials")
            if path == f"{name}.json":
                text = _without_webhooks_secret_names(text, shown)
            for what, pattern in _SECRET_PATTERNS.items():
                if match := pattern.search(text):
                    line = text.count("\n", 0, match.start()) + 1
                    found.append(f"{name}/{path}, line {line}: {what}")
    return found


def _masked_places(written: Any, shown: Any, place: Place) -> Iterator[Place]:
    """Yield the places whose values `lcdata show` hides, except ordinary variables and route labels."""
    if isinstance(written, dict) and isinstance(shown, dict):
        for key, value in written.items():
            plain_variable = place.path == "$.env" and not _SECRET_NAME.search(key)
            label = place.path.endswith((".routes", ".cases")) and not isinstance(shown.get(key), dict | list)
            if not (plain_variable or label):
                yield from _masked_places(value, shown.get(key), place / key)
    elif isinstance(written, list) and isinstance(shown, list):
        for index, pair in enumerate(zip(written, shown, strict=True)):
            yield from _masked_places(*pair, place / index)
    elif written != shown:
        yield place


def _without_webhooks_secret_names(text: str, shown: dict[str, Any]) -> str:
    """A webhook's `secret` is only a name, but a long one looks like a literal key."""
    for trigger in triggers if isinstance(triggers := shown.get("triggers"), list) else ():
        match trigger:
            case {"webhook": {"secret": str(name)}}:
                text = re.sub(rf'("secret" ?: ?)"{re.escape(name)}"', r'\1""', text)
    return text
