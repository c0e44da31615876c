"""Questions that have a given answer: the Jeopardy task of Lewis et al. 2020."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from rag_opensearch.errors import UnsuitedGeneratorError
from rag_opensearch.generation.evidence import cite
from rag_opensearch.generation.reading import Reading
from rag_opensearch.generation.sources import Source
from rag_opensearch.generation.spans import token_spans
from rag_opensearch.generation.steps import run, together
from rag_opensearch.models.protocols import LanguageModel
from rag_opensearch.retrieval.ranking import log_softmax
from rag_opensearch.settings import Decoding
from rag_opensearch.text import contains
from rag_opensearch.types import Hit, Mode, Retrieved, WrittenQuestion

# A number, or a name that does not owe its capital to the start of a sentence.
_FACT: Final = re.compile(
    r"(?<![\w.,])[$€£]?\d+(?:[.,]\d+)*%?(?!\w)|(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+){0,3}"
)


def question_for(
    generator: LanguageModel, found: Retrieved, mode: Mode, decoding: Decoding
) -> WrittenQuestion:
    """`found.question` is the answer. Only the passages that name it are read."""
    _check_able(generator)
    answer, pairs = found.question, zip(found.hits, found.log_prior, strict=True)
    naming = [(hit, prior) for hit, prior in pairs if contains(hit.text, answer)]
    if not naming:
        return WrittenQuestion(None)
    hits, priors = zip(*naming, strict=True)
    found = replace(found, hits=list(hits), log_prior=log_softmax(priors, 1.0))
    method, decoding = generator.plan(mode, replace(decoding, rescoring="fast"))
    reading = Reading(generator, found, method, generator.rules_for(decoding), "question")
    for candidate in run(generator, reading.decode(decoding)):
        if _asks_for(answer, text := reading.spell(candidate.tokens)):
            passages = reading.weighed(candidate)
            citations = cite(text, answer, reading.usable(passages))
            spans = token_spans(text, candidate, generator.text)
            return WrittenQuestion(text, citations, passages, spans, method)
    return WrittenQuestion(None)


def write_questions(generator: LanguageModel, hits: Sequence[Hit]) -> list[tuple[Hit, str, str]]:
    """A passage, a question and its answer, for each passage that yields a usable one."""
    _check_able(generator)
    facts = [(hit, fact) for hit in hits if (fact := _fact(hit))]
    rules = generator.rules_for(Decoding(beams=1))
    prompts = [generator.prompt(fact, [(hit.context, hit.text)], "question") for hit, fact in facts]
    written = run(generator, together([Source(each, 0.0, rules).propose() for each in prompts]))
    return [
        (hit, question, fact)
        for (hit, fact), (tokens, *_) in zip(facts, written, strict=True)
        if _asks_for(fact, question := generator.text(tokens))
    ]


def _check_able(generator: LanguageModel) -> None:
    if not generator.instructable:
        raise UnsuitedGeneratorError(
            f"{generator.name} cannot write questions. Use an instruction-tuned one."
        )


def _asks_for(answer: str, question: str) -> bool:
    return question.endswith("?") and not contains(question, answer)


def _fact(hit: Hit) -> str | None:
    """One from the middle, as a passage's first name is often its subject."""
    found = [fact for fact in _FACT.findall(hit.text) if not contains(hit.context, fact)]
    return found[len(found) // 2] if found else None
