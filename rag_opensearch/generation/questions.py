"""Questions that the generator writes.

One has a given answer, as in the Jeopardy task of Lewis et al. 2020. Another is a follow-up that
is made to stand alone, with words from the conversation and no others.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Final

from rag_opensearch.errors import UnsuitedGeneratorError
from rag_opensearch.generation.citations import cite
from rag_opensearch.generation.mixture import Mixture
from rag_opensearch.models.batching import run, together
from rag_opensearch.models.generator import Generator
from rag_opensearch.retrieval.follow_ups import MAX_CHARACTERS, clipped
from rag_opensearch.retrieval.ranking import log_softmax
from rag_opensearch.settings import MAX_QUESTION_LENGTH, Decoding
from rag_opensearch.text import contains, keywords, without_foreign_addresses
from rag_opensearch.types import Hit, Mode, Retrieved, Turn, WrittenQuestion

_GREEDY: Final = Decoding(beams=1)
# A number, or a name that does not owe its capital to the start of a sentence.
_FACT: Final = re.compile(
    r"(?<![\w.,])[$€£]?\d+(?:[.,]\d+)*%?(?!\w)|(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+){0,3}"
)
_TURNS_SHOWN: Final = 3
_FILLER: Final = frozenset(
    keywords("about he she they him her them his its their this these those")
)


def question_for(
    generator: Generator, found: Retrieved, mode: Mode | None, decoding: Decoding
) -> WrittenQuestion:
    """`found.question` is the answer. Only the passages that name it are read."""
    _check_able(generator)
    answer, pairs = found.question, zip(found.hits, found.log_prior, strict=True)
    naming = [(hit, prior) for hit, prior in pairs if contains(hit.text, answer)]
    if not naming:
        return WrittenQuestion(None)
    hits, priors = zip(*naming, strict=True)
    found = replace(found, hits=list(hits), log_prior=log_softmax(priors, 1.0))
    decoding = replace(decoding, rescoring="fast")
    mixture = Mixture(generator, found, generator.choose_mode(mode), decoding, "question")
    for candidate in run(mixture.decode(decoding)):
        if _asks_for(answer, text := mixture.text(candidate)):
            passages = mixture.weighed(candidate)
            citations = cite(text, answer, mixture.usable(passages))
            spans = mixture.spans(candidate)
            return WrittenQuestion(text, citations, passages, spans, mixture.method)
    return WrittenQuestion(None)


def write_questions(generator: Generator, hits: Sequence[Hit]) -> list[tuple[Hit, str, str]]:
    """A passage, a question and its answer, for each passage that yields a usable one."""
    _check_able(generator)
    facts = [(hit, fact) for hit in hits if (fact := _fact(hit))]
    conditionals = [
        generator.conditional(fact, [(hit.context, hit.text)], "question", _GREEDY)
        for hit, fact in facts
    ]
    written = run(together([conditional.propose() for conditional in conditionals]))
    return [
        (hit, question, fact)
        for (hit, fact), conditional, (reply, *_) in zip(facts, conditionals, written, strict=True)
        if _asks_for(fact, question := conditional.text(reply))
    ]


def standalone(generator: Generator, question: str, history: Sequence[Turn]) -> str | None:
    """The generator's rewriting, if it keeps the question's words and adds the conversation's."""
    if len(question) > MAX_CHARACTERS or not generator.can("rewrite"):
        return None
    turns = [(clipped(t.question), clipped(t.answer)) for t in history[-_TURNS_SHOWN:]]
    conditional = generator.conditional(question, turns, "rewrite", _GREEDY)
    written = conditional.text(run(conditional.propose())[0])
    written = without_foreign_addresses(written, " ".join([question, *chain(*turns)]))
    return written if _is_faithful(written, question, turns) else None


def _check_able(generator: Generator) -> None:
    if not generator.can("question"):
        raise UnsuitedGeneratorError(
            f"{generator.name} cannot write questions. Use an instruction-tuned one, or to "
            "calibrate, give questions of your own."
        )


def _asks_for(answer: str, question: str) -> bool:
    return question.endswith("?") and not contains(question, answer)


def _fact(hit: Hit) -> str | None:
    """One from the middle, as a passage's first name is often its subject."""
    found = [fact for fact in _FACT.findall(hit.text) if not contains(hit.context, fact)]
    return found[len(found) // 2] if found else None


def _is_faithful(written: str, question: str, turns: Sequence[tuple[str, str]]) -> bool:
    own, new = (set(keywords(text)) - _FILLER for text in (question, written))
    said = set(keywords(" ".join(text for turn in turns for text in turn)))
    return own < new <= own | said and len(written) <= MAX_QUESTION_LENGTH
