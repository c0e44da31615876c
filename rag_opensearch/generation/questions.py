"""Questions written from a passage, each for an answer that is picked from it first."""

import re
from collections.abc import Sequence
from typing import Final

from rag_opensearch.errors import ModelError
from rag_opensearch.generation.sources import Source
from rag_opensearch.generation.steps import run, together
from rag_opensearch.models.language import LanguageModel
from rag_opensearch.settings import Decoding
from rag_opensearch.types import Hit
from rag_opensearch.words import contains

# A number, or a name that does not owe its capital to the start of a sentence.
_FACT: Final = re.compile(
    r"(?<![\w.,])[$€£]?\d+(?:[.,]\d+)*%?(?!\w)|(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+){0,3}"
)


def write_questions(generator: LanguageModel, hits: Sequence[Hit]) -> list[tuple[Hit, str, str]]:
    """A passage, a question and its answer, for each passage that yields a usable one."""
    if not generator.instructable:
        raise ModelError(f"{generator.name} cannot write questions. Give a file of your own.")
    facts = [(hit, fact) for hit in hits if (fact := _fact(hit))]
    rules = generator.rules_for(Decoding(beams=1))
    prompts = [generator.prompt(fact, [(hit.title, hit.text)], "question") for hit, fact in facts]
    written = run(generator, together([Source(each, 0.0, rules).propose() for each in prompts]))
    return [
        (hit, question, fact)
        for (hit, fact), (tokens, *_) in zip(facts, written, strict=True)
        if (question := generator.text(tokens)).endswith("?") and not contains(question, fact)
    ]


def _fact(hit: Hit) -> str | None:
    """One from the middle, as a passage's first name is often its subject."""
    found = [fact for fact in _FACT.findall(hit.text) if not contains(hit.title, fact)]
    return found[len(found) // 2] if found else None
