"""A training run from end to end: check, learn, export, calibrate, compare and write.

A run keeps its state in a folder beside the result, from which the same call resumes.
"""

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
from rag_opensearch.extras import require_extra
from rag_opensearch.models.folders import Bundle, check_destination, write_bundle
from rag_opensearch.models.manifest import EncoderManifest
from rag_opensearch.models.onnx.encoders import OnnxEncoder
from rag_opensearch.models.registry import Models
from rag_opensearch.models.trained import stored_asker
from rag_opensearch.operations.index import Index
from rag_opensearch.rag import Rag
from rag_opensearch.settings import Training
from rag_opensearch.store.permissions import check_asker
from rag_opensearch.training.data import CandidateSearch, Examples, ExampleTokens, split
from rag_opensearch.training.report import Change, Scorer, TrainingReport, changes, collapsed, harms
from rag_opensearch.types import Filter, Notify

_FORMAT: Final = 1
_LOCK: Final = "lock"
_RUN: Final = "rag-training.json"
_STATE: Final = "state.pt"
_MAX_WRITTEN_QUESTIONS: Final = 50


@dataclass(frozen=True)
class Job:
    """Everything that decides what a run learns."""

    examples: Examples
    options: Training
    models: Models
    encoder: OnnxEncoder
    search: CandidateSearch
    tokens: ExampleTokens

    @property
    def key(self) -> str:
        """A digest of the job. It is stored, and only a run with the same key resumes."""
        search, examples = self.search, self.examples
        who = search.asker
        parts = [
            [
                [(e.text, e.answers) for e in rows]
                for rows in (examples.training, examples.validation)
            ],
            asdict(self.options),
            [sorted(who.entries), who.tenant] if isinstance(who, Principal) else None,
            [search.store.name, search.filter, search.encoder.fingerprint],
            [self.encoder.manifest.query_encoder, self.tokens.generator.name],
        ]
        return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


@dataclass(frozen=True)
class WorkFolder:
    """`OUT.training`, which holds the state and the models that are being exported."""

    path: Path

    @property
    def state(self) -> Path:
        return self.path / _STATE

    def emptied(self, name: str) -> Path:
        """Remove a subfolder that an earlier attempt left, and return its path."""
        shutil.rmtree(self.path / name, ignore_errors=True)
        return self.path / name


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
    require_extra("train", "Training")
    check_asker(reader)
    check_instance(options, Training, "options")
    options, tell = options or Training(), progress or (lambda _message: None)
    data = split(examples, validation, options.validation, options.seed)
    folder = Path(out).expanduser().resolve()
    check_destination(folder, training=True)
    job = prepare(rag.handle, data, reader, options, filter)
    # Here, so that bad input is refused without the wait for torch.
    from rag_opensearch.training.torch.loop import learn

    with work_folder(folder, job.key, restart) as work:
        result = learn(job, work, tell)
        folders = job.models.folders(job.encoder.folder) | result.folders
        if data.are_claims and "generator" in result.folders:
            folders.pop("checker", None)  # The generator has learnt to be it.
        uncalibrated = rag.with_models(job.models.replaced(folders, None))
        calibration = _calibration(job, rag, uncalibrated, tell)
        trained = rag.with_models(job.models.replaced(folders, calibration))
        scores = _compared(job, rag, trained, tell)
        start, *later = result.checks
        kept = min(later, key=lambda check: check.loss)
        seen = trained.handle.models.generator().trained
        report = TrainingReport(
            folder,
            examples=len(data.training),
            held_out=len(data.validation),
            checks=result.checks,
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
        write_bundle(report.out, bundle, folders, work.path)
    own = job.search.store.require().calibration
    if own and (own.generator, own.reranker) == (calibration.generator, calibration.reranker):
        job.models.notify(
            "The index has a calibration of its own, which wins over this folder's. Fit it "
            "again with `calibrate --models`."
        )
    return report


def prepare(
    index: Index, examples: Examples, asker: Asker, options: Training, filter: Filter | None
) -> Job:
    """Check that these models can learn from these examples, before any slow work."""
    models = index.models
    models.check_trainable()
    retrieval = options.retrieval or models.defaults.retrieval
    encoder = cast(OnnxEncoder, index.encoder(index.store.require()))
    generator = models.trainable_generator(asker, options.learns_generator)
    if (options.learns_generator and generator.trained) or (
        options.learns_encoder and encoder.manifest.trained
    ):
        raise InputError(
            "A trained model is kept only as ONNX, and cannot learn again. Train the original "
            "on all of the examples."
        )
    if examples.are_claims and "claim" not in generator.traits.tasks:
        raise InputError("Claims need a generator that follows instructions, such as Flan-T5.")
    if examples.are_claims and options.mode == "fusion":
        raise InputError("`verify` reads one passage at a time. Train claims in another mode.")
    tokens = ExampleTokens(generator, examples.are_claims)
    tokens.check([*examples.training, *examples.validation])
    count = max(options.candidates, options.k)
    search = CandidateSearch(index.store, asker, encoder.identity, retrieval, count, filter)
    return Job(examples, replace(options, retrieval=retrieval), models, encoder, search, tokens)


@contextmanager
def work_folder(out: Path, key: str, restart: bool) -> Iterator[WorkFolder]:
    """Lock the work folder. It is removed when the run succeeds, or leaves nothing to resume."""
    work = WorkFolder(out.with_name(f"{out.name}.training"))
    try:
        work.path.mkdir(parents=True, exist_ok=True)
        held = {each.name for each in work.path.iterdir()}
        if _RUN not in held and not held <= {_LOCK, f"{_RUN}.new"}:
            raise InputError(f"{work.path} holds other files. Choose another folder to write.")
        # For its owner alone: the weights in it may have seen restricted passages.
        work.path.chmod(0o700)
        lock = FileLock(work.path / _LOCK).acquire(timeout=0)
    except Timeout:
        raise ConflictError(f"Another run is training {out}. Wait for it to end.") from None
    except OSError as error:
        raise InputError(f"Could not write beside {out} ({error}). Choose another.") from None
    with lock:
        _claim(work, json.dumps({"format": _FORMAT, "key": key}).encode(), restart)
        try:
            yield work
            work.state.unlink(missing_ok=True)
        finally:
            if not work.state.exists():
                shutil.rmtree(work.path)


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """Write a file atomically, so that a kill leaves the old one or the new one."""
    new = file.with_name(f"{file.name}.new")
    try:
        with new.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        new.replace(file)
    finally:
        new.unlink(missing_ok=True)


def _claim(work: WorkFolder, run: bytes, restart: bool) -> None:
    record = work.path / _RUN
    if restart:
        work.state.unlink(missing_ok=True)
    if work.state.exists() and not (record.exists() and record.read_bytes() == run):
        raise InputError(
            f"{work.path} holds an unfinished run with other examples, options, models or "
            "reader. Repeat that command to resume it, or pass --restart to discard it."
        )
    with replacing(record) as stream:
        stream.write(run)


def _calibration(job: Job, before: Rag, after: Rag, tell: Notify) -> Calibration:
    """Fit the trained models' calibration. Claims have no answers, so questions are written."""
    asker, questions = job.search.asker, job.examples.validation
    if job.examples.are_claims:
        questions = written_questions(
            before, asker, min(len(questions), _MAX_WRITTEN_QUESTIONS), tell
        )
    start = replace(starting_point(before, gated=True), generator=after.model_names()[0])
    return refit(after, questions, asker, start, tell)


def _compared(job: Job, before: Rag, after: Rag, tell: Notify) -> dict[str, Change]:
    search, examples = job.search, job.examples
    scorer = Scorer(search.asker, examples.are_claims, search.filter)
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
        "index": job.search.store.name,
        "reader": stored_asker(job.search.asker),
        "options": asdict(job.options),
        **figures,
    }
