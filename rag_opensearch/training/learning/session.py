"""From the served models to trained ones, exported."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import numpy as np
import torch
from torch.jit._trace import TracerWarning

from rag_opensearch.errors import ModelError
from rag_opensearch.models.generator import OnnxGenerator
from rag_opensearch.models.manifest import Role
from rag_opensearch.models.trained import Trained
from rag_opensearch.retrieval.prior import dense_temperature
from rag_opensearch.training.blending import best_weight
from rag_opensearch.training.job import Job
from rag_opensearch.training.learning.encoder import FrozenEncoder, LearningEncoder
from rag_opensearch.training.learning.generator import FrozenGenerator, LearningGenerator
from rag_opensearch.training.learning.lessons import Lessons
from rag_opensearch.training.learning.loop import Loop
from rag_opensearch.training.report import Check
from rag_opensearch.training.workplace import Workplace
from rag_opensearch.types import Notify

# The share of the training answers that the generator is given room for.
_ROOM: Final = 0.95


@dataclass(frozen=True)
class Learnt:
    folders: dict[Role, Path]
    checks: list[Check]


def learn(job: Job, place: Workplace, progress: Notify) -> Learnt:
    runtime = job.models.runtime
    with torch_set_up(job.options.seed, runtime.threads):
        lessons = lessons_for(job)
        checks = Loop(lessons, job.examples, place.state, progress, runtime.notify).run()
        folders: dict[Role, Path] = {}
        progress("Exporting to ONNX")
        if isinstance(encoder := lessons.encoder, LearningEncoder):
            with torch.no_grad():
                cases = [(each, lessons.retrieve(each)[0]) for each in job.examples.validation]
            weight = best_weight(cases, job.models.reranker(), lessons.temperature)
            folders["encoder"] = place.emptied("encoder")
            encoder.export(folders["encoder"], weight)
        if isinstance(generator := lessons.generator, LearningGenerator):
            wording = job.wording
            lengths = [len(wording.target(each)) for each in job.examples.training if each.answers]
            trained = Trained(
                job.finder.reader, lessons.restricted, wording.task, frozenset(lessons.denied)
            )
            name = f"{wording.generator.name}, trained {job.key[:8]}"
            folders["generator"] = place.emptied("generator")
            generator.export(folders["generator"], name, trained, int(np.quantile(lengths, _ROOM)))
    return Learnt(folders, checks)


def lessons_for(job: Job) -> Lessons:
    options, device, served = job.options, job.models.runtime.device, job.wording.generator
    encoder: FrozenEncoder | LearningEncoder | None = None
    generator: FrozenGenerator | LearningGenerator = FrozenGenerator(served)
    if options.retrieval != "bm25":
        encoder = FrozenEncoder(job.encoder)
    try:
        if options.learns_encoder:
            encoder = LearningEncoder(job.encoder, options, device)
        if options.learns_generator and isinstance(served, OnnxGenerator):
            generator = LearningGenerator(served, options, device)
    except ModelError as error:
        raise ModelError(f"Could not load a model's weights to train them: {error}") from None
    temperature = dense_temperature(job.encoder.manifest.unit_vectors)
    reranker = job.models.reranker() if job.examples.are_claims else None
    return Lessons(encoder, generator, job.finder, job.wording, temperature, options, reranker)


@contextmanager
def torch_set_up(seed: int, threads: int) -> Iterator[None]:
    """The caller's own settings come back afterwards."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        # Tracing warns of what the export then checks against torch.
        quiet = warnings.catch_warnings(action="ignore", category=TracerWarning)
        with quiet, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(before)
