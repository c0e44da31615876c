"""Refusals and wrong answers on dev, with each set left out of the fit; with --fit 1, the fit.

Each set's option is its number of questions, and 0 leaves it out. For few questions,
--near-default 1 draws the weights towards the default's, and not towards 0.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from unittest.mock import patch

from benchmarks.answers import with_rules
from benchmarks.support.harness import ASKER, DATA, Run, rate, table
from rag_opensearch import Rag
from rag_opensearch.calibration import DEFAULT_CALIBRATION, SIGNALS, Calibration, Logistic
from rag_opensearch.evaluation import Question, calibrating
from rag_opensearch.evaluation.calibrating import Example, refusing
from rag_opensearch.evaluation.metrics import calibration_error
from rag_opensearch.generation.plan import Plan

SIZES = {"nq": 150, "squad2": 120, "covidqa": 50, "handbook": 120}
SIZES |= {"emanual": 60, "mtrag": 80, "or-sharc": 50}
ARGUMENTS = DATA | {f"--{name}": size for name, size in SIZES.items()}
ARGUMENTS |= {"--fit": 0, "--near-default": 0, "--profile": "default", "--generator": ""}
# Which questions are asked again without their gold pages. Elsewhere another page often answers.
HIDDEN_EVERY = {"nq": 1, "covidqa": 2, "handbook": 3, "or-sharc": 3}
# Their references are one of many wordings, so an excerpt is right if it is from the gold page.
BY_PAGE = ("emanual", "mtrag", "or-sharc")
GATE_REFUSALS = 0.07
"""The share of right answers that a gate gives up."""
LEAST_CONFIDENCE = 0.05
NOTHING = Logistic(bias=0.0, weights={}, threshold=0.0)


@dataclass(frozen=True)
class Asking:
    dataset: str
    answerable: bool
    example: Example

    @property
    def is_clear(self) -> bool:
        """Where another passage gave the right answer after all, it was not unanswerable."""
        return self.answerable or not self.example.right

    def score(self, calibration: Calibration) -> float:
        """By how much it passes its threshold. Below 0 it is declined."""
        signals, quoted = self.example.signals, self.example.quoted
        if not signals or not (quoted or calibration.accepts(signals)):
            return -1.0
        model = calibration.excerpt if quoted else calibration.answerable
        return model.confidence(signals) - model.threshold


def ask(rag: Rag, dataset: str, number: int, question: Question, hidden: bool) -> Asking:
    narrowing = calibrating.without(question.gold) if hidden else None
    found = rag.retrieve(question.text, ASKER, filter=narrowing, history=question.history)
    start = calibrating.starting_point(rag)
    # The gates judge before a chat model writes anything, so it need not.
    with patch.object(Plan, "is_written", return_value=False):
        example = calibrating.example(rag, number, question, found, start, "auto")
    if dataset in BY_PAGE and example.quoted and example.signals:
        example = replace(example, right=found.hits[0].doc_id in question.gold)
    return Asking(dataset, bool(question.answers) and not hidden, example)


def askings(run: Run, split: str) -> Iterator[Asking]:
    models = {"profile": run.options.profile, "generator": run.options.generator or None}
    for dataset in SIZES:
        if not (count := getattr(run.options, dataset.replace("-", "_"))):
            continue
        asked = run.questions(count, dataset, split)
        if dataset == "or-sharc":
            asked = [question for question, _ in with_rules(run, dataset, split)[:count]]
        with run.indexed(dataset, **models) as rag:
            for number, question in enumerate(asked):
                hides = question.answers and number % HIDDEN_EVERY.get(dataset, 1) == 0
                for hidden in (False, True) if hides and dataset in HIDDEN_EVERY else (False,):
                    measure = partial(ask, rag, dataset, number, question, hidden)
                    yield run.saved((split, dataset, number, hidden), measure)


def gate(examples: Sequence[Example], start: Logistic) -> Logistic:
    scores = zip(calibrating.held_out(examples, start).tolist(), examples, strict=True)
    threshold = refusing([score for score, each in scores if each.right], GATE_REFUSALS)
    return replace(calibrating.fit_weights(examples, start), threshold=threshold)


def fit(asked: Sequence[Asking], start: Calibration) -> Calibration:
    clear = [each for each in asked if each.is_clear and each.example.signals]
    phrases = [each for each in clear if not each.example.quoted]
    # A gate learns what has no answer, and not what was answered badly.
    due = [each.example for each in clear if each.example.right or not each.answerable]
    return replace(
        calibrating.fit_weights([each.example for each in phrases], start),
        answerable=gate([each for each in due if not each.quoted], start.answerable),
        excerpt=gate([each for each in due if each.quoted], start.excerpt),
    )


def row(own: Sequence[Asking], calibration: Calibration) -> list[object]:
    yes, no = ([each for each in own if each.answerable is side] for side in (True, False))
    yes_scores = [each.score(calibration) for each in yes]

    def wrong(least: float) -> str:
        return rate([-1 < e.score(calibration) >= least and not e.example.right for e in no])

    given = [each.example for each in own if each.score(calibration) >= 0]
    models = {True: calibration.excerpt, False: calibration}
    confidences = [models[each.quoted].confidence(each.signals) for each in given]
    return [
        f"{len(yes)}, {len(no)}",
        rate([score < 0 for score in yes_scores]),
        wrong(0),
        wrong(refusing(yes_scores)),
        f"{calibration_error(confidences, [each.right for each in given]):.2f}",
    ]


def main(run: Run) -> None:
    train = list(askings(run, "train"))
    start = replace(DEFAULT_CALIBRATION, threshold=LEAST_CONFIDENCE)
    if not run.options.near_default:
        start = replace(start, bias=0.0, weights={}, answerable=NOTHING, excerpt=NOTHING)
    if run.options.fit:
        fitted = fit(train, start)
        for model in fitted, fitted.answerable, fitted.excerpt:
            numbers = (model.bias, *(model.weights[name] for name in SIGNALS), model.threshold)
            print(f"{tuple(round(number, 2) for number in numbers)},")
        return
    dev, rows = list(askings(run, "dev")), []
    for name in dict.fromkeys(each.dataset for each in dev):
        own = [each for each in dev if each.dataset == name]
        others = [each for each in train if each.dataset != name]
        rows.append([name, "Left out", *row(own, fit(others, start))])
        rows.append([name, "In the fit", *row(own, fit(train, start))])
    header = ["Set", "Its train split", "Answerable, not", "Refused", "Unanswerable, wrong"]
    table([*header, "That, at 10% refused", "Calibration error"], rows)
