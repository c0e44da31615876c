"""A training run from end to end: check, learn, export, calibrate, compare and write."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import BinaryIO, Final, cast

from filelock import FileLock, Timeout

from rag_opensearch.acl import Asker, Principal
from rag_opensearch.calibration import Calibration
from rag_opensearch.errors import ConflictError, InputError, check_instance
from rag_opensearch.evaluation.calibrating import refit, starting_point, written_questions
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.models.folders import Bundle, check_destination, write_bundle
from rag_opensearch.models.manifest import EncoderManifest, stored_reader
from rag_opensearch.models.onnx.encoders import OnnxEncoder
from rag_opensearch.models.registry import Models
from rag_opensearch.operations.index import Index
from rag_opensearch.rag import Rag
from rag_opensearch.settings import Training
from rag_opensearch.store.permissions import check_asker
from rag_opensearch.training.data import Examples, Finder, Wording, split
from rag_opensearch.training.report import Change, Scorer, TrainingReport, changes, collapsed, harms
from rag_opensearch.types import Filter, Notify

# ~ Everything that decides what a training run learns, checked before it starts.


@dataclass(frozen=True)
class Job:
    examples: Examples
    options: Training
    models: Models
    encoder: OnnxEncoder
    finder: Finder
    wording: Wording

    @property
    def key(self) -> str:
        """Only a run with the same one is resumed."""
        finder, examples = self.finder, self.examples
        who = finder.reader
        parts = [
            [
                [(e.text, e.answers) for e in rows]
                for rows in (examples.training, examples.validation)
            ],
            asdict(self.options),
            [sorted(who.entries), who.tenant] if isinstance(who, Principal) else None,
            [finder.store.name, finder.filter, finder.encoder.fingerprint],
            [self.encoder.manifest.query_encoder, self.wording.generator.name],
        ]
        return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def prepare(
    index: Index, examples: Examples, reader: Asker, options: Training, filter: Filter | None
) -> Job:
    models = index.models
    models.check_trainable()
    retrieval = options.retrieval or models.defaults.retrieval
    encoder = cast(OnnxEncoder, index.encoder(index.store.require()))
    generator = models.trainable_generator(reader, options.learns_generator)
    if (options.learns_generator and generator.trained) or (
        options.learns_encoder and encoder.manifest.trained
    ):
        raise InputError(
            "A trained model is kept only as ONNX, and cannot learn again. Train the original "
            "on all of the examples."
        )
    if examples.are_claims and "claim" not in generator.traits.tasks:
        raise InputError("Claims need a generator that follows instructions, such as Flan-T5.")
    wording = Wording(generator, examples.are_claims)
    wording.check([*examples.training, *examples.validation])
    count = max(options.candidates, options.k)
    finder = Finder(index.store, reader, encoder.identity, retrieval, count, filter)
    return Job(examples, replace(options, retrieval=retrieval), models, encoder, finder, wording)


# ~ The folder beside the result, where a run keeps what it needs to resume.


FORMAT: Final = 1
_LOCK: Final = "lock"
_RUN: Final = "rag-training.json"
_STATE: Final = "state.pt"


@dataclass(frozen=True)
class Workplace:
    folder: Path

    @property
    def state(self) -> Path:
        return self.folder / _STATE

    def emptied(self, name: str) -> Path:
        """A path in it at which nothing is."""
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return self.folder / name


@contextmanager
def workplace(out: Path, key: str, restart: bool) -> Iterator[Workplace]:
    """It is removed when the run succeeds, or fails with nothing to resume."""
    place = Workplace(out.with_name(f"{out.name}.training"))
    try:
        place.folder.mkdir(parents=True, exist_ok=True)
        held = {each.name for each in place.folder.iterdir()}
        if _RUN not in held and not held <= {_LOCK, f"{_RUN}.new"}:
            raise InputError(f"{place.folder} holds other files. Choose another folder to write.")
        # For its owner alone: the weights in it may have seen restricted passages.
        place.folder.chmod(0o700)
        lock = FileLock(place.folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise ConflictError(f"Another run is training {out}. Wait for it to end.") from None
    except OSError as error:
        raise InputError(f"Could not write beside {out} ({error}). Choose another.") from None
    with lock:
        _claim(place, json.dumps({"format": FORMAT, "key": key}).encode(), restart)
        try:
            yield place
            place.state.unlink(missing_ok=True)
        finally:
            if not place.state.exists():
                shutil.rmtree(place.folder)


def _claim(place: Workplace, run: bytes, restart: bool) -> None:
    record = place.folder / _RUN
    if restart:
        place.state.unlink(missing_ok=True)
    if place.state.exists() and not (record.exists() and record.read_bytes() == run):
        raise InputError(
            f"{place.folder} holds an unfinished run with other examples, options, models or "
            "reader. Repeat that command to resume it, or pass --restart to discard it."
        )
    with replacing(record) as stream:
        stream.write(run)


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """A kill leaves the old file or the new one."""
    new = file.with_name(f"{file.name}.new")
    try:
        with new.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        new.replace(file)
    finally:
        new.unlink(missing_ok=True)


_MOST_WRITTEN: Final = 50


def train(
    rag: Rag,
    examples: Sequence[Question],
    reader: Asker,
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
    check_asker(reader)
    check_instance(options, Training, "options")
    options, tell = options or Training(), progress or (lambda _message: None)
    parted = split(examples, validation, options.validation, options.seed)
    folder = Path(out).expanduser().resolve()
    check_destination(folder, training=True)
    job = prepare(rag.handle, parted, reader, options, filter)
    # Here, so that bad input is refused without the wait for torch.
    from rag_opensearch.training.torch.loop import learn

    with workplace(folder, job.key, restart) as place:
        learnt = learn(job, place, tell)
        folders = job.models.folders(job.encoder.folder) | learnt.folders
        calibration = _calibration(
            job, rag, rag.with_models(job.models.replaced(folders, None)), tell
        )
        trained = rag.with_models(job.models.replaced(folders, calibration))
        scores = _compared(job, rag, trained, tell)
        start, *later = learnt.checks
        kept = min(later, key=lambda check: check.loss)
        seen = trained.handle.models.generator().trained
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
