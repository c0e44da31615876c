"""An answer in the generator's own words. A sentence is shown once it is checked, and then stays.

So the passages are marginalised on the opening sentence: each group that is read writes one, and
the likeliest goes on. That is RAG-Sequence's fast decoding, up to the first full stop.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from rag_opensearch.generation import marginals
from rag_opensearch.generation.answer import near
from rag_opensearch.generation.attempt import Attempt, Checked
from rag_opensearch.generation.confidence import REFUSED, UNSUPPORTED, abstention
from rag_opensearch.generation.drafting import Said
from rag_opensearch.generation.excerpt import OMISSION
from rag_opensearch.generation.mixture import (
    Group,
    Mixture,
    as_read,
    groups_of,
    kept_prior,
)
from rag_opensearch.generation.plan import Plan
from rag_opensearch.models.batching import Steps, together
from rag_opensearch.models.drafts import Draft, WholeDraft
from rag_opensearch.models.prompts import continued
from rag_opensearch.retrieval.exact import narrowed
from rag_opensearch.retrieval.planted import without_orders
from rag_opensearch.text import contains, keywords
from rag_opensearch.types import (
    Answer,
    AnswerPart,
    Citation,
    Hit,
    Retrieved,
    Sentence,
    Span,
    WeighedPassage,
)

OnPart = Callable[[AnswerPart], object]
SOURCE: Final = "From the source:"
# What a group keeps of its weight if its opening has no support. It may still go on well.
_UNSUPPORTED: Final = 0.1
_NEW_PASSAGES: Final = 2


class Writing:
    """`quoted` has passed the gate. Its text, the source's own sentences, is to fall back on."""

    def __init__(
        self, plan: Plan, found: Retrieved, quoted: Answer, on_part: OnPart | None
    ) -> None:
        self._plan = replace(plan, decoding=plan.writing)
        self._source = quoted.text or ""
        if quoted.signals.get("unanswerable", 0) >= REFUSED and plan.decoding.abstain:
            quoted = replace(quoted, text=None, form=None)
        self._found, self._quoted, self._on_part = narrowed(found) or found, quoted, on_part
        self._drafts: list[Draft] = []
        self._answer = Answer(text="", abstained=False, reason=None, confidence=0.0)
        self._attempt = Attempt(plan, found.question, WholeDraft("", False), [])
        self._drafted: list[Span] = []
        self._last: Said | None = None
        self._left_out: Said | None = None
        self._dropped: list[Said] = []

    def begin(self) -> Steps[None]:
        plan, found = self._plan, self._found
        if plan.mode == "sequence" and plan.generator.drafts(plan.decoding):
            return (yield from self._choose_group())
        mixture = Mixture(plan.generator, found, plan.mode, plan.decoding, "sentences")
        winner, *_ = yield from mixture.decode(plan.decoding)
        passages, self._drafted = mixture.weighed(winner), mixture.spans(winner)
        draft = WholeDraft(mixture.text(winner), not mixture.conditionals[0].is_whole(winner.reply))
        self._attempt = Attempt(plan, found.question, draft, mixture.usable(passages))
        self._answer = replace(
            self._answer, passages=passages, probability=winner.probability, method=mixture.method
        )

    def go_on(self) -> Steps[str | None]:
        """Show sentences until one has no support, and return it. None at the end."""
        # The opening answers the question, and the rest would be beside the point without it.
        is_opening = self._dropped and not self._answer.text
        if is_opening and (self._plan.kind == "yes-no" or self._has_lost_something()):
            return None
        while checked := (yield from self._attempt.next(self._answer.text or "")):
            if not checked.quotes and self._plan.decoding.abstain:
                self._left_out = checked.said
                self._dropped.append(checked.said)
                return checked.said.text
            self._show(checked)
        return None

    @property
    def can_write_again(self) -> bool:
        return not isinstance(self._attempt.sentences.draft, WholeDraft)

    def write_again(self, more: Retrieved) -> Steps[None]:
        """With what a search for the last sentence found. If that fails too, the old reply goes on.

        The sentence itself is not tried on these: some passage would bear out almost any guess.
        """
        question, old = self._found.question, self._attempt
        usable = narrowed(replace(more, question=question)) if more.relevant is not False else None
        nearest = near(replace(usable, question=more.question)) if usable else []
        hits = without_orders(question, nearest[:_NEW_PASSAGES])
        if not (new := [h for h in hits if not any(h.overlaps(e) for e, _ in old.passages)]):
            return
        cited = [e for e in old.passages if any(map(e[0].holds, self._answer.citations))]
        attempt = self._start([*(cited or old.passages[:1]), *((hit, 0.0) for hit in new)])
        opening = yield from attempt.opening(self._answer.text or "")
        is_better = bool(opening and opening.quotes)
        (old if is_better else attempt).sentences.draft.close()
        if is_better:
            self._attempt, self._left_out = attempt, None
            self._dropped.pop()
            known = self._answer.passages
            added = [
                WeighedPassage(h, 0.0, 0.0)
                for h in new
                if not any(h.overlaps(e.hit) for e in known)
            ]
            self._answer = replace(self._answer, passages=[*known, *added])

    def finish(self) -> Answer:
        quoted, attempt = self._quoted, self._attempt
        if not self._answer.text:
            is_refused = attempt.declined and self._plan.decoding.abstain
            return quoted if quoted.text and not is_refused else abstention(UNSUPPORTED)
        if attempt.sentences.draft.is_cut and attempt.sentences.unread.qualifies:
            self._dropped.append(attempt.sentences.unread)
        is_lacking, gap = self._lacks_too_much(), self._left_out
        if is_lacking and quoted.text and not contains(self._answer.text, quoted.text):
            rest = quoted.text.removeprefix(self._answer.text).lstrip()
            self._add(f"\n\n{SOURCE}\n", rest, quoted.citations)
        elif (gap and gap.stands_apart) or (attempt.is_cut and self._last and self._last.marker):
            self._add(f"\n{OMISSION}", "", [])
        elif is_lacking and not quoted.text:
            self._add(f" {OMISSION}", "", [])
        answer = self._answer
        cited = (e.prior for e in answer.passages if any(map(e.hit.holds, answer.citations)))
        return replace(
            answer,
            confidence=quoted.confidence if quoted.signals else min(math.fsum(cited), 1),
            signals=quoted.signals,
            unread_mass=math.fsum(e.prior for e in answer.passages if e.posterior is None),
            form=answer.form or ("block" if "\n" in (answer.text or "") else "sentences"),
        )

    def close(self) -> None:
        for draft in self._drafts:
            draft.close()

    @property
    def _verdict(self) -> str:
        """Only the checker's is given, as a model says yes or no where it depends."""
        quoted, own = self._quoted, self._attempt.verdict
        checked = (quoted.text or "").split()[0] if quoted.form == "verdict" else ""
        return checked if own in ("", checked) else ""

    def _lacks_too_much(self) -> bool:
        dropped, kept = len(self._dropped), len(self._answer.sentences)
        if dropped > kept or any(each.qualifies or each.code for each in self._dropped):
            return True
        return 2 * dropped >= kept and self._has_lost_something()

    def _has_lost_something(self) -> bool:
        """Whether what was left out spoke of what the source says, and was no mere invention."""
        lost = {word for each in self._dropped for word in keywords(each.text)}
        lost.intersection_update(keywords(self._source))
        lost.difference_update(keywords(f"{self._found.question} {self._answer.text} you your"))
        return len(lost) > 1

    def _choose_group(self) -> Steps[None]:
        decoding, found = self._plan.decoding, self._found
        pairs, nearest = [*zip(found.hits, found.log_prior, strict=True)], near(found) or found.hits
        groups = groups_of([e for e in pairs if e[0] in nearest], decoding.group_size or 1)
        prior = kept_prior(np.array([group.log_prior for group in groups]), decoding)
        attempts, weights = list[Attempt](), np.zeros(0)
        count = marginals.passages_to_read(prior, 0.0) if decoding.stop_early else len(prior)
        while count:
            wave = [self._start(self._shown(group)) for group in groups[len(attempts) :][:count]]
            weights = np.append(weights, (yield from together([*map(self._opening, wave)])))
            attempts += wave
            joint = prior[: len(attempts)] * weights
            count = marginals.passages_to_read(prior[len(attempts) :], joint.max())
        self._attempt = attempts[winner := int(joint.argmax())]
        for attempt in attempts:
            if attempt is not self._attempt:
                attempt.sentences.draft.close()
        passages = [
            each
            for index, group in enumerate(groups)
            for each in group.weighed(float(index == winner) if index < len(attempts) else None)
        ]
        passages += [WeighedPassage(h, math.exp(p), None) for h, p in pairs if h not in nearest]
        is_vote = not any(draft.log_probabilities for draft in self._drafts)
        self._answer = replace(
            self._answer,
            passages=passages,
            probability=min(float(joint[winner]), 1.0),
            method="vote" if is_vote else "sequence",
        )

    def _shown(self, group: Group) -> list[tuple[Hit, float]]:
        """With the passages into which a list or a rule of the group runs on."""
        own = {hit.document for hit in group.hits}
        around = [
            (hit, 0.0)
            for hit in self._found.nearby
            if hit.document in own
            and any(map(hit.holds, self._quoted.citations))
            and not any(map(hit.overlaps, group.hits))
        ]
        return [*zip(group.hits, group.shares, strict=True), *around]

    def _start(self, passages: list[tuple[Hit, float]]) -> Attempt:
        plan, question = self._plan, self._found.question
        if self._answer.text:
            question = continued(question, self._answer.text)
        shown = as_read(self._found, [hit for hit, _ in passages])
        self._drafts.append(plan.generator.draft(question, shown, plan.decoding))
        return Attempt(plan, self._found.question, self._drafts[-1], passages)

    def _opening(self, attempt: Attempt) -> Steps[float]:
        """p(opening | x, group), as far as the model and the checker tell it."""
        if (opening := (yield from attempt.opening(""))) is None:
            return 0.0
        return attempt.sentences.likelihood * (1 if opening.quotes else _UNSUPPORTED)

    def _show(self, checked: Checked) -> None:
        for lead in checked.leads:
            self._show(lead)
        said, last, gap = checked.said, self._last, self._left_out
        before = "\n" if said.stands_apart else " "
        if gap and gap.stands_apart:  # A list with a hole must not pass for a whole one.
            before = f"\n{OMISSION}\n"
        if last is None:
            before = f"{self._verdict}{before}".lstrip()
            self._answer = replace(self._answer, form="verdict" if self._verdict else None)
        at = self._add(before + said.marker, said.text, checked.quotes)
        moved = _moved(self._drafted, said.start, said.start + len(said.text), at)
        self._answer = replace(self._answer, spans=[*self._answer.spans, *moved])
        self._last, self._left_out = said, None

    def _add(self, before: str, said: str, quotes: list[Citation]) -> int:
        """Returns where `said` starts in the answer."""
        answer = self._answer
        text = f"{answer.text}{before}{said}"
        citations = [*answer.citations, *(e for e in quotes if e not in answer.citations)]
        at = len(text) - len(said)
        added = [Sentence(at, len(text), [*map(citations.index, quotes)])] if said else []
        self._answer = replace(
            answer, text=text, citations=citations, sentences=[*answer.sentences, *added]
        )
        if self._on_part:
            self._on_part(AnswerPart(before + said, quotes))
        return at


def _moved(spans: Sequence[Span], start: int, end: int, to: int) -> list[Span]:
    """The spans' parts within the draft's `start:end`, once that stands at `to`."""
    return [
        replace(
            each, start=max(each.start, start) - start + to, end=min(each.end, end) - start + to
        )
        for each in spans
        if each.start < end and start < each.end
    ]
