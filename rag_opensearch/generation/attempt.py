"""One reply of the generator: which of its sentences say something, and which have support."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from rag_opensearch.generation.drafting import Said, Sentences
from rag_opensearch.generation.evidence import lines_of, terms
from rag_opensearch.generation.mixture import without_foreign_links
from rag_opensearch.generation.plan import Plan
from rag_opensearch.generation.support import copied_code, supported
from rag_opensearch.models.batching import Steps
from rag_opensearch.models.drafts import Draft
from rag_opensearch.text import contains, is_negated, words
from rag_opensearch.types import Citation, Hit

# A model that has lost the thread, or repeats itself, seldom finds it again.
_MAX_MISSES: Final = 3
_MIN_WORDS: Final = 3
# Headings that models give to any answer. They claim nothing.
_PLAIN_HEADINGS: Final = terms(
    "answer summary overview details steps note important key points differences similarities "
    "eligibility requirements conditions duration cost price pay coverage process how apply "
    "options here following follow instructions example tips main short"
)
_FOLLOWS_ON: Final = re.compile(r"(?:Th(?:is|at|ese|ose|ey)|It|He|She|Otherwise|If (?:so|not))\b")
_NUMBERED: Final = re.compile(r"^\d{1,2}[.)] ", re.MULTILINE)
_VERDICT: Final = re.compile(r"(Yes|No)(?:[,.;:!]| ?[\u2013\u2014]| -|$) ?", re.IGNORECASE)


@dataclass(frozen=True)
class Checked:
    said: Said
    quotes: list[Citation]
    leads: Sequence["Checked"] = ()
    """The lines that introduce it, and are to be shown now."""


class Attempt:
    """`passages` are those that it is written from, each with its posterior."""

    def __init__(
        self, plan: Plan, question: str, draft: Draft, passages: list[tuple[Hit, float]]
    ) -> None:
        self.sentences, self.passages = Sentences(draft), passages
        self._checker, self._question = plan.checker, question
        self._abstain = plan.decoding.abstain
        self.verdict = ""
        """The model's own "Yes." or "No."."""
        self.declined = False
        self._ahead: Checked | None = None
        self._leads: list[Said] = []
        self._last: Said | None = None
        """The last sentence, if it came after the last of the leads."""
        self._has_begun = False
        self._step: Citation | None = None
        self._misses = 0

    @property
    def is_cut(self) -> bool:
        return self.sentences.draft.is_cut or self._misses >= _MAX_MISSES

    def opening(self, shown: str) -> Steps[Checked | None]:
        """What `next` will give first."""
        self._ahead = yield from self.next(shown)
        return self._ahead

    def next(self, shown: str) -> Steps[Checked | None]:
        """The next sentence that adds to the answer so far."""
        if ahead := self._ahead:
            self._ahead = None
            return ahead
        if self.declined:
            return None
        while self._misses < _MAX_MISSES and (said := (yield from self.sentences.next())):
            if found := _VERDICT.match(said.text):
                self.verdict, rest = f"{found[1].title()}.", said.text[found.end() :]
                said = replace(said, text=rest[:1].upper() + rest[1:], label="")
            if said.declines and not self._has_begun:
                self.declined = True
                break
            is_short = len(words(said.text)) < _MIN_WORDS
            is_short &= not (said.is_listed or said.qualifies or self._leads)
            # Two lists may share an item.
            earlier = shown.rpartition(":\n")[2] if said.marker else shown
            if said.leads_in:
                self._leads = [*([] if self._last else self._leads), said]
                self._last = None
            elif not said.text or (self._abstain and is_short):
                continue
            elif contains(earlier, said.text) and not self._leads:
                self._misses += 1
            else:
                if self._last and self._last.is_listed and said.opens_line and not said.is_listed:
                    self._leads = []  # Their list is over, and none of it was shown.
                self._has_begun, self._last = True, said
                checked = yield from self._under_its_leads(said, shown)
                self._misses = 0 if checked.quotes or not self._abstain else self._misses + 1
                return checked
        return None

    def _under_its_leads(self, said: Said, shown: str) -> Steps[Checked]:
        # What points back to a sentence that was left out would seem to point to another.
        if self._misses and _FOLLOWS_ON.match(said.text):
            return Checked(said, [])
        before = "\n".join([shown, *(lead.text for lead in self._leads)])
        checked = yield from self._with_its_caveat(said, before)
        if not checked.quotes and said.label and checked.said == said:
            checked = yield from self._without_its_label(said, before)
        if said.marker[:1].isdigit() and checked.quotes and self._is_out_of_turn(checked.quotes):
            checked = Checked(checked.said, [])
        if self._abstain and not checked.quotes:
            return checked
        leads = []
        for lead in self._leads:
            above = yield from self._checked(lead, lead.text, shown)
            if not above.quotes and self._says_nothing_new(above.said.text, checked.quotes):
                above = Checked(above.said, checked.quotes)
            if not above.quotes:
                above = yield from self._checked(lead, f"{lead.text} {said.text}", shown)
            if self._abstain and not above.quotes:
                # Without it, the sentence would stand under another, or lose its sense.
                return Checked(said, [])
            leads.append(above)
        self._leads = []
        return replace(checked, leads=leads)

    def _without_its_label(self, said: Said, before: str) -> Steps[Checked]:
        rest = replace(said, text=said.text.removeprefix(said.label).strip())
        bare = yield from self._checked(rest, rest.text, f"{before}\n{said.label}")
        if bare.quotes and self._says_nothing_new(said.label, bare.quotes):
            return Checked(said, bare.quotes)
        # One with a word of the question or the passages may name a case, which the rest needs.
        known = " ".join([self._question, *(f"{e.context} {e.text}" for e, _ in self.passages)])
        is_idle = not is_negated(said.label) and terms(said.label).isdisjoint(terms(known))
        return bare if is_idle else Checked(bare.said, [])

    def _is_out_of_turn(self, quotes: list[Citation]) -> bool:
        """Whether a step comes before the last one in the source's own numbered list."""
        last, step = self._step, quotes[-1]
        if not _NUMBERED.search(step.quote):
            return False
        if (
            last
            and (last.document, last.heading) == (step.document, step.heading)
            and step.end < last.end
        ):
            return True
        self._step = step
        return False

    def _says_nothing_new(self, heading: str, quotes: list[Citation]) -> bool:
        """Whether it has only words of the quotes and their headings, and denies no more."""
        source = " ".join(
            f"{line.unit.context} {line.text}"
            for line in lines_of(heading, self.passages)
            if any(map(line.unit.is_in, quotes))
        )
        is_denial = is_negated(heading) and not is_negated(source)
        return not is_denial and terms(heading) <= terms(source) | _PLAIN_HEADINGS

    def _with_its_caveat(self, said: Said, before: str) -> Steps[Checked]:
        """A rule that fails for want of its condition may pass with the next sentence."""
        checked = yield from self._checked(said, said.text, before)
        if checked.quotes or not (caveat := (yield from self.sentences.peek())):
            return checked
        if caveat.qualifies and not caveat.opens_line:
            both = replace(said, text=f"{said.text} {caveat.text}")
            alone = yield from self._checked(caveat, caveat.text, f"{before} {said.text}")
            joined = yield from self._checked(both, both.text, before)
            if alone.quotes and joined.quotes:
                yield from self.sentences.next()
                return joined
        return checked

    def _checked(self, said: Said, claim: str, before: str) -> Steps[Checked]:
        if said.code and (quotes := copied_code(said.code, self.passages)):
            return Checked(said, quotes)
        linkless = without_foreign_links(said.text, [hit for hit, _ in self.passages])
        if linkless != said.text or said.code:
            return Checked(replace(said, text=linkless), [])
        given = self._question, claim, self.passages, before, said.hinted
        return Checked(said, (yield from supported(self._checker, *given)))
