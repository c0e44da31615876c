"""Wrong answers given, refusals and calibration on dev; with --fit 1, the default on train."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import harness
import numpy as np
from harness import READER, percent, table

from rag_opensearch import Answer, Decoding, Rag
from rag_opensearch.calibration import DEFAULT_CALIBRATION, SIGNALS
from rag_opensearch.evaluation import Question, calibrating, fitting, read_questions
from rag_opensearch.evaluation.intervals import share
from rag_opensearch.evaluation.metrics import calibration_error, contains, exact_match, is_right

REFUSALS = 0.1
SETS = ("nq", "squad2", "covidqa")


@dataclass(frozen=True)
class Asking:
    dataset: str
    number: int
    question: Question
    answerable: bool
    answer: Answer
    """With no threshold."""

    @property
    def right(self) -> bool:
        return not self.answer.abstained and is_right(self.answer.text, self.question.answers)

    def given(self, threshold: float) -> bool:
        return not self.answer.abstained and self.answer.confidence >= threshold


def askings(options: Namespace, dataset: str, split: str) -> Iterator[Asking]:
    """An nq question is also asked with its gold passage left out of the search."""
    rag = harness.indexed(options, dataset)
    file = options.data / dataset / f"{split}.jsonl.gz"
    for number, question in enumerate(read_questions(file, getattr(options, dataset))):
        for hidden in (False, True) if dataset == "nq" else (False,):
            narrowing = calibrating.without(question.gold) if hidden else None
            answer = rag.ask(
                question.text, READER, filter=narrowing, decoding=Decoding(threshold=0)
            )
            yield Asking(dataset, number, question, bool(question.answers) and not hidden, answer)


def refusing(confidences: Sequence[float]) -> float:
    """The highest threshold that refuses no more than the allowed share of these."""
    return sorted(confidences)[int(REFUSALS * len(confidences))]


def fit(asked: Sequence[Asking]) -> None:
    examples = [fitting.Example(each.number, each.answer.signals, each.right) for each in asked]
    start = replace(DEFAULT_CALIBRATION, bias=0.0, weights=dict.fromkeys(SIGNALS, 0.0))
    pairs = list(zip(asked, fitting.held_out(examples, start).tolist(), strict=True))
    threshold = min(
        refusing([value for each, value in pairs if each.dataset == name and each.answerable])
        for name in {each.dataset for each in asked}
    )
    print(replace(fitting.fit_weights(examples, start), threshold=round(threshold, 2)))


def report(asked: Sequence[Asking]) -> None:
    rows, calibration = [], []
    for name in dict.fromkeys(each.dataset for each in asked):
        own = [each for each in asked if each.dataset == name]
        yes, no = ([each for each in own if each.answerable is side] for side in (True, False))
        thresholds = {
            "none": 0.0,
            "the default": DEFAULT_CALIBRATION.threshold,
            "refusing 10% of these": refusing([each.answer.confidence for each in yes]),
        }
        for label, least in thresholds.items():
            refused = share([not each.given(least) for each in yes])
            exact = [e.given(least) and exact_match(e.answer.text, e.question.answers) for e in yes]
            wrong = [
                e.given(least) and not exact_match(e.answer.text, e.question.answers) for e in no
            ]
            figures = map(percent, (refused, share(exact), share(wrong) if no else None))
            rows.append([name, f"{label} ({least:.2f})", f"{len(yes)}, {len(no)}", *figures])
        answered = [each for each in own if not each.answer.abstained]
        right = [each.right for each in answered]
        errors = (
            calibration_error([getattr(each.answer, field) for each in answered], right)
            for field in ("confidence", "probability")
        )
        quoted = [
            contains(each.answer.citations[0].quote, str(each.answer.text))
            for each in answered
            if each.right
        ]
        calibration.append(
            [name, len(answered), *(f"{e:.3f}" for e in errors), percent(share(quoted))]
        )
    table(["Set", "Threshold", "Answerable, not", "Refused", "EM", "Unanswerable, wrong"], rows)
    table(
        ["Set", "Answers", "Calibration error", "Of the probability", "Right and quoted"],
        calibration,
    )


def time_checks(rag: Rag, questions: Sequence[Question]) -> None:
    methods = {
        name: partial(rag.ask, who=READER, decoding=Decoding(calibrated=name == "on"))
        for name in ("on", "off")
    }
    _, seconds = harness.interleaved(methods, [question.text for question in questions])
    ratio = harness.ratio(seconds["on"], seconds["off"])
    print(f"{len(questions)} asks, {np.mean(seconds['on']):.2f} s each: {ratio} times unchecked")


def main() -> None:
    options = harness.arguments(__doc__, nq=150, squad2=200, covidqa=100, questions=40, fit=0)
    split = "train" if options.fit else "dev"
    # The default never sees covidqa, which so shows how it fares on other documents.
    sets = SETS[:2] if options.fit else SETS
    asked = [e for name in sets if getattr(options, name) for e in askings(options, name, split)]
    if asked:
        (fit if options.fit else report)(asked)
    if options.questions and not options.fit:
        time_checks(harness.indexed(options), harness.questions(options))


if __name__ == "__main__":
    main()
