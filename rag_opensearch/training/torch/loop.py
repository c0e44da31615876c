"""The training loop: steps, validations, early stopping, resuming, and the final export."""

import math
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Final, cast

import numpy as np
import torch
from torch.jit._trace import TracerWarning

from rag_opensearch.errors import InputError, ModelError
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.models.manifest import Role
from rag_opensearch.models.onnx.seq2seq import Seq2SeqModel
from rag_opensearch.models.trained import Trained
from rag_opensearch.retrieval.ranking import dense_temperature
from rag_opensearch.training.data import Examples
from rag_opensearch.training.report import Check, best_encoder_weight, collapsed
from rag_opensearch.training.run import Job, WorkFolder, replacing
from rag_opensearch.training.torch.models import (
    FrozenEncoder,
    FrozenGenerator,
    Learner,
    LearningEncoder,
    LearningGenerator,
    Weights,
)
from rag_opensearch.training.torch.step import TorchRag
from rag_opensearch.types import Notify

_WARM_UP: Final = 0.06
_MAX_NORM: Final = 1.0
# Validations come at the end of each epoch, and within one after so many times their own size.
_VALIDATIONS_APART: Final = 5
_LEAST_EXAMPLES_APART: Final = 300
_SECONDS_BETWEEN_SAVES: Final = 120
_LOSSES_AVERAGED: Final = 50
_HITS_WATCHED: Final = 5
# The share of the training answers that the generator is given room for.
_ANSWERS_THAT_FIT: Final = 0.95


@dataclass(frozen=True)
class TrainedModels:
    folders: dict[Role, Path]
    checks: list[Check]


def learn(job: Job, work: WorkFolder, progress: Notify) -> TrainedModels:
    """Train the job's models, and export those that learnt into the work folder."""
    runtime = job.models.runtime
    with torch_settings(job.options.seed, runtime.threads):
        model = torch_rag(job)
        checks = Loop(model, job.examples, work.state, progress, runtime.notify).run()
        folders: dict[Role, Path] = {}
        progress("Exporting to ONNX")
        if isinstance(encoder := model.encoder, LearningEncoder):
            with torch.no_grad():
                candidates = [(each, model.retrieve(each)[0]) for each in job.examples.validation]
            weight = best_encoder_weight(candidates, job.models.reranker(), model.temperature)
            folders["encoder"] = work.emptied("encoder")
            encoder.export(folders["encoder"], weight)
        if isinstance(generator := model.generator, LearningGenerator):
            tokens = job.tokens
            lengths = [len(tokens.target(each)) for each in job.examples.training if each.answers]
            trained = Trained(
                job.search.asker, model.restricted, tokens.task, frozenset(model.denied)
            )
            name = f"{tokens.generator.name}, trained {job.key[:8]}"
            folders["generator"] = work.emptied("generator")
            generator.export(
                folders["generator"], name, trained, int(np.quantile(lengths, _ANSWERS_THAT_FIT))
            )
    return TrainedModels(folders, checks)


def torch_rag(job: Job) -> TorchRag:
    """Load in torch the models that learn. The others stay on ONNX Runtime."""
    options, device, served = job.options, job.models.runtime.device, job.tokens.generator
    encoder: FrozenEncoder | LearningEncoder | None = None
    generator: FrozenGenerator | LearningGenerator = FrozenGenerator(served)
    if options.retrieval != "bm25":
        encoder = FrozenEncoder(job.encoder)
    try:
        if options.learns_encoder:
            encoder = LearningEncoder(job.encoder, options, device)
        if options.learns_generator:
            generator = LearningGenerator(cast(Seq2SeqModel, served), options, device)
    except ModelError as error:
        raise ModelError(f"Could not load a model's weights to train them: {error}") from None
    temperature = dense_temperature(job.encoder.manifest.unit_vectors)
    reranker = job.models.reranker() if job.examples.are_claims else None
    return TorchRag(encoder, generator, job.search, job.tokens, temperature, options, reranker)


@contextmanager
def torch_settings(seed: int, threads: int) -> Iterator[None]:
    """Set torch's seed and threads, and restore the caller's afterwards."""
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


class Loop:
    """Optimises a `TorchRag`, and saves its state to `file` so that a kill loses little."""

    def __init__(
        self, model: TorchRag, examples: Examples, file: Path, progress: Notify, notify: Notify
    ) -> None:
        self._model, self._examples, self._file = model, examples, file
        self._progress, self._notify, self._options = progress, notify, model.options
        models = model.encoder, model.generator
        self._learners = [each for each in models if isinstance(each, Learner)]
        groups = [{"params": [*each.parameters.values()]} for each in self._learners]
        self._optimiser = torch.optim.AdamW(groups, weight_decay=0.0, fused=True)
        self._per_epoch = math.ceil(len(examples.training) / self._options.batch_size)
        self._steps = self._per_epoch * self._options.epochs
        apart = max(_VALIDATIONS_APART * len(examples.validation), _LEAST_EXAMPLES_APART)
        self._checks_per_epoch = min(max(len(examples.training) // apart, 1), self._per_epoch)
        self._state, self._saved_at = _State(), time.monotonic()

    def run(self) -> list[Check]:
        """Train, leave the models with their best weights, and return the validations."""
        if self._file.exists():
            self._resume()
        else:
            self._validate()
        state = self._state
        losses: list[float] = []
        began, first = time.monotonic(), state.step
        while state.step < self._steps and not self._out_of_patience():
            losses = [*losses, *self._step()][-_LOSSES_AVERAGED:]
            if self._checks_due(state.step) > self._checks_due(state.step - 1):
                self._validate()
                self._save()
            elif time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
                self._save()
            self._show_progress(losses, (time.monotonic() - began) / (state.step - first))
        for learner, weights in zip(self._learners, state.best, strict=True):
            learner.load(weights)
        return state.checks

    def _step(self) -> list[float]:
        """Learn one batch. Its examples and random draws depend only on the seed and the step."""
        options, step, training = self._options, self._state.step, self._examples.training
        epoch, batch = divmod(step, self._per_epoch)
        order = np.random.default_rng([options.seed, 0, epoch]).permutation(len(training))
        chosen = order[batch * options.batch_size :][: options.batch_size]
        random = np.random.default_rng([options.seed, 1, step])
        losses = [self._model.learn(training[number], random) for number in chosen]
        warm_up = math.ceil(_WARM_UP * self._steps)
        pace = min((step + 1) / warm_up, 1 - step / self._steps)
        for learner, group in zip(self._learners, self._optimiser.param_groups, strict=True):
            group["lr"] = pace * learner.rate
            if not torch.nn.utils.clip_grad_norm_(group["params"], _MAX_NORM).isfinite():
                raise ModelError("Training diverged. Lower the learning rates, and --restart.")
        self._optimiser.step()
        self._optimiser.zero_grad(set_to_none=False)
        self._state.step += 1
        return [loss for loss in losses if loss is not None]

    def _checks_due(self, step: int) -> int:
        return step * self._checks_per_epoch // self._per_epoch

    def _validate(self) -> None:
        state = self._state
        loss, passages = self._evaluate(self._examples.validation)
        check = Check(state.step / self._per_epoch, loss, passages)
        if state.checks and all(check.loss < each.loss for each in state.checks[1:]):
            state.best = [learner.weights() for learner in self._learners]
        state.checks.append(check)
        self._notify(f"Validation loss {loss:.3f} after {check.epoch:.3g} epochs")
        if collapsed(state.checks[0], check):
            self._notify(
                f"Warning: retrieval is collapsing. The validation questions find {passages:,} "
                f"different passages, and found {state.checks[0].passages:,} at the start. "
                "Lower --encoder-rate, or add examples."
            )

    def _evaluate(self, examples: Sequence[Question]) -> tuple[float, int]:
        losses, passages = [], set()
        for number, example in enumerate(examples, 1):
            self._progress(f"Validating, {number:,} of {len(examples):,}")
            loss, found = self._model.evaluate(example)
            losses += [] if loss is None else [loss]
            passages |= {
                (hit.doc_id, hit.start) for hit in (found.dense or found.hits)[:_HITS_WATCHED]
            }
        if not losses:
            raise InputError(
                "No validation question finds a passage that this reader may see. Check the "
                "index, the reader's groups and the filter."
            )
        return float(np.mean(losses)), len(passages)

    def _out_of_patience(self) -> bool:
        losses = [each.loss for each in self._state.checks]
        return len(losses) - 1 - int(np.argmin(losses)) >= self._options.patience

    def _show_progress(self, losses: list[float], seconds_per_step: float) -> None:
        step = self._state.step
        minutes = math.ceil((self._steps - step) * seconds_per_step / 60)
        self._progress(
            f"Epoch {math.ceil(step / self._per_epoch)} of {self._options.epochs}, "
            f"step {step:,} of {self._steps:,}, loss {np.mean(losses or 0):.3f}, "
            f"up to {minutes:,} min left"
        )

    def _save(self) -> None:
        state = self._state
        saved = {
            "step": state.step,
            "checks": [*map(asdict, state.checks)],
            "best": state.best,
            "weights": [learner.parameters for learner in self._learners],
            "optimiser": self._optimiser.state_dict(),
            "restricted": self._model.restricted,
            "denied": sorted(self._model.denied),
        }
        try:
            with replacing(self._file) as stream:
                torch.save(saved, stream)
        except (OSError, RuntimeError) as error:  # torch's writer raises the second.
            raise ModelError(
                f"Could not save {self._file} ({error}). Free some space, and repeat the command."
            ) from None
        self._saved_at = time.monotonic()

    def _resume(self) -> None:
        try:
            saved = torch.load(self._file, "cpu", weights_only=True)
            for learner, weights in zip(self._learners, saved["weights"], strict=True):
                learner.load(weights)
            self._optimiser.load_state_dict(saved["optimiser"])
        except Exception:  # torch raises every kind for a damaged file.
            raise ModelError(f"{self._file} cannot be read. Pass --restart.") from None
        checks = [Check(**each) for each in saved["checks"]]
        self._state = _State(saved["step"], checks, saved["best"])
        self._model.restricted, self._model.denied = saved["restricted"], set(saved["denied"])
        self._notify(f"Resuming at step {saved['step']:,} of {self._steps:,}")


@dataclass
class _State:
    step: int = 0
    checks: list[Check] = field(default_factory=list)
    best: list[Weights] = field(default_factory=list)
