"""Settles the Wizard's task, and keeps questions and self-loops out of a knowledge graph."""

import re
from typing import Any

from lcdata.agents.druid.questions import only_asks, without_fillers
from lcdata.agents.wizard.wording import has, stems
from lcdata.store.graphs.rows import key_of

_WRITING_TASKS = ("build", "edit", "enrich")
# A fact can be about anything, so it is often like no example, or like one on its subject for another task.
_FACT_SCORE, _PLAIN_STATEMENT_SCORE = 0.25, 0.65
# A keyword that opens a request counts twice, since one further on may be only its topic.
_KEYWORD_BONUS, _FORM_BONUS = 0.35, 0.4

_WH = "what|who|whom|whose|which|where|when|why|how|whether"
_POLITE_COMMAND = (
    r"^(?:(?:hi|hello|hey|ok|okay|please|now|and|also)\W+)*"
    r"(?:(?:can|could|would|will) (?:you|u|we)|would you mind|(?:can|could|may) i (?:have|get)"
    r"|(?:(?:i |i'?m |i was |just )*wonder(?:ed|ing)?|see) (?:if|whether) (?:you|we) (?:can|could|would))"
    r"(?: please| kindly| also| just| now)* "
    r"(?:(?:add|remov|delet|drop|renam|merg|record|note|remember|stor|sav|put|link|unlink|connect|fetch|pull"
    r"|enrich|mak|build|creat|draft|design|chang|updat|correct|fix|forget|replac|set|giv(?!e me)"
    r"|jot|log|writ|eras|wip|scrap|bin|swap|import|expand|grab|research|dig)(?:e|ing)?"
    rf"|get rid|look(?:ing)?(?: \w+){{0,3}} up|fill in|an?)\b(?! (?:{_WH}|if)\b)"
)
_ASKS_TO_BE_TOLD = (
    r"^(?:please )?(?:tell me|show|list|explain|let me see|sum up|i(?:'?m)? wonder(?:ing)?"
    r"|i(?: want| need|'?d like| would like) to know"
    r"|give me an? (?:overview|summary|list|rundown)"
    rf"|(?:remind me|any idea|i forg[eo]t|i can'?t remember) (?:{_WH}|if)"
    r"|(?:what|who|where|when|how)'?s)"
)
# One sentence that opens as a question does, typed without its mark. "When it rains, owls hide" is not one.
_UNMARKED_QUESTION = re.compile(
    r"(?:(?:who|whom|whose|what|which|why|how)\b[^.!?]*\.?"
    r"|(?:when|where|(?:is|are|was|were|does|did|has|could|should|would)(?:n'?t)?|do(?! not)|can"
    r"|will(?! (?-i:[A-Z])| is| was| has)) [^.!?,]*)",
    re.IGNORECASE,
)
_COMMAND = r"^(?:please )?(?:add|put|note|remember|record|remove|delete|rename|merge|create|build|make)"
_OPENS_A_QUESTION = rf"^(?:{_WH})\b(?! about| if)"
_REQUESTS = (
    r"i|we|me|my|our|you|please|should|graph|node|edge|entry|^(?:make|create|build|design|draft|set|put|give|add"
    r"|get|find|take|write|something|an?|describe|summari[sz]e|call|combine|fix|have|use|turn|run|need|want|id)"
)
COURTESY = (
    r"^(?:(?:hi|hello|hey|ok|okay|oh|so|please|pls|now|and|also|just|go|(?:can|could|would|will) (?:you|u|we)"
    r"|i(?: want| need|d like| would like)(?: you)? to)\W+)*"
)
# The forms in which people describe an agent, whatever its topic. Each one that occurs counts.
_AGENT_FORMS = (
    rf"{COURTESY}(?:an? [\w -]{{1,40}} (?:that|who|which)|something|someone)"
    r"|(?:something|a thing|a tool|someone) (?:that|which|who|to)",
    r"(?:need|want|d like|would like|looking for|(?:make|build|give|get) me|set (?:me )?up(?: with)?"
    r"|create|design|build|make|i (?:have|get)) (?:an?|some(?:thing|one)|two|three|four)"
    r"(?! (?:\w+ )?(?:graph|map|note|node|entry|link|list|summary|overview|rundown|description|record"
    r"|pipeline|workflow|flow|chain)\b)",
    r"one\b.{1,120}\b(?:another|the other|the next|a second|one (?:to|for|that|who|should))"
    r"|then|a (?:third|fourth)",
    r"if (?:its|it is|they)|(?:sort|send|route|split|pass|direct|forward)\b.{1,80}\b(?:to|into|between)"
    r"|reply|replies|respond|answers?|drafts?|should (?!be|say)\w+",
)
# Forms of words that a keyword cannot express, or that outweigh one.
_FORMS = {
    "agent": _AGENT_FORMS,
    "build": (r"^(?!(?:it|this|that|there|which|what|who)\b)\w+ (?:is|was) (?:an?|the|my|our)(?! same)",),
    "edit": (r"(?:take|cross|leave)\b.{1,40}\b(?:out|off)|(?:is|are) (?:the same|one)|entry|entries",),
    "enrich": (r"wiki(?:pedia)?|encyclopa?edia|look\b.{1,40}\bup",),
    "pipeline": ("pipeline|workflow",),
}
_MAY_ASK = rf"{_WH}|tell|show|list|explain|describe|summari[sz]e|give|name|find|count|know|anything|compare"


def is_question(message: str) -> bool:
    """Return whether the message only asks. A polite command, such as "Can you add Mars?", does not."""
    message = without_fillers(message)
    if has(_POLITE_COMMAND, message):
        return False
    return only_asks(message) or has(_ASKS_TO_BE_TOLD, message) or bool(_UNMARKED_QUESTION.fullmatch(message))


def _with_cues(message: str, scores: dict[str, float], keywords: dict[str, list[str]]) -> dict[str, float]:
    """Return the scores with what the wording adds. Apostrophes are ignored, as many leave them out."""
    text = re.sub("['\u2019]", "", message.strip())
    cues = {label: _FORM_BONUS * sum(has(form, text) for form in forms) for label, forms in _FORMS.items()}
    for label, phrases in keywords.items():
        if named := "|".join(re.escape(phrase.replace("'", "")) for phrase in phrases):
            found = {phrase.casefold() for phrase in re.findall(rf"\b(?:{named})\b", text, re.IGNORECASE)}
            opens = has(f"{COURTESY}(?:{named})", text)
            cues[label] = cues.get(label, 0) + _KEYWORD_BONUS * (min(len(found), 2) + opens)
    scores = {label: score + cues.get(label, 0) for label, score in scores.items()}
    least = _FACT_SCORE if has(_REQUESTS, text) else _PLAIN_STATEMENT_SCORE
    scores["build"] = max(scores.get("build", 0), least)
    if has(f"{_POLITE_COMMAND}|{_COMMAND}", message) or not (
        "?" in message or cues.get("question") or has(_MAY_ASK, message) or is_question(message)
    ):
        scores.pop("question", None)
    return scores


def settle_task(message: str, task: str, scores: dict[str, float], keywords: dict[str, list[str]]) -> str:
    """Return the task with the best score or, if there are no scores, `task`. A question never writes."""
    if scores:
        if has(_OPENS_A_QUESTION, message) and is_question(message):
            return "question"
        scores = _with_cues(message, scores, keywords)
        task = max(scores, key=lambda label: scores[label])
    return "question" if task in _WRITING_TASKS and is_question(message) else task


def without_copies(facts: list[dict[str, Any]], message: str, example: str) -> list[dict[str, Any]]:
    """Leave out the facts of the prompt's `example`, which a small model gives if the message has none."""
    unasked = stems(example) - stems(message)

    def is_copy(fact: dict[str, Any]) -> bool:
        named = stems(f"{fact.get('subject')} {fact.get('object')}")
        return bool(named) and named <= unasked

    return [fact for fact in facts if not is_copy(fact)]


def operations_for(facts: list[dict[str, Any]]) -> list[dict[str, str]]:
    """Return the batch that stores the facts. One that relates a thing to itself gets no edge."""
    operations = []
    for fact in facts:
        source, label, target = (str(fact.get(key) or "") for key in ("subject", "relation", "object"))
        operations += [{"op": "add_node", "name": name} for name in (source, target) if name.strip()]
        if source.strip() and target.strip() and key_of(source) != key_of(target):
            operations.append({"op": "add_edge", "source": source, "target": target, "label": label})
    return operations
