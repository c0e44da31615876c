"""A training run from end to end: check, learn, export, calibrate, compare and write."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Final

from rag_opensearch.calibration import Calibration
from rag_opensearch.evaluation.calibrating import refit, starting_point, written_questions
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.models.bundle import Bundle, check_destination, write_bundle
from rag_opensearch.models.manifest import EncoderManifest
from rag_opensearch.models.trained import stored_reader
from rag_opensearch.rag import Rag, with_models, workbench_of
from rag_opensearch.settings import check_instance
from rag_opensearch.store.permissions import check_reader
from rag_opensearch.training.examples import split
from rag_opensearch.training.job import Job, prepare
from rag_opensearch.training.report import Change, TrainingReport, collapsed, harms
from rag_opensearch.training.scores import Scorer, changes
from rag_opensearch.training.workplace import workplace
from rag_opensearch.training_options import Training
from rag_opensearch.types import Filter, Notify, Reader

_MOST_WRITTEN: Final = 50


def train(
    rag: Rag,
    examples: Sequence[Question],
    reader: Reader,
    out: str | Path,
    options: Training | None = None,
    *,
    validation: Sequence[Question] | None = None,
    filter: Filter | None = None,
    restart: bool = False,
    progress: Notify | None = None,
) -> TrainingReport:
    """Fine-tune `rag`'s models on what `reader` may see, and write a folder for `models=`.

    Neither `rag` nor its index changes. The same call resumes a run that was cut short.
    """
    check_reader(reader)
    check_instance(options, Training, "options")
    options, tell = options or Training(), progress or (lambda _message: None)
    parted = split(examples, validation, options.validation, options.seed)
    folder = Path(out).expanduser().resolve()
    check_destination(folder, training=True)
    job = prepare(workbench_of(rag), parted, reader, options, filter)
    # Here, so that bad input is refused without the wait for torch.
    from rag_opensearch.training.learning.session import learn

    with workplace(folder, job.key, restart) as place:
        learnt = learn(job, place, tell)
        folders = job.models.folders(job.encoder.folder) | learnt.folders
        calibration = _calibration(job, rag, with_models(rag, folders), tell)
        trained = with_models(rag, folders, calibration)
        scores = _compared(job, rag, trained, tell)
        start, *later = learnt.checks
        kept = min(later, key=lambda check: check.loss)
        seen = workbench_of(trained).models.generator().trained
        report = TrainingReport(
            folder,
            examples=len(parted.training),
            held_out=len(parted.validation),
            checks=learnt.checks,
            kept=kept,
            stopped_early=later[-1].epoch < options.epochs,
            collapsed=collapsed(start, kept),
            scores=scores,
            worse=bool(harms(scores)) or kept.loss > start.loss,
            encoder_weight=(EncoderManifest.read(folders["encoder"]).trained or {}).get("weight"),
            restricted=seen is not None and seen.restricted,
        )
        if report.worse and any(folder.glob("*")):
            report = replace(report, out=folder.with_name(f"{folder.name}.worse"))
        check_destination(report.out, training=True)
        bundle = Bundle(job.models.bundle.profile, calibration, _record(job, report))
        write_bundle(report.out, bundle, folders, place.folder)
    own = job.finder.store.require().calibration
    if own and (own.generator, own.reranker) == (calibration.generator, calibration.reranker):
        job.models.notify(
            "The index has a calibration of its own, which wins over this folder's. Fit it "
            "again with `calibrate --models`."
        )
    return report


def _calibration(job: Job, before: Rag, after: Rag, tell: Notify) -> Calibration:
    """Claims have no answers to fit it on, so questions are written in their place."""
    reader, questions = job.finder.reader, job.examples.validation
    if job.examples.are_claims:
        questions = written_questions(before, reader, min(len(questions), _MOST_WRITTEN), tell)
    start = replace(starting_point(before, gated=True), generator=after.model_names()[0])
    return refit(after, questions, reader, start, tell)


def _compared(job: Job, before: Rag, after: Rag, tell: Notify) -> dict[str, Change]:
    finder, examples = job.finder, job.examples
    scorer = Scorer(finder.reader, examples.are_claims, finder.filter)
    answerable, old, new = [each for each in examples.validation if each.answers], [], []
    for number, example in enumerate(answerable, 1):
        tell(f"Scoring before and after, {number:,} of {len(answerable):,}")
        old.append(scorer.score(before, example))
        new.append(scorer.score(after, example))
    return changes(old, new)


def _record(job: Job, report: TrainingReport) -> dict[str, object]:
    figures = asdict(report)
    del figures["out"]
    return {
        "index": job.finder.store.name,
        "reader": stored_reader(job.finder.reader),
        "options": asdict(job.options),
        **figures,
    }
