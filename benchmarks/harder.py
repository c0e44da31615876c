"""Whether a history, several hops and fusion win against doing without, and what they cost."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmarks.support.harness import ASKER, DATA, Run, rate, table
from rag_opensearch import Answer, Decoding, Rag, Turn
from rag_opensearch.evaluation import Question, calibrating
from rag_opensearch.evaluation.metrics import answers_rightly, exact_match, f1
from rag_opensearch.generation.chains import is_nested

ARGUMENTS = DATA | {"--follow-ups": 100, "--subjects": 80, "--hops": 50, "--plain": 300}
ARGUMENTS |= {"--fusion": 40}
SAME_PROMPT = Decoding(abstain=False, calibrated=False, length="short")
WHOLE = Decoding(max_hops=1)


def follow_ups(run: Run, count: int) -> None:
    rag = run.indexed("mtrag")
    asked = [each for each in run.questions(None, "mtrag") if each.history and each.gold][:count]

    def measure(question: Question, history: Sequence[Turn]) -> tuple[bool, Answer]:
        found = rag.retrieve(question.text, ASKER, history=history)
        return found.hits[0].doc_id in question.gold, rag.answer(found)

    rows = []
    for name, turns in ("Alone", 0), ("With its history", None):
        results = run.each(name, lambda q, turns=turns: measure(q, q.history[:turns]), asked)
        first, answers = zip(*results, strict=True)
        scores = [f1(a.text, q.answers) for a, q in zip(answers, asked, strict=True)]
        declined, reworded = [a.abstained for a in answers], [bool(a.rewritten) for a in answers]
        rows.append([name, *map(rate, (first, declined, reworded)), f"{100 * np.mean(scores):.1f}"])
    table([f"{len(asked)} of mtrag", "Gold passage first", "Declined", "Reworded", "F1"], rows)


def new_subjects(run: Run, count: int) -> None:
    """Each question stands alone, and is asked after the one before it in the file."""

    def is_reworded(rag: Rag, asked: Sequence[Question], number: int) -> bool:
        before = Turn(asked[number - 1].text, next(iter(asked[number - 1].answers), None))
        return rag.retrieve(asked[number].text, ASKER, history=[before]).rewritten

    rows = []
    for dataset in "handbook", "nq":
        asked = run.questions(count, dataset)
        measure = partial(is_reworded, run.indexed(dataset), asked)
        rows.append([dataset, len(asked), rate(run.each(dataset, measure, range(len(asked))))])
    table(["New subjects", "Questions", "Reworded"], rows)


def hops(run: Run, count: int) -> None:
    """The rules were written on the last 50 questions of musique, so report no more than 50."""
    rag, asked = run.indexed("musique"), run.questions(count, "musique")
    ways = {"Whole": (WHOLE, False), "Default": (None, False), "With second_hop": (None, True)}

    def measure(decoding: Decoding | None, again: bool, question: Question) -> tuple[Answer, int]:
        found, further = rag.retrieve(question.text, ASKER, second_hop=again), []
        return rag.answer(found, decoding=decoding, on_search=further.append), 1 + len(further)

    rows = []
    for name, how in ways.items():
        answers, searches = zip(*run.each(name, partial(measure, *how), asked), strict=True)
        pairs = list(zip(answers, asked, strict=True))
        right = [answers_rightly(a, q) for a, q in pairs]
        exact = [exact_match(a.text, q.answers) for a, q in pairs]
        wrong = [_is_wrong(a, q) for a, q in pairs]
        rows.append([name, *map(rate, (right, exact, wrong)), f"{np.mean(searches):.2f}"])
    table([f"{len(asked)} of musique", "Right", "EM", "Wrong", "Searches"], rows)


def cost_of_hops(run: Run, count: int) -> None:
    """On sets of one hop. Only questions that look nested can change, so only they are asked."""

    def measure(rag: Rag, hide: bool, question: Question) -> list[int]:
        narrowing = calibrating.without(question.gold) if hide else None
        found, further = rag.retrieve(question.text, ASKER, filter=narrowing), []
        both = rag.answer(found, decoding=WHOLE), rag.answer(found, on_search=further.append)
        right = [not each.abstained and answers_rightly(each, question) for each in both]
        return [*right, *(_is_wrong(each, question) for each in both), len(further)]

    rows = []
    for dataset in "nq", "handbook", "emanual", "squad2":
        rag, asked = run.indexed(dataset), run.questions(count, dataset)
        nested = [each for each in asked if is_nested(each.text)]
        for gold in "visible", "hidden":
            counts = run.each((dataset, gold), partial(measure, rag, gold == "hidden"), nested)
            sums = np.sum(counts, axis=0) if counts else [0] * 5
            changes = [f"{sums[0]} to {sums[1]}", f"{sums[2]} to {sums[3]}"]
            rows.append([dataset, gold, len(asked), len(nested), *changes, sums[4]])
    table(["Set", "Gold", "Questions", "Look nested", "Right", "Wrong", "More searches"], rows)


def _is_wrong(answer: Answer, question: Question) -> bool:
    return not answer.abstained and not answers_rightly(answer, question)


def fusion(run: Run, rag: Rag, asked: Sequence[Question]) -> None:
    methods = {
        mode: lambda found, mode=mode: rag.answer(found, mode=mode, decoding=SAME_PROMPT).text
        for mode in ("fusion", "sequence")
    }
    found = [rag.retrieve(question.text, ASKER) for question in asked]
    run.compare(methods, found, asked, [("fusion", "sequence")])


def main(run: Run) -> None:
    options = run.options
    for measure, count in (
        (follow_ups, options.follow_ups),
        (new_subjects, options.subjects),
        (hops, options.hops),
        (cost_of_hops, options.plain),
    ):
        if count:
            measure(run, count)
    if options.fusion:
        fusion(run, run.indexed(), run.questions(options.fusion))
