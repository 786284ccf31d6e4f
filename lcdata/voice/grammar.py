"""Tells from the last words of an English sentence whether it still lacks something.

There is no parser. The closed classes of words are listed, with the commonest verbs, and any other verb is
known by the word before it.
"""

import re

from lcdata.voice.words import word_set

HESITATIONS = word_set("um umm uh uhh uhm er erm ah eh hmm hm")
DETERMINERS = word_set("a an the my your our their its every another")
CONJUNCTIONS = word_set("and or but because if whether although unless than as while whereas plus")
SUBJECTS = word_set("i we they he she")
CONTRACTIONS = word_set(
    "i'm i'd i'll i've we're we'd we'll we've they're you're it's he's she's that's there's what's let's"
)
PREPOSITIONS = word_set(
    "to of for with at from about into between until till during without regarding by in on like near"
)
AUXILIARIES = word_set(
    """is are was were am be been have has had do does did can could will would should might must
    isn't aren't wasn't haven't hasn't don't doesn't didn't can't cannot couldn't won't wouldn't"""
)
QUESTION_WORDS = word_set("what what's who who's where where's when which how why")
ADJECTIVES = word_set(
    """new old good bad big small little quick first second third last next other same best earlier later
    earliest latest early late different few"""
)

# Each of these can end a sentence, but more often introduces something.
_OFTEN_LEAD_ON = word_set(
    """above across after against along among around before behind below beside beyond despite except inside
    onto over past per since through toward towards under upon via within
    this these those some any each either both such his several many most
    who whose which where when how what why though so
    really pretty almost nearly only even still always never probably maybe perhaps basically actually not"""
)
# Verbs that usually take an object or a clause, with their irregular forms.
_TRANSITIVE = word_set(
    """add arrange ask become became book borrow bring brought build built buy bought cancel carry catch
    caught change charge check choose chose collect confirm consider cover create discuss drop enjoy expect
    explain feel felt fill find found fix forget forgot get got give gave given hear heard hire hope include
    keep kept leave let lose lost make made mean meant meet mention miss move need notice offer order pay paid
    pick plan prefer put raise receive recommend remove renew rent replace report request require reserve
    return say said schedule see saw seen seem sell sold send sent set show spend spent suggest take took
    taken tell told think thought try tried update use want wonder"""
)
_SET_PHRASES = (
    ("think", "so"), ("hope", "so"), ("guess", "so"), ("i", "see"), ("i", "think"), ("not", "really"),
    ("of", "course"), ("thank", "you"),
)  # fmt: skip
_BEFORE_VERB = SUBJECTS | word_set(
    "to i'd i'll i've i'm we'd we'll we've we're can could will would should might must please just"
)
_INVITATION = re.compile(r"\b(?:help|assist|do for you|anything else|calling about)\b")
_INTRANSITIVE = word_set("go come know help wait work start stay agree understand arrive happen")


def may_lead_on(sentence: list[str]) -> bool:
    """Whether the last word usually has more after it, although a sentence can end with it."""
    if len(sentence) < 2 or tuple(sentence[-2:]) in _SET_PHRASES:
        return False
    before, last = sentence[-2:]
    if last in _OFTEN_LEAD_ON or (last in ADJECTIVES and before in PREPOSITIONS):
        return True
    if before in DETERMINERS | ADJECTIVES or not DETERMINERS.isdisjoint(sentence[-3:-2]):
        # A noun, as in "my order" or "an extra charge", unless it is inflected, as in "the letter said".
        return before not in DETERMINERS | ADJECTIVES and _is_inflected_transitive(last)
    stems = _stems(last)
    if not _TRANSITIVE.isdisjoint(stems):
        return True
    return before in _BEFORE_VERB - {"to", "i'm", "we're"} and _INTRANSITIVE.isdisjoint(stems)


def _is_inflected_transitive(word: str) -> bool:
    return not _TRANSITIVE.isdisjoint(_stems(word) - {word}) or word in (
        "said",
        "told",
        "got",
        "gave",
        "took",
    )


def _stems(word: str) -> set[str]:
    """Return the word, and whatever it may be a regular inflection of."""
    stems = {word}
    for ending in ("s", "ed", "ing"):
        if word.endswith(ending) and (stem := word.removesuffix(ending)):
            stems |= {stem} if ending == "s" else {stem, f"{stem}e", stem.removesuffix(stem[-1])}
    return stems


def is_invitation(asked: list[str]) -> bool:
    """As in "How can I help?"."""
    return bool(_INVITATION.search(" ".join(asked)))
