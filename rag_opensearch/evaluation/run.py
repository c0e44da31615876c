"""Put each question to each method, on the same passages."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from time import perf_counter
from typing import Final, Literal, get_args

from rag_opensearch.errors import InputError
from rag_opensearch.evaluation.metrics import contains, exact_match, f1, first_rank
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.evaluation.report import Attempt, Outcome, Report, summarise
from rag_opensearch.rag import Rag
from rag_opensearch.settings import MAX_K, Decoding, check_choice, check_count
from rag_opensearch.types import Answer, Baseline, Filter, Mode, Reader, Retrieval, Retrieved

Method = Literal[Mode, Baseline]
MODES: Final[tuple[Mode, ...]] = get_args(Mode)
BASELINES: Final[tuple[Baseline, ...]] = get_args(Baseline)


def evaluate(
    rag: Rag,
    questions: Iterable[Question],
    reader: Reader,
    methods: Sequence[Method] = MODES,
    k: int = 5,
    retrieval: Retrieval | None = None,
    progress: Callable[[int, int], None] | None = None,
    *,
    filter: Filter | None = None,
    decoding: Decoding | None = None,
) -> Report:
    """Score retrieval and each of `methods`. `progress` hears (done, total)."""
    questions = list(questions)
    if not questions:
        raise InputError("There are no questions to evaluate. Pass at least one.")
    if not all(isinstance(question, Question) for question in questions):
        raise InputError("`evaluate` takes Questions. Read a file with `read_questions`.")
    check_count(k, "k", MAX_K)
    for method in methods:
        check_choice(method, Method, "method")
    methods = list(dict.fromkeys(methods))
    retrieve = partial(rag.retrieve, who=reader, k=k, retrieval=retrieval, filter=filter)
    answer = partial(rag.answer, decoding=decoding)
    # Untimed: it finds a missing index before the generator loads, and warms the connection.
    retrieve(questions[0].text)
    if methods:
        rag.load()

    outcomes = []
    for number, question in enumerate(questions):
        try:
            outcomes.append(_outcome(question, retrieve, answer, methods, turn=number))
        except InputError as error:
            raise InputError(f"{question.source or f'Question {number + 1}'}: {error}") from None
        if progress:
            progress(len(outcomes), len(questions))
    return summarise(outcomes, k)


def _outcome(
    question: Question,
    retrieve: Callable[[str], Retrieved],
    answer: Callable[..., Answer],
    methods: list[Method],
    turn: int,
) -> Outcome:
    began = perf_counter()
    retrieved = retrieve(question.text)
    searching = perf_counter() - began

    attempts = {}
    # Each method takes its turn at going first, so that none always meets cold caches.
    first = turn % max(len(methods), 1)
    for method in methods[first:] + methods[:first]:
        began = perf_counter()
        reply = answer(retrieved, mode=method)
        seconds = perf_counter() - began + (0 if method == "no-retrieval" else searching)
        attempts[method] = _score(question, reply, seconds)

    return Outcome(
        question,
        gold_rank=first_rank(hit.doc_id in question.gold for hit in retrieved.hits),
        answer_rank=first_rank(
            any(contains(hit.text, text) for text in question.answers) for hit in retrieved.hits
        ),
        retrieval_seconds=searching,
        attempts={method: attempts[method] for method in methods},
    )


def _score(question: Question, answer: Answer, seconds: float) -> Attempt:
    citations = answer.citations
    return Attempt(
        text=answer.text,
        confidence=answer.confidence,
        exact_match=exact_match(answer.text, question.answers),
        f1=f1(answer.text, question.answers),
        quote_has_answer=bool(citations) and contains(citations[0].quote, answer.text or ""),
        cites_gold=any(citation.doc_id in question.gold for citation in citations),
        seconds=seconds,
    )
