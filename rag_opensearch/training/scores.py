"""Served models' scores, example by example, so that two sets of models can be paired."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rag_opensearch.evaluation.intervals import paired_difference
from rag_opensearch.evaluation.metrics import exact_match, f1
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.rag import Rag
from rag_opensearch.settings import Decoding
from rag_opensearch.training.examples import holds, label_of
from rag_opensearch.training.report import Change
from rag_opensearch.types import Filter, Reader

Scores = dict[str, float]


@dataclass(frozen=True)
class Scorer:
    reader: Reader
    are_claims: bool
    filter: Filter | None = None

    def score(self, rag: Rag, example: Question) -> Scores:
        """As served, but F1 and EM are with abstention off, which would blur the comparison."""
        text, who = example.text, self.reader
        found = rag.retrieve(text, who, filter=self.filter)
        if self.are_claims:
            label, right = rag.judge(found).label, label_of(example)
            wrong = label not in (right, "not_enough_information")
            scores = {"accuracy": float(label == right), "wrong_verdicts": float(wrong)}
        else:
            said = rag.answer(found, decoding=Decoding(abstain=False)).text
            answers = example.answers
            scores = {"f1": f1(said, answers), "exact_match": float(exact_match(said, answers))}
            scores["answered"] = float(not rag.answer(found).abstained)
        if example.gold or not self.are_claims:
            dense = rag.search(text, who, k=5, retrieval="dense", filter=self.filter)
            for name, hits in ("recall", found.hits), ("dense_recall", dense):
                scores[name] = float(any(holds(hit, example) for hit in hits))
        return scores


def changes(before: Sequence[Scores], after: Sequence[Scores]) -> dict[str, Change]:
    def change(name: str) -> Change:
        old, new = ([each[name] for each in side if name in each] for side in (before, after))
        return Change(fmean(old), fmean(new), paired_difference(new, old))

    return {name: change(name) for name in dict.fromkeys(name for each in before for name in each)}
