"""Run an evaluation: put each question to each method, on the same passages."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Final, Literal, get_args

from rag_opensearch.acl import Asker
from rag_opensearch.errors import (
    InputError,
    RestrictedGeneratorError,
    check_choice,
    check_count,
    check_instance,
)
from rag_opensearch.evaluation.gate import Gate
from rag_opensearch.evaluation.leaks import LeakDetector
from rag_opensearch.evaluation.metrics import (
    Cause,
    cause_of,
    contains,
    exact_match,
    f1,
    first_rank,
    holds_answer,
    is_quoted,
    shows_evidence,
)
from rag_opensearch.evaluation.needs import has_evidence, plain_words
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.evaluation.report import Attempt, Outcome, Passage, Report, summarise
from rag_opensearch.rag import Rag
from rag_opensearch.settings import MAX_K, Decoding
from rag_opensearch.types import Answer, Baseline, Filter, Hit, Mode, Retrieval, Retrieved

Method = Literal[Mode, Baseline]
MODES: Final[tuple[Mode, ...]] = ("sequence", "token")
"""The paper's two, which are scored unless others are named."""
BASELINES: Final[tuple[Baseline, ...]] = get_args(Baseline)


def evaluate(
    rag: Rag,
    questions: Iterable[Question],
    reader: Asker | None,
    methods: Sequence[Method] | None = None,
    k: int = 5,
    retrieval: Retrieval | None = None,
    progress: Callable[[int, int], None] | None = None,
    *,
    filter: Filter | None = None,
    decoding: Decoding | None = None,
    gate: Gate | None = None,
    second_hop: bool = False,
) -> Report:
    """Score retrieval and each of `methods`. `progress` is called with (done, total).

    `reader` asks the questions that name none of their own. A leak, or a failure of `gate`,
    raises nothing: it makes the report's `passed` false.
    """
    questions = list(questions)
    if not questions:
        raise InputError("There are no questions to evaluate. Pass at least one.")
    if not all(isinstance(question, Question) for question in questions):
        raise InputError("`evaluate` takes Questions. Read a file with `read_questions`.")
    check_count(k, "k", MAX_K)
    for method in methods or ():
        check_choice(method, Method, "method")
    askers = [_asker(question, number, reader) for number, question in enumerate(questions, 1)]
    methods = list(dict.fromkeys(usual_modes(rag) if methods is None else methods))
    check_instance(gate, Gate, "gate")
    if gate:
        gate.check_applies(questions, methods)
    retrieve = partial(rag.retrieve, k=k, retrieval=retrieval, filter=filter, second_hop=second_hop)
    answer = partial(rag.answer, decoding=decoding)
    # Untimed: it finds a missing index before the generator loads, and warms the connection.
    retrieve(questions[0].text, askers[0])
    leaks = LeakDetector(rag, questions)
    if methods:
        rag.load()

    outcomes = []
    for number, (question, who) in enumerate(zip(questions, askers, strict=True), 1):
        try:
            outcome, hits, replies = _ask(
                question,
                partial(retrieve, who=who, history=question.history),
                answer,
                methods,
                turn=number - 1,
            )
        except (InputError, RestrictedGeneratorError) as error:
            raise type(error)(f"{question.place(number)}: {error}") from None
        leaks.inspect(question, number, hits, replies)
        outcomes.append(outcome)
        if progress:
            progress(len(outcomes), len(questions))
    report = replace(summarise(leaks.withhold(outcomes), k), leak_check=leaks.result())
    return gate.apply(report) if gate else report


def usual_modes(rag: Rag) -> tuple[Mode, ...]:
    """`MODES`, less RAG-Token for an endpoint that cannot run it."""
    endpoint = rag.indices.models.endpoint
    return ("sequence",) if endpoint and not endpoint.prefill else MODES


def _asker(question: Question, number: int, default: Asker | None) -> Asker:
    if (asker := question.reader or default) is None:
        raise InputError(
            f"{question.place(number)}: The question has no `reader`, and none is given for "
            "such questions. Pass --user NAME, or --unrestricted to ignore ACLs."
        )
    return asker


def _ask(
    question: Question,
    retrieve: Callable[[str], Retrieved],
    answer: Callable[..., Answer],
    methods: list[Method],
    turn: int,
) -> tuple[Outcome, list[Hit], list[Answer]]:
    began = perf_counter()
    retrieved = retrieve(question.text)
    searching = perf_counter() - began

    hits = list(retrieved.hits)
    attempts, replies = {}, []
    # Each method takes its turn at going first, so that none always meets cold caches.
    first = turn % max(len(methods), 1)
    for method in methods[first:] + methods[:first]:
        began = perf_counter()
        # A second hop that ends in an abstention leaves no passage in the reply, but can leak.
        searches: list[Retrieved] = []
        reply = answer(retrieved, mode=method, on_search=searches.append)
        further = [hit for found in searches for hit in found.hits]
        seconds = perf_counter() - began + (0 if method == "no-retrieval" else searching)
        holding = [holds_answer(hit, question) for hit in [*retrieved.hits, *further]]
        cause = cause_of(reply, question, method, holding)
        hits += [hit for hit in further if _place(hit) not in map(_place, hits)]
        attempts[method] = _score(question, reply, seconds, cause)
        replies.append(reply)

    outcome = Outcome(
        question,
        gold_rank=first_rank(hit.doc_id in question.gold for hit in retrieved.hits),
        answer_rank=first_rank(_has_answer(hit, question) for hit in retrieved.hits),
        retrieval_seconds=searching,
        attempts={method: attempts[method] for method in methods},
        retrieved=[
            _passage(hit, question, 1 if number < len(retrieved.hits) else 2)
            for number, hit in enumerate(hits)
        ],
        key=question.key,
    )
    return outcome, hits, replies


def _has_answer(hit: Hit, question: Question) -> bool:
    if question.evidence and has_evidence(hit.text, question.evidence):
        return True
    return any(contains(hit.text, text) for text in question.answers)


def _place(hit: Hit) -> tuple[object, ...]:
    return hit.document, hit.revision, hit.start


def _passage(hit: Hit, question: Question, hop: int) -> Passage:
    return Passage(hit.doc_id, hit.title, hit.start, hit.end, holds_answer(hit, question), hop)


def _score(question: Question, answer: Answer, seconds: float, cause: Cause | None) -> Attempt:
    citations, evidence = answer.citations, question.evidence
    useful = cause is None if question.needs else None
    dead_end = None
    if question.needs and evidence:
        dead_end = not (useful or shows_evidence(answer, evidence))
    return Attempt(
        text=answer.text,
        confidence=answer.confidence,
        exact_match=exact_match(answer.text, question.answers),
        f1=f1(answer.text, question.answers),
        quote_has_answer=is_quoted(answer),
        cites_gold=any(citation.doc_id in question.gold for citation in citations),
        seconds=seconds,
        reason=answer.reason,
        quote=citations[0].quote if citations else None,
        cited=citations[0].doc_id if citations else None,
        cause=cause,
        hops=answer.hops,
        form=None if answer.text is None else answer.form,
        words=len(plain_words(answer.text or "")),
        useful=useful,
        dead_end=dead_end,
    )
