"""Reads, shapes and checks one search's passages, in the way that suits the question."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final, Literal, get_args

from rag_opensearch.calibration import DEFAULT_CALIBRATION, Calibration, Logistic
from rag_opensearch.generation import answer as shape
from rag_opensearch.generation import excerpt
from rag_opensearch.generation.citations import as_verdict
from rag_opensearch.generation.confidence import (
    NOTHING_RELEVANT,
    UNSUPPORTED,
    abstention,
    checked,
    checked_excerpt,
    checked_unread,
    ruled_out,
)
from rag_opensearch.generation.conflicts import Conflict, as_of, find_conflicts, without_outdated
from rag_opensearch.generation.forms import Kind, is_personal, kind_of
from rag_opensearch.generation.mentions import is_about_another
from rag_opensearch.generation.mixture import Mixture
from rag_opensearch.generation.records import as_named, may_be_anothers
from rag_opensearch.generation.statements import cite_verdict, verdict
from rag_opensearch.languages import is_foreign
from rag_opensearch.models.batching import Steps
from rag_opensearch.models.generator import Generator
from rag_opensearch.models.protocols import Checker, Reranker, Task, reads
from rag_opensearch.models.registry import Models
from rag_opensearch.retrieval.exact import narrowed
from rag_opensearch.retrieval.ranking import log_softmax
from rag_opensearch.settings import Decoding
from rag_opensearch.text import row_spans
from rag_opensearch.types import UNKNOWN_TEXT, Answer, Baseline, Mode, Retrieved

_When = Literal["never", "if unsure", "always"]
_WRITTEN_TOKENS: Final = 320
_WRITTEN_GROUP: Final = 3
# A phrase that is less sure is shown in its sentence, so that the asker can judge it. On nq train,
# 83% or more are right in each tenth from here up, and 73% in the one below.
_SURE_PHRASE: Final = 0.6


@dataclass(frozen=True)
class Plan:
    """The caller's options, resolved for this question and these models."""

    generator: Generator
    reranker: Reranker | None
    checker: Checker | None
    kind: Kind
    mode: Mode | Baseline
    decoding: Decoding
    task: Task
    calibration: Calibration | None
    """None if the confidence is not calibrated."""
    excerpt_model: Logistic | None
    """The same for the source's own sentences."""
    writes: _When
    """When `answer` only prepares an answer in the generator's own words."""

    @property
    def writing(self) -> Decoding:
        decoding = self.decoding
        is_grouped = self.generator.is_chat and self.mode == "sequence"
        return replace(
            decoding,
            max_tokens=decoding.max_tokens or _WRITTEN_TOKENS,
            group_size=decoding.group_size or (_WRITTEN_GROUP if is_grouped else 1),
            # As in the paper: one group hardly ever gives another's long answer.
            rescoring="fast",
        )

    def is_written(self, answer: Answer) -> bool:
        if self.writes == "if unsure" and self.decoding.abstain and self.decoding.calibrated:
            is_disputed = any(each.citations for each in answer.alternatives)
            is_unsure = answer.form == "sentences" and answer.confidence < _SURE_PHRASE
            return (is_unsure and not is_disputed) or not (answer.text or answer.abstained)
        return self.writes == "always" and not answer.abstained

    def current_answer(self, found: Retrieved) -> Steps[tuple[Answer, Retrieved, list[Conflict]]]:
        """The answer without outdated passages, those that it was read from, and the conflicts."""
        if not self.decoding.calibrated:
            return (yield from self.answer(found)), found, []
        if (then := as_of(found, self.reranker)) and (
            read := (yield from self.current_answer(then))
        )[0].citations:
            return read
        if conflicts := (yield from find_conflicts(found, self.reranker, self.checker)):
            answer = yield from self.answer(current := without_outdated(found, conflicts))
            if any(each.is_settled_by(answer) for each in conflicts):
                return answer, current, conflicts
        return (yield from self.answer(found)), found, []

    def answer(self, found: Retrieved) -> Steps[Answer]:
        abstain, usable = self.decoding.abstain, narrowed(found)
        if self.mode != "no-retrieval" and (not found.hits or (abstain and usable is None)):
            return abstention(NOTHING_RELEVANT)
        found = usable or found
        reads_apart = self.mode not in ("no-retrieval", "one-prompt")
        may_quote = reads_apart and self.decoding.length != "short"
        quotes = may_quote and (self.kind != "fact" or self.writes == "always")
        # Only a calibration that was fitted below the reranker's floor can judge an answer there.
        is_fitted = self.calibration and self.calibration.excerpt
        judge = self.excerpt_model if quotes else is_fitted
        if abstain and found.relevant is False and not (judge and shape.near(found)):
            return abstention(NOTHING_RELEVANT)
        if self.writes == "always" and not reads_apart:  # A baseline has nothing to fall back on.
            return Answer(text=None, abstained=False, reason=None, confidence=0.0)
        read = self._quoted if quotes else self._generated
        answer = yield from (self._in_any_language(found, read) if reads_apart else read(found))
        if abstain and self.kind in ("fact", "yes-no") and may_be_anothers(found.question, answer):
            return abstention(UNSUPPORTED)
        if may_quote and (yield from self._is_about_another(found, answer)):
            return ruled_out(answer, self.decoding)
        # Where a table has a row for each case, no one phrase answers.
        is_tabled = found.relevant and any(len(row_spans(h.text)) > 1 for h in found.hits[:1])
        retries = answer.abstained and may_quote and not quotes
        if retries and is_tabled and is_personal(found.question):
            return (yield from replace(self, kind="list")._quoted(found))
        return answer

    def _is_about_another(
        self, found: Retrieved, answer: Answer, strict: bool = False
    ) -> Steps[bool]:
        # A second hop's question has words that only its bridge holds.
        if not (self.decoding.calibrated and answer.citations) or found.bridge:
            return False
        judges = self.reranker, self.checker
        return (yield from is_about_another(*judges, found.question, answer, strict))

    def _in_any_language(
        self, found: Retrieved, read: Callable[[Retrieved], Steps[Answer]]
    ) -> Steps[Answer]:
        """What `read` answers, or the source's sentences where the language is in its way."""
        texts = found.question, found.hits[0].text
        if not all(reads(self.generator.model, text) for text in texts):
            return self._unread(found)
        answer = yield from read(found)
        is_garbled = answer.form == "phrase" and UNKNOWN_TEXT in (answer.text or "")
        if is_garbled and not all(hit.text.isascii() for hit in found.hits):
            return self._unread(found)
        may_retry = self.kind == "fact" and self.decoding.length != "short"
        if answer.abstained and may_retry and is_foreign(" ".join(texts)):
            # Its copy in another language can be unlikely, though it is sure that there is one.
            quoted = yield from self._quoted(found)
            return quoted if quoted.signals.get("unanswerable", 0) < 0 else answer
        return answer

    def _generated(self, found: Retrieved) -> Steps[Answer]:
        decoding, calibration = self.decoding, self.calibration
        if calibration and calibration.temperature != 1:
            found = replace(found, log_prior=log_softmax(found.log_prior, calibration.temperature))
        keeps_doubt = bool(calibration and calibration.keeps_doubt)
        mixture = Mixture(self.generator, found, self.mode, decoding, self.task, keeps_doubt)
        candidates = yield from mixture.decode(decoding)
        answer = yield from shape.phrase(mixture, candidates, decoding)
        if (said := as_verdict(answer.text or "")) is not None:
            read = mixture.usable(answer.passages)
            quotes = yield from cite_verdict(self.checker, found.question, said, read)
            answer = replace(answer, citations=quotes)
            if (yield from self._is_about_another(found, answer, strict=True)):
                answer = replace(answer, citations=[])
        phrase = answer
        answer = yield from checked(mixture, phrase, calibration, decoding, self.checker)
        is_unjudged = self.writes == "if unsure" and self.task == "doubt" and not calibration
        if answer.abstained and phrase.text and is_unjudged and decoding.threshold is None:
            # It found an answer, but not in words that can be cited. Only a sentence can still do.
            passed = yield from self._quoted(found)
            return replace(passed, text=None, form=None)
        if decoding.length == "short" or answer.abstained:
            return answer
        is_judged = decoding.abstain and (calibration or self.task == "doubt")
        is_unsure = is_judged and answer.confidence < _SURE_PHRASE
        always = decoding.length == "sentences"
        answer = excerpt.around(found, answer, self.reranker, always, bool(is_unsure))
        return shape.completed(found.question, answer) if answer.form == "phrase" else answer

    def _unread(self, found: Retrieved) -> Answer:
        """The source's own sentences, where the generator lacks their script or the question's."""
        if self.decoding.abstain and not shape.near(found):
            return abstention(NOTHING_RELEVANT)
        if (answer := excerpt.excerpt(found, self.kind, self.reranker, brief=True)) is None:
            return abstention(UNSUPPORTED)
        shown = excerpt.evidence(answer)
        return checked_unread(found.question, answer, shown, self.reranker, self.decoding)

    def _quoted(self, found: Retrieved) -> Steps[Answer]:
        """The source's own sentences, if the generator finds an answer in them."""
        if self.decoding.abstain and not shape.near(found):  # Without a reranker there is no floor.
            return abstention(NOTHING_RELEVANT)
        if self.mode == "top-passage":
            found = replace(found, hits=found.hits[:1], log_prior=[0.0])
        if self.kind in ("fact", "yes-no"):
            found = as_named(found, self.kind == "yes-no")
        if (answer := excerpt.excerpt(found, self.kind, self.reranker)) is None:
            if self.decoding.abstain:
                return abstention(UNSUPPORTED)
            return (yield from self._generated(found))
        answer = replace(answer, method="top-passage" if self.mode == "top-passage" else "sequence")
        shown = excerpt.evidence(answer)
        if self.excerpt_model:
            alone = replace(found, hits=[shown], log_prior=[0.0])
            mixture = Mixture(self.generator, alone, "sequence", Decoding(), "answer")
            answer = yield from checked_excerpt(
                mixture, answer, self.kind, self.excerpt_model, self.decoding, self.checker
            )
        if self.kind == "yes-no" and self.decoding.length == "auto" and not answer.abstained:
            is_so = yield from verdict(self.checker, found.as_typed or found.question, shown)
            if is_so is None or (yield from self._is_about_another(found, answer, strict=True)):
                return answer
            return excerpt.with_verdict(answer, is_so)
        return answer


def plan_for(
    models: Models, found: Retrieved, mode: Mode | Baseline | None, decoding: Decoding
) -> Plan:
    generator = models.generator_for(found.asker)
    mode = generator.choose_mode(mode)
    if mode in get_args(Baseline):
        decoding = replace(decoding, abstain=False, calibrated=False)
    suited = [each for each in found.calibrations if each.generator == generator.name]
    calibration = suited[0] if suited and decoding.calibrated else None
    excerpt_model = next(each.excerpt for each in (*suited, DEFAULT_CALIBRATION) if each.excerpt)
    if calibration and not calibration.excerpt:  # Its owner's strictness holds for every form.
        strictest = max(calibration.threshold, excerpt_model.threshold)
        excerpt_model = replace(excerpt_model, threshold=strictest)

    # The prompt must be the one that the calibration was fitted on, or the generator trained on.
    one_pass = (calibration and calibration.one_pass) or (
        generator.trained and generator.trained.task == "doubt"
    )
    # With no calibration to judge its answer, a chat model must at least be free to give none.
    one_pass = one_pass or (generator.is_chat and decoding.calibrated and not calibration)
    untaught = mode == "fusion" and generator.traits.mode != mode
    may_decline = one_pass and generator.traits.answers_while_doubting and not untaught
    task: Task = "doubt" if may_decline else "answer"
    kind = "fact" if decoding.length == "short" else kind_of(found.question)
    writes: _When = "never"
    if decoding.length == "sentences" and generator.can("sentences"):
        writes = "always"
    elif decoding.length == "auto" and generator.is_chat and mode not in get_args(Baseline):
        # Below the reranker's floor, only a fitted calibration can judge a phrase.
        is_unjudged = found.relevant is False and not (calibration and calibration.excerpt)
        writes = "always" if kind != "fact" or is_unjudged else "if unsure"
    return Plan(
        generator,
        models.reranker(),
        models.checker_for(found.asker),
        kind,
        mode,
        decoding,
        task,
        calibration,
        excerpt_model if decoding.calibrated else None,
        writes,
    )
