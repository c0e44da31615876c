"""The one answer path: every question and claim to be answered goes through `Driver.respond`."""

import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import InvalidStateError
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, get_args

from rag_opensearch.batch import Call, side_by_side
from rag_opensearch.errors import EndpointError
from rag_opensearch.generation.answer import related
from rag_opensearch.generation.chains import Chain, is_nested
from rag_opensearch.generation.confidence import abstention
from rag_opensearch.generation.conflicts import Conflict, with_conflicts, without_outdated
from rag_opensearch.generation.pending import Pending
from rag_opensearch.generation.plan import plan_for
from rag_opensearch.generation.questions import standalone
from rag_opensearch.generation.verify import verify
from rag_opensearch.generation.writing import OnPart, Writing
from rag_opensearch.models.batching import Steps, run, until
from rag_opensearch.operations.indices import Indices
from rag_opensearch.retrieval.follow_ups import follow_up
from rag_opensearch.retrieval.hops import hop
from rag_opensearch.retrieval.planted import without_orders
from rag_opensearch.retrieval.ranking import QUOTED
from rag_opensearch.retrieval.retriever import Retriever
from rag_opensearch.settings import MAX_QUESTION_LENGTH, Decoding
from rag_opensearch.tracing import Timings, stage
from rag_opensearch.types import Answer, AnswerPart, Baseline, Mode, Request, Retrieved, Verdict

T = TypeVar("T")
Result = TypeVar("Result", Answer, Verdict)
OnSearch = Callable[[Retrieved], object]
"""Called with each further search's passages, since an abstention carries none."""


@dataclass(frozen=True)
class Driver:
    indices: Indices

    def respond(
        self,
        asked: Request | Retrieved,
        mode: Mode | Baseline | None = None,
        decoding: Decoding | None = None,
        *,
        is_claim: bool = False,
        on_search: OnSearch | None = None,
        on_part: OnPart | None = None,
    ) -> Steps[Any]:
        """An `Answer`, or a claim's `Verdict`. Given passages' ACLs are not checked again."""
        first = asked if isinstance(asked, Retrieved) else self._first_search(asked, is_claim)
        try:
            if not is_claim:
                return (
                    yield from self._answer(first, mode, decoding or Decoding(), on_search, on_part)
                )
            checker = self.indices.models.checker_for(first.asker)
            began = time.perf_counter()
            verdict = yield from verify(checker, first, self.indices.models.reranker())
            return _timed(verdict, first, time.perf_counter() - began)
        except EndpointError as error:
            # A new one, as other askers may share this failure, and must not see these passages.
            failure = EndpointError(str(error), error.fault)
            failure.related = related(first, abstention(str(error)))
            raise failure from None

    def _first_search(self, request: Request, is_claim: bool) -> Retrieved:
        self.indices.prefetch(for_claim=is_claim)
        return self.retrieve(request)

    def _answer(
        self,
        first: Retrieved,
        mode: Mode | Baseline | None,
        decoding: Decoding,
        on_search: OnSearch | None,
        on_part: OnPart | None,
    ) -> Steps[Answer]:
        request = None if mode in get_args(Baseline) else first.request
        if request and decoding.max_hops > 1 and is_nested(first.question):
            return (yield from self._hop_by_hop(first, mode, decoding, on_search))

        plan = plan_for(self.indices.models, first, mode, decoding)
        searches = 2 if request and request.second_hop and plan.kind == "fact" else 1
        began = time.perf_counter()

        found, answers = first, list[Answer]()
        while True:
            # Read, shape and check.
            answer, found, conflicts = yield from plan.current_answer(found)
            if is_written := plan.is_written(answer):
                writing = Writing(plan, found, answer, on_part)
                answer = yield from self._written(writing, found, conflicts, decoding, on_search)
            answers.append(answer := with_conflicts(answer, conflicts))
            is_settled = answer.citations or (is_written and answer.text)
            if is_settled or len(answers) == searches:
                break
            # Retrieve again.
            found = self.search_again(first)
            if on_search:
                on_search(found)

        if not is_settled:  # A second hop that found nothing changes nothing.
            answer = answers[0]
        elif found.bridge:  # The sentence that led to this search is part of the evidence.
            citations = [*answer.citations, found.bridge.citation(0.0)]
            answer = replace(answer, hops=len(answers), citations=citations)
        rewritten = first.question if first.rewritten else None
        answer = replace(answer, rewritten=rewritten, related=related(first, answer))
        return _timed(answer, first, time.perf_counter() - began)

    def _written(
        self,
        writing: Writing,
        found: Retrieved,
        conflicts: Sequence[Conflict],
        decoding: Decoding,
        on_search: OnSearch | None,
    ) -> Steps[Answer]:
        """An unsupported sentence is searched for, as the same asker and with the same filter."""
        with closing(writing):
            yield from writing.begin()
            left = decoding.max_searches if writing.can_write_again else 0
            while (lacking := (yield from writing.go_on())) is not None:
                if found.request and left:
                    left, words = left - 1, f"{found.question} {lacking}"[:MAX_QUESTION_LENGTH]
                    again = replace(found.request, question=words)
                    more = self.indices.search(again, Retriever.retrieve)
                    if on_search:
                        on_search(more)
                    yield from writing.write_again(without_outdated(more, conflicts))
            return writing.finish()

    def _hop_by_hop(
        self,
        first: Retrieved,
        mode: Mode | Baseline | None,
        decoding: Decoding,
        on_search: OnSearch | None,
    ) -> Steps[Answer]:
        """Each step of a nested question is asked as the same asker and with the same filter."""
        assert first.request is not None
        plain = replace(decoding, max_hops=1)
        direct = yield from self.respond(first, mode, plain, on_search=on_search)
        began, chain = time.perf_counter(), Chain(first, direct, decoding)
        while question := chain.next_question():
            found = self.retrieve(replace(first.request, question=question, second_hop=False))
            if on_search:
                on_search(found)
            how = replace(plain, length="short") if chain.wants_a_name else plain
            chain.add(found, (yield from self.respond(found, mode, how)))
        seconds = direct.timings["generate"] + time.perf_counter() - began
        return _timed(chain.answer(), first, seconds)

    def retrieve(self, request: Request) -> Retrieved:
        """The passages that the asker may see, with their prior."""
        models, asked, timings = self.indices.models, request.question, Timings()
        search: Callable[[Retriever, Request], Retrieved] = Retriever.retrieve
        if request.history:
            with stage(timings, "rewrite"):
                # Without its endpoint, the rules still find passages for the asker to read.
                written = None
                with suppress(EndpointError):
                    written = standalone(
                        models.generator_for(request.asker), asked, request.history
                    )
            if written:
                request = replace(request, question=written)
            else:
                search = follow_up
        found = self.indices.search(request, search)
        request = replace(request, question=found.question, history=())
        with stage(found.timings, "search"):
            nearby = self.indices.around(request.asker, found.hits[:QUOTED], request.filter)
        return replace(
            found,
            timings=timings | found.timings,
            calibrations=self.indices.calibrations(found.hits),
            rewritten=request.question != asked,
            request=request,
            nearby=without_orders(found.question, nearby),
        )

    def search_again(self, first: Retrieved) -> Retrieved:
        """A second hop, as the same asker and with the same filter."""
        assert first.request is not None
        return self.indices.search(first.request, partial(hop, first=first))

    def answer_all(
        self,
        batch: Sequence[Request | Retrieved],
        mode: Mode | Baseline | None,
        decoding: Decoding | None,
        on_search: OnSearch | None = None,
    ) -> list[Answer]:
        """One caller's questions, as a batch."""
        responses = [self.respond(one, mode, decoding, on_search=on_search) for one in batch]
        works = [partial(self._run, steps) for steps in responses]
        return side_by_side(works, self.indices.models.runtime.threads)

    def stream(
        self, request: Request, mode: Mode | None, decoding: Decoding | None
    ) -> Generator[AnswerPart | Answer, None, None]:
        """`respond`, with a pause after each round of the models' calls."""
        parts, given = list[AnswerPart](), 0
        replies: Any = None
        answer: Answer | None = None
        with closing(self.respond(request, mode, decoding, on_part=parts.append)) as steps:
            while answer is None:
                try:
                    calls = steps.send(replies)
                except StopIteration as finished:
                    calls, answer = [], finished.value
                yield from parts[given:]
                given, replies = len(parts), run(_made(calls))
        if answer.text and not parts:
            yield AnswerPart(answer.text, answer.citations)
        yield answer

    def answer_pending(self, batch: Sequence[Pending]) -> None:
        """Different callers' questions. Each ends, fails or is cancelled without the others."""

        def finish(one: Pending) -> None:
            steps = self.respond(one.retrieved, one.mode, one.decoding, on_part=one.on_part)
            # The future can be cancelled from another thread at any moment.
            with suppress(InvalidStateError):
                try:
                    answer = self._run(until(one.answer.cancelled, steps))
                except Exception as error:  # It may quote the question, so only its caller gets it.
                    one.answer.set_exception(error)
                else:
                    one.answer.set_result(answer)

        # Questions may share a context, and threads cannot.
        works = [partial(one.context.copy().run, finish, one) for one in batch]
        side_by_side(works, self.indices.models.runtime.threads)

    def verify(
        self, claim: Request | Retrieved, cancelled: Callable[[], bool] = lambda: False
    ) -> Verdict:
        verdict: Verdict = run(until(cancelled, self.respond(claim, is_claim=True)))
        return verdict

    def _run(self, steps: Steps[T]) -> T:
        return run(steps, shares=lambda: self.indices.models.generator().traits.shares_passes)


def _made(calls: list[Call]) -> Steps[Any]:
    return (yield calls)


def _timed(result: Result, before: Retrieved, generating: float) -> Result:
    stages = {**before.timings, "generate": generating}
    stages.pop("total", None)
    return replace(result, timings={**stages, "total": sum(stages.values())})
