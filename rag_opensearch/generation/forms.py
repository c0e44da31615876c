"""What a question asks for, which decides the form of its answer.

The rules read English, and a little of some other languages. Any other question asks for a fact,
unless it is a few keywords.
"""

import re
from typing import Final, Literal

from rag_opensearch.languages import LATIN, main_script
from rag_opensearch.text import AUXILIARY, words

Kind = Literal["fact", "yes-no", "keywords", "explanation", "steps", "list", "comparison"]
LONG: Final = frozenset[Kind]({"explanation", "steps", "list", "comparison"})

_MAX_KEYWORDS: Final = 5
_AUXILIARY: Final = (
    rf"(?:{AUXILIARY}"
    r"|(?:is|are|was|were|do|does|did|could|should|would|has|have)n ?t|can ?t|cannot|won ?t)"
)
_ASKING: Final = r"(?:wh(?:at|o|om|ose|en|ere|ich|y)s?|hows?)"
_CLAUSE_END: Final = re.compile(r"[.?!;:,]+(?:\s+|$)|\s[-\u2013\u2014]\s|\n")
_FILLER: Final = re.compile(r"(?:(?:and|but|so|also|then|ok|okay|well|now|please|hi|hey) )*")
_OPENS_QUESTION: Final = re.compile(
    rf"(?:(?:in|on|at|to|from|for|by|with|under|until|since) )?{_ASKING}\b|{_AUXILIARY} "
)
_POLITE: Final = re.compile(
    r"(?:(?:can|could|would|will|do) you (?:please )?(?:tell me|show me|know)|tell me"
    rf"|i (?:want|need|would like|d like) to know) (?={_ASKING}\b)"
)
_COMPARISON: Final = re.compile(
    r"\b(?:differences?|differs?|different (?:from|to|than)|compares?|comparison|pros and cons)\b"
)
_VERSUS: Final = re.compile(r"\b(?:vs|versus)\b")
_PLURAL: Final = rf"(?!{_AUXILIARY} )\w+[^\Wsu]s"
_COULD_YOU: Final = r"(?:can|could|would|will) you (?:please )?"
# The first that matches the start of the question's own clause decides.
_RULES: Final[tuple[tuple[Kind, str], ...]] = (
    ("fact", r"how (?:do|would|to) (?:you |i )?(?:say|spell)\b"),
    ("steps", rf"how (?:{_AUXILIARY}|to|i|we|my|s|you|the)\b|hows?$|hows "),
    ("steps", rf"what (?:now|next|to do|{_AUXILIARY} (?:i|we) (?:\w+ ){{0,2}}do)\b"),
    ("steps", r"what(?:s| s| is| are) the (?:\w+ )?(?:process|procedures?|steps|way)\b"),
    ("steps", rf"{_COULD_YOU}(?:help|show|give|list|provide)\b|(?:is|are) there (?:a|any) ways?\b"),
    ("explanation", rf"why\b|how come\b|(?:{_COULD_YOU})?(?:explain|describe|tell me)\b"),
    (
        "explanation",
        r"what (?:if|(?:will |would )?happens?|about)\b|what do(?:es)? .* (?:do|mean)$",
    ),
    ("explanation", r"what(?:s| s| is) the (?:use|purpose|point|function) of\b"),
    ("explanation", r"what(?:s| s| is)(?: (?!(?:the|my|our|of|in|on|for|called)\b)\w+){1,5}$"),
    ("list", r"(?:what|which|who) (?:are|were)\b(?!.* called\b)|list |name (?:all|the)\b"),
    ("list", rf"(?:what|which) {_AUXILIARY} (?:i|we) (?:need|get|have to|bring|use)\b"),
    ("list", rf"what(?:s| s| is) the (?:\w+ )?{_PLURAL} (?:of|for)\b"),
    ("list", r"(?:what|which) (?:kinds|types|sorts)\b|who (?:can|may) "),
    ("list", rf"(?:what|which) (?!{_AUXILIARY} )(?:\w+ ){{0,3}}{_PLURAL} {_AUXILIARY} "),
    ("list", rf"what (?!{_AUXILIARY} )(?:\w+ ){{1,3}}(?:can|may) (?:i|we) "),
    ("list", r"what (?:\w+ ){0,3}(?:(?:can ?t|cannot) (?:i|we)|(?:can|may|must) (?:i|we) not) "),
    ("list", rf"(?:what|which) (?:{_PLURAL} )(?!(?:an?|the)\b)\w+[^\Wsd] "),
    ("list", r"which (?:of \w+ )?(?:ones|have|take|need|cost|use|last|do)\b"),
    ("explanation", r"(?:warum|wieso|weshalb|was (?:passiert|geschieht|bedeutet))\b"),
    ("steps", r"wie (?:\w+e ich|kann (?:ich|man)|funktioniert)\b|was (?:muss|soll) ich tun\b"),
    ("fact", r"was (?:war|hat|.*\b(?:ist|sind|waren|der|das|dem|eine[mnr]?|ich|wird|wurden?))\b"),
    ("yes-no", r"(?:ist|sind|darf|durfen|kann|konnen|muss|mussen|gibt|habe|haben|wird|werden) "),
    ("yes-no", rf"{_AUXILIARY} "),
)
_PATTERNS: Final = [(kind, re.compile(rule)) for kind, rule in _RULES]
_INNER_QUESTION: Final = re.compile(
    rf"\b(?:(?:how|what) (?:{_AUXILIARY}|to|now)\b|{_AUXILIARY} (?:i|we)\b).*"
)
# "How do I" in Chinese, Japanese, Korean, Russian and Arabic.
_HOW: Final = re.compile(
    r"怎[么麼样樣](?!样|樣)|如何|步[骤驟]|どう(?:やって|すれば)|手順|方法|어떻게 (?!되)|방법"
    r"|^как (?!часто|долго|зовут|называ)|^كيف ",
    re.IGNORECASE,
)
_CHOICE: Final = re.compile(r" or (?!(?:not|more|less|any\w*)\b)")
_ENGLISH: Final = re.compile(r"\b(?:the|of|for|with|and|any\w*|about|this|that|it|my)\b")
# The "I" of "World War I" ends its sentence, and "i" and "me" are words of other languages too.
_PERSONAL: Final = re.compile(
    rf"\b(?:my|our|{_AUXILIARY} (?:i|we))\b|(?:^|\b(?:if|when) )(?:i|im|we) "
)


def kind_of(question: str) -> Kind:
    if _HOW.search(question) and main_script(question) != LATIN:
        return "steps"
    clauses = [said for each in _CLAUSE_END.split(question) if (said := _unpadded(each))]
    whole = " ".join(clauses)
    # What comes before the last question describes the asker's situation.
    asking = [clause for clause in clauses if _OPENS_QUESTION.match(clause)][-1:]
    asking = asking or _INNER_QUESTION.findall(whole)[:1]
    is_about_a_match = any(clause.startswith(("who", "when", "where")) for clause in asking)
    if _COMPARISON.search(whole) or (_VERSUS.search(whole) and not is_about_a_match):
        return "comparison"
    for clause in asking or clauses:
        for kind, pattern in _PATTERNS:
            if pattern.match(clause):
                return "explanation" if kind == "yes-no" and _CHOICE.search(clause) else kind
    if re.search(rf"\b{_ASKING}\b", whole):
        return "fact"
    # Without a word that asks, it names a topic or tells of a trouble. Or it is not English.
    is_english = _ENGLISH.search(whole) is not None
    is_asked = question.rstrip().endswith(("?", "\uff1f"))
    if len(whole.split()) <= (2 if is_asked and not is_english else _MAX_KEYWORDS):
        return "keywords"
    is_sentence = is_english and question.rstrip().endswith(("?", ".", "!"))
    return "explanation" if is_sentence or is_personal(question) else "fact"


def is_personal(question: str) -> bool:
    """The asker speaks of their own case."""
    return _PERSONAL.search(" ".join(words(question))) is not None


def _unpadded(clause: str) -> str:
    said = " ".join(words(clause))
    for padding in (_FILLER, _POLITE):
        said = said[found.end() :] if (found := padding.match(said)) else said
    return said
