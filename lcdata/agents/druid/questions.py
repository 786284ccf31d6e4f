"""Tells a message that only asks from one that states something, without a model.

A question mark counts in any language. The rules about words know English alone.
"""

import re

_MARKS = "?\uff1f\u061f"
_SENTENCE = re.compile(rf"(?:[^.!\n\u3002\uff01{_MARKS}]|\.(?=\w)|\?(?=\w+=))+[.!\u3002\uff01{_MARKS}]*")
_QUESTION_END = re.compile(rf"[{_MARKS}][.!]*$")
_ABBREVIATION = re.compile(r"\b(mrs?|ms|dr|prof|st|mt|vs|[a-z]\.[a-z]|(?-i:[A-Z]))\.", re.IGNORECASE)
_WRAPPED_LINE = re.compile(r"\n(?=[a-z])")
_CLAUSE_END = re.compile(r"[,;:\u2014]| - ")
_WORD = re.compile(r"\w+(?:'\w+)?")

_WH = "(?:what|who|whom|whose|which|where|when|why|how)"
_VERB = "(?:(?:am|is|are|was|were|do|does|did|has|have|can|could|will|would|should)(?:n't)?|can't|won't)"
_SUBJECT = "(?:i|you|he|she|it|we|they|there|my|your|his|her|our|their|the|this|that)"
_FILLERS = (
    r"hi(?: there)?|hello(?: there)?|hey|good (?:morning|afternoon|evening)|ok|okay|oh|um|uh|hmm|so|and"
    r"|but|well|please|thanks|thank you|sorry|excuse me|by the way|(?:quick |one more |i have a )?question"
)
_OPENING_FILLER = re.compile(rf"(?:(?:{_FILLERS})[\s,.:!]+)*", re.IGNORECASE)
# The rest match words in lower case, each followed by one space.
_FILLER = re.compile(f"(?:(?:{_FILLERS}) )*")
# What comes before an indirect question, as in "I was wondering whether birds have teeth".
_WANTS_TO_KNOW = (
    r"(?:(?:i|we)(?:'?m|'re|'ve| am| are| was| were| have)? )?(?:(?:just|also|still|really|been|do) )*"
    r"(?:wonder(?:ed|ing)?|curious(?: about| as to| to know)?|not sure|unsure|no idea|(?:don'?t|do not) know"
    r"|(?:i'?d |we'd |would )?(?:like|love|want(?:ed)?|need|trying) to (?:know|ask|find out|check))"
    r"|(?:tell|remind) me|let me know|my question is"
)
_ASKS = re.compile(
    rf"{_WH}(?:'s|'re| {_VERB}) |(?:what|which|whose|how(?: many| much)?) (?!{_SUBJECT} |an? )\w+ {_VERB} "
    rf"|{_VERB} {_SUBJECT} |(?:in|on|at|to|for|from|with) (?:what|which) \w+ {_VERB} "
    rf"|(?:{_WANTS_TO_KNOW}) (?:{_WH}(?:'s)?|if|whether) |(?:check|see|find out) (?:if|whether) "
)
_TAG = re.compile(rf"{_VERB} \w+ (?:not )?$")  # as in "She lives there, doesn't she?"
_STATES = re.compile(rf"{_SUBJECT}(?:'\w+| \S+) \S+ ")


def only_asks(message: str) -> bool:
    """Return whether the message has a question, and besides that at most greetings and the like."""
    text = _WRAPPED_LINE.sub(" ", _ABBREVIATION.sub(r"\1", message.replace("\u2019", "'")))
    asks = False
    for sentence in _SENTENCE.findall(text):
        clauses = [words for clause in _CLAUSE_END.split(sentence) if (words := _words(clause))]
        if _QUESTION_END.search(sentence):
            if _states_then_asks(clauses):
                return False
            asks = True
        elif clauses:
            if not _ASKS.match(clauses[0]):
                return False
            asks = True
    return asks


def without_fillers(message: str) -> str:
    """Return the message without the greetings and the like that it starts with."""
    return _OPENING_FILLER.sub("", message.replace("\u2019", "'").strip(), count=1)


def _words(clause: str) -> str:
    """Return the clause's words, without the fillers that it starts with."""
    return _FILLER.sub("", "".join(f"{word} " for word in _WORD.findall(clause.casefold())), count=1)


def _states_then_asks(clauses: list[str]) -> bool:
    """Return whether a question opens with a statement, as in "I moved to Porto, where do I eat?"."""
    asks_later = any(_ASKS.match(clause) and not _TAG.match(clause) for clause in clauses[1:])
    return asks_later and bool(_STATES.match(clauses[0]))
