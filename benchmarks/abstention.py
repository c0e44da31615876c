"""Wrong answers given, refusals and calibration on dev; with --fit 1, a fit on train."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from benchmarks.support.harness import ASKER, DATA, Run, percent, rate, ratio, table
from rag_opensearch import Answer, Decoding, Rag
from rag_opensearch.calibration import DEFAULT_CALIBRATION, SHIPPED, SIGNALS, Calibration
from rag_opensearch.evaluation import Question, calibrating
from rag_opensearch.evaluation.metrics import (
    calibration_error,
    contains,
    exact_match,
    is_right,
    share,
)

ARGUMENTS = DATA | {
    "--nq": 300,
    "--squad2": 400,
    "--covidqa": 200,
    "--questions": 40,
    "--fit": 0,
    "--profile": "default",
    "--generator": "",
}
REFUSALS = 0.1
LEAST_CONFIDENCE = 0.05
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

    @property
    def exact(self) -> bool:
        return not self.answer.abstained and exact_match(self.answer.text, self.question.answers)

    def score(self, calibration: Calibration) -> float:
        """Whether it is answerable, or 0 if it is declined on other grounds."""
        answer = self.answer
        if answer.abstained or answer.confidence < calibration.threshold:
            return 0.0
        return calibration.answerable.confidence(answer.signals)


def models(run: Run) -> dict[str, str | None]:
    """Signals are computed only for models in `SHIPPED`, so list a new one there before its fit."""
    return {"profile": run.options.profile, "generator": run.options.generator or None}


def askings(run: Run, dataset: str, split: str) -> Iterator[Asking]:
    """An nq question is also asked with its gold passage left out of the search."""
    rag = run.indexed(dataset, **models(run))
    ask = partial(rag.ask, who=ASKER, decoding=Decoding(threshold=0))
    for number, question in enumerate(run.questions(getattr(run.options, dataset), dataset, split)):
        for hidden in (False, True) if dataset == "nq" else (False,):
            narrowing = calibrating.without(question.gold) if hidden else None
            answer = run.saved(
                (dataset, number, hidden), partial(ask, question.text, filter=narrowing)
            )
            yield Asking(dataset, number, question, bool(question.answers) and not hidden, answer)


def refusing(confidences: Sequence[float]) -> float:
    """The highest threshold that refuses no more than the allowed share of these."""
    return sorted(confidences)[int(REFUSALS * len(confidences))]


def fit(asked: Sequence[Asking]) -> None:
    """Prints the two rows of a shipped calibration."""
    start = replace(DEFAULT_CALIBRATION, bias=0.0, weights=dict.fromkeys(SIGNALS, 0.0))
    right = [calibrating.Example(each.number, each.answer.signals, each.right) for each in asked]
    confidence = replace(calibrating.fit_weights(right, start), threshold=LEAST_CONFIDENCE)
    # Where another passage gave the right answer after all, it is no unanswerable question.
    clear = [each for each in asked if each.answerable or not each.exact]
    examples = [calibrating.Example(e.number, e.answer.signals, e.answerable) for e in clear]
    scores = [
        (each, score if score and confidence.accepts(each.answer.signals) else 0.0)
        for each, score in zip(clear, calibrating.held_out(examples, start).tolist(), strict=True)
    ]
    threshold = min(
        refusing([score for each, score in scores if each.dataset == name and each.answerable])
        for name in SETS[:2]
    )
    for model in confidence, replace(calibrating.fit_weights(examples, start), threshold=threshold):
        print(tuple(round(n, 2) for n in (model.bias, *model.weights.values(), model.threshold)))


def report(asked: Sequence[Asking], shipped: Calibration) -> None:
    rows, calibration = [], []
    for name in dict.fromkeys(each.dataset for each in asked):
        own = [each for each in asked if each.dataset == name]
        yes, no = ([each for each in own if each.answerable is side] for side in (True, False))
        limits = {
            "as shipped": shipped.answerable.threshold,
            "refusing 10% of these": refusing([each.score(shipped) for each in yes]),
        }
        policies = {"none": lambda each: not each.answer.abstained} | {
            f"{label} ({least:.2f})": lambda each, least=least: 0 < each.score(shipped) >= least
            for label, least in limits.items()
        }
        for label, given in policies.items():
            refused = share([not given(each) for each in yes])
            exact = share([given(each) and each.exact for each in yes])
            wrong = share([given(each) and not each.exact for each in no]) if no else None
            rows.append(
                [name, label, f"{len(yes)}, {len(no)}", *map(percent, (refused, exact, wrong))]
            )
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
        calibration.append([name, len(answered), *(f"{e:.3f}" for e in errors), rate(quoted)])
    table(["Set", "Threshold", "Answerable, not", "Refused", "EM", "Unanswerable, wrong"], rows)
    table(
        ["Set", "Answers", "Calibration error", "Of the probability", "Right and quoted"],
        calibration,
    )


def time_checks(run: Run, rag: Rag, questions: Sequence[Question]) -> None:
    methods = {
        name: partial(rag.ask, who=ASKER, decoding=Decoding(calibrated=name == "on"))
        for name in ("on", "off")
    }
    _, seconds = run.interleaved("checks", methods, [question.text for question in questions])
    times = ratio(seconds["on"], seconds["off"])
    print(f"{len(questions)} asks, {np.mean(seconds['on']):.2f} s each: {times} times unchecked")


def main(run: Run) -> None:
    options = run.options
    split = "train" if options.fit else "dev"
    asked = [e for name in SETS if getattr(options, name) for e in askings(run, name, split)]
    if options.fit:
        fit(asked)
    elif asked:
        names = Rag(**models(run)).model_names()
        report(asked, next(each for each in SHIPPED if (each.generator, each.reranker) == names))
    if options.questions and not options.fit:
        time_checks(run, run.indexed(**models(run)), run.questions(options.questions))
