"""One reply of the generator: which of its sentences say something, and which have support."""

import re
from dataclasses import dataclass, replace
from typing import Final

from rag_opensearch.generation.drafting import Said, Sentences
from rag_opensearch.generation.mixture import without_foreign_links
from rag_opensearch.generation.plan import Plan
from rag_opensearch.generation.support import supported
from rag_opensearch.generation.wording import addressed
from rag_opensearch.models.batching import Steps
from rag_opensearch.models.drafts import Draft
from rag_opensearch.text import contains, keywords, words
from rag_opensearch.types import Citation, Hit

# A model that has lost the thread, or repeats itself, seldom finds it again.
_MAX_MISSES: Final = 3
_MIN_WORDS: Final = 3
# An item with fewer words means nothing without the line that it stands under.
_WHOLE_ITEM: Final = 5
_FOLLOWS_ON: Final = re.compile(r"(?:Th(?:is|at|ese|ose|ey)|It|He|She|Otherwise|If (?:so|not))\b")
_VERDICT: Final = re.compile(r"(Yes|No)(?:[,.;:!]| ?[\u2013\u2014]| -|$) ?", re.IGNORECASE)


@dataclass(frozen=True)
class Checked:
    said: Said
    quotes: list[Citation]
    lead: "Checked | None" = None
    """The line that introduces it, if that is to be shown now."""


class Attempt:
    """`passages` are those that it is written from, each with its posterior."""

    def __init__(
        self, plan: Plan, question: str, draft: Draft, passages: list[tuple[Hit, float]]
    ) -> None:
        self.sentences, self.passages = Sentences(draft), passages
        self._checker, self._question = plan.checker, question
        self._abstain, self._is_yes_or_no = plan.decoding.abstain, plan.kind == "yes-no"
        self.verdict = ""
        """The model's own "Yes." or "No."."""
        self.declined = False
        self._ahead: Checked | None = None
        self._lead: Said | None = None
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
        asked = set(keywords(f"{self._question} {addressed(self._question)} not no"))
        while self._misses < _MAX_MISSES and (said := (yield from self.sentences.next())):
            if found := _VERDICT.match(said.text):
                self.verdict, rest = f"{found[1].title()}.", said.text[found.end() :]
                said = replace(said, text=rest[:1].upper() + rest[1:])
            if said.declines and not said.start:
                self.declined = True
                break
            is_short = len(words(said.text)) < _MIN_WORDS and not (said.marker or self._lead)
            if said.leads_in:
                self._lead = said
            elif not said.text or said.declines or (self._abstain and is_short):
                continue
            elif contains(shown, said.text) and not self._lead:
                self._misses += 1
            elif self._abstain and self._is_yes_or_no and asked.issuperset(keywords(said.text)):
                # The question said back is a verdict too, and would lose the rule's conditions.
                if not shown:
                    break
            else:
                checked = yield from self._under_its_lead(said, shown)
                self._misses = 0 if checked.quotes or not self._abstain else self._misses + 1
                return checked
        return None

    def _under_its_lead(self, said: Said, shown: str) -> Steps[Checked]:
        # What points back to a sentence that was left out would seem to point to another.
        if self._misses and _FOLLOWS_ON.match(said.text):
            return Checked(said, [])
        lead = self._lead
        checked = yield from self._with_its_caveat(said, f"{shown}\n{lead.text}" if lead else shown)
        if lead is None or (self._abstain and not checked.quotes):
            return checked
        if not (above := (yield from self._checked(lead, lead.text, shown))).quotes:
            above = yield from self._checked(lead, f"{lead.text} {said.text}", shown)
        if above.quotes or not self._abstain:
            self._lead = None
            return replace(checked, lead=above)
        if len(words(said.text)) < _WHOLE_ITEM:
            return Checked(said, [])
        self._lead = None
        return checked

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
        linkless = without_foreign_links(said.text, [hit for hit, _ in self.passages])
        if linkless != said.text:
            return Checked(replace(said, text=linkless), [])
        given = self._question, claim, self.passages, before, said.hinted
        return Checked(said, (yield from supported(self._checker, *given)))
