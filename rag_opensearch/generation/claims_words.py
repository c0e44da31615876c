"""What its words show of a passage's bearing on a claim.

Inference models are trained on pairs that speak of the same thing, so they take a passage about
anything else for a contradiction. These checks stand between such a passage and "refutes".
"""

from typing import Final

from rag_opensearch.text import keywords, sentence_spans
from rag_opensearch.types import Hit

# Words that can open a claim without naming what it is about.
_OPENERS: Final = frozenset(
    keywords(
        "according after all any before both during each every he her his if its most no not "
        "only our she since some their these they this those you your"
    )
)


def covers(claim: str, hit: Hit) -> bool:
    """Whether the passage and its title have half of the claim's words."""
    claimed = set(keywords(claim))
    return bool(claimed) and 2 * len(claimed & _held(hit)) >= len(claimed)


def names_subject(claim: str, hit: Hit) -> bool:
    """The first word that carries meaning stands for the subject."""
    naming = (word for word in keywords(claim) if word.isalpha() and word not in _OPENERS)
    return next(naming, None) in _held(hit)


def nearest_sentences(claim: str, hit: Hit) -> list[Hit]:
    """Those that share most words with the claim, best first, down to half as many as the best."""
    claimed = set(keywords(claim))
    shared = [
        (len(claimed.intersection(keywords(hit.text[start:end]))), hit.part(start, end))
        for start, end in sentence_spans(hit.text)
    ]
    shared.sort(key=lambda entry: -entry[0])
    return [sentence for count, sentence in shared if 2 * count >= shared[0][0]]


def _held(hit: Hit) -> set[str]:
    return set(keywords(f"{hit.context} {hit.text}"))
