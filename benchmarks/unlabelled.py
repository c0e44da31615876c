"""What `calibrate` without labels does to real questions, beside a fit to its written ones."""

from dataclasses import replace
from functools import partial

from benchmarks.support.harness import ASKER, DATA, Run, rate, table
from rag_opensearch import Answer, Rag
from rag_opensearch.calibration import DEFAULT_CALIBRATION, Calibration
from rag_opensearch.errors import InputError
from rag_opensearch.evaluation import Question, calibrate
from rag_opensearch.evaluation.calibrating import without, written_questions
from rag_opensearch.evaluation.metrics import answers_rightly

ARGUMENTS = DATA | {"--handbook": 120, "--nq": 100, "--written": 200, "--split": "dev"}
# Written questions hardly ever allow the default rate, and then the fit fails.
ARGUMENTS |= {"--error-rate": 0.5}


def fitted(run: Run, rag: Rag, as_labelled: bool) -> Calibration | str:
    """The calibration, or why there is none."""
    count, error_rate = run.options.written, run.options.error_rate
    questions = written_questions(rag, ASKER, count) if as_labelled else None
    try:
        report = calibrate(rag, questions, ASKER, error_rate=error_rate, count=count, save=False)
    except InputError as error:
        return str(error)
    return report.calibration


def replies(rag: Rag, calibrations: list[Calibration], case: tuple[Question, bool]) -> list[Answer]:
    question, hidden = case
    found = rag.retrieve(question.text, ASKER, filter=without(question.gold) if hidden else None)
    return [rag.answer(replace(found, calibrations=(each,))) for each in calibrations]


def compare(run: Run, dataset: str) -> None:
    rag = run.indexed(dataset)
    asked = run.questions(getattr(run.options, dataset), dataset, run.options.split)
    # Every question of nq has an answer, so half are asked again without their gold passage.
    cases = [(each, False) for each in asked] + [(e, True) for e in asked[1::2] if dataset == "nq"]
    found = {
        "As shipped": DEFAULT_CALIBRATION,
        "Without labels": run.saved((dataset, "unlabelled"), fitted, run, rag, False),
        "Written ones as labelled": run.saved((dataset, "labelled"), fitted, run, rag, True),
    }
    distinct = list(
        {repr(each): each for each in found.values() if not isinstance(each, str)}.values()
    )
    answers = run.each(dataset, partial(replies, rag, distinct), cases)
    rows = []
    for name, calibration in found.items():
        if isinstance(calibration, str):
            print(f"\n{dataset}, {name.lower()}: {calibration}")
            continue
        own = [each[distinct.index(calibration)] for each in answers]
        yes, no = [], []
        for (question, hidden), answer in zip(cases, own, strict=True):
            side = yes if question.answers and not hidden else no
            side.append((answer.abstained, answers_rightly(answer, question)))
        declined, right = (rate(list(column)) for column in zip(*yes, strict=True))
        wrong = rate([not (abstained or is_right) for abstained, is_right in no])
        rows.append([name, f"{len(yes)}, {len(no)}", right, declined, wrong])
    table([dataset, "Answerable, not", "Right", "Declined", "Unanswerable, wrong"], rows)


def main(run: Run) -> None:
    for dataset in "handbook", "nq":
        if getattr(run.options, dataset):
            compare(run, dataset)
