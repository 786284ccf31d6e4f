"""Drop markdown from one sentence and keep its words.

Emphasis can open in one sentence and close in another, so a mark is judged by its neighbours and is never
paired. Tags are kept, because speech providers read them; so are list numbers and the text of code.
"""

import re

_TAG = r"""</?[A-Za-z](?:=[^\s<>"]++|"[^"<>\n]*+"?|[^<>.!?"\n])*+"""
_LABEL = r"[^\[\]\n]*+"
_TARGET = r"\((?:[^()\n]|\([^()\n]*+\)?)*+"
_BULLET = r"(?:>[ \t]*|\#{1,6}[ \t]+|[-*+•][ \t]+(?:\[[ xX]\][ \t])?)"
_FENCE = r"(?:`{3,}+[^`\n]*+(?!`)|~{3,}.*)"

# A tag, link or code span: whole, or still open where the text ends.
SPAN = rf"{_TAG}(?:>|\Z)|</?\Z|\[{_LABEL}(?:\Z|\](?:{_TARGET}(?:\)|\Z))?)|`++[^`\n]*+(?:`+|\Z)"
# The start of a line that stands alone: a blank, heading, list item, quote, table row, fence or rule.
BLOCK = re.compile(rf"[ \t\r]*+(?:{_BULLET}*\d{{1,3}}[.)][ \t]|{_BULLET}|(?=[|\n]|```|~~~|[-*_=]{{3,}}\s))")
# The start of a line that is still too short to classify.
MAYBE_BLOCK = re.compile(rf"[ \t\r]*+(?:[-#*+•=_`~ \t]*+|{_BULLET}*\d{{1,3}}[.)]?)\Z")

_LINE_MARKS = re.compile(rf"{_BULLET}*+{_FENCE}?")
_INLINE = re.compile(
    rf"""
      (?P<ticks>`++)(?P<code>[^`]++)(?P=ticks)
    | \\(?P<escaped>[!-/:-@\[-`{{-~])
    | <(?P<address>(?:https?://|mailto:)[^\s<>]++)>
    | !?\[(?P<label>{_LABEL})\]{_TARGET}\)
    | (?P<kept>{_TAG}> | (?<=\s)\*\*?(?=\s) | (?<=\d)\*\*(?=\d) | (?<=[A-Za-z\d])\*(?=[A-Za-z\d])
        | (?<=[^\W_])_++(?=[^\W_]))
    | (?P<cell>[ ]?\|[| ]*+)
    | [*_`] | ~~ | [ ]\#++\Z
    """,
    re.VERBOSE,
)
_INLINE_MARK = re.compile(r"[`\\<\[*_|~#]")  # every match of `_INLINE` holds one
_TAGS = re.compile(f"{_TAG}>")
_PRONOUNCEABLE = re.compile(r"[^\W_\u2139]")  # U+2139 is the one emoji that counts as a letter


def spoken_text(text: str, starts_line: bool = True) -> str:
    """Return `text` without its markdown, or "" if it has nothing to pronounce."""
    if starts_line:
        text = _LINE_MARKS.sub("", text, count=1)
    text = " ".join(text.split())
    if _INLINE_MARK.search(text):
        text = " ".join(_INLINE.sub(_replace_inline, text.strip("| ")).split())
    return text if _PRONOUNCEABLE.search(_TAGS.sub("", text)) else ""


def _replace_inline(match: re.Match[str]) -> str:
    if match["label"]:
        return _INLINE.sub(_replace_inline, match["label"])
    if match["cell"]:
        # The result is never longer than the source, so a limit on the source holds for what is said.
        return ", " if len(match["cell"]) > 1 else " "
    return match["code"] or match["escaped"] or match["address"] or match["kept"] or ""
