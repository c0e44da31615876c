"""How `train` learns. Apart from `training`, so that `--help` loads no model library."""

import math
from dataclasses import dataclass
from typing import Final, Literal

from rag_opensearch.errors import InputError
from rag_opensearch.settings import MAX_K, check_choice, check_count, check_share
from rag_opensearch.types import Retrieval

Learner = Literal["both", "encoder", "generator"]
Marginal = Literal["sequence", "token"]
Objective = Literal["marginal", "distil"]

MAX_READ: Final = 50


@dataclass(frozen=True, kw_only=True)
class Training:
    learn: Learner | None = None
    """Default: both, but the encoder alone in distillation and the generator alone with BM25."""
    objective: Objective = "marginal"
    mode: Marginal = "sequence"
    retrieval: Retrieval | None = None
    """Default: the profile's."""
    k: int = 5
    """How many passages the generator reads for each example."""
    candidates: int = 20
    """How many each search brings. The prior is spread over all of them."""
    lora: int | None = None
    """The rank of LoRA's adapters. Without one, every weight learns."""
    epochs: int = 3
    batch_size: int = 4
    encoder_rate: float | None = None
    generator_rate: float | None = None
    validation: float = 0.1
    """The share of examples that is held out."""
    patience: int = 2
    """Training stops after this many validations in a row without a lower loss."""
    hide: float = 0.25
    """The share of questions also shown a passage without their answer, to learn to decline.

    Claims are, twice as often."""
    bf16: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice(self.objective, Objective, "objective")
        check_choice(self.mode, Marginal, "mode")
        if self.learn is not None:
            check_choice(self.learn, Learner, "model to learn")
        if self.retrieval is not None:
            check_choice(self.retrieval, Retrieval, "retrieval")
        check_count(self.k, "k", MAX_READ)
        check_count(self.candidates, "The number of candidates", MAX_K)
        if self.lora is not None:
            check_count(self.lora, "LoRA's rank", 256)
        check_count(self.epochs, "The number of epochs", 1000)
        check_count(self.batch_size, "The batch size", 4096)
        check_count(self.patience, "The patience", 1000)
        check_count(self.seed, "The seed", 2**32 - 1, least=0)
        check_share(self.hide, "The share to hide")
        check_share(self.validation, "The validation share")
        if not 0 < self.validation <= 0.5:
            raise InputError("The validation share must be above 0 and at most 0.5.")
        if not isinstance(self.bf16, bool):
            raise InputError("`bf16` must be True or False.")
        for rate in (self.encoder_rate, self.generator_rate):
            if rate is not None and (type(rate) not in (int, float) or not 0 < rate < math.inf):
                raise InputError(f"A learning rate must be above 0, such as 3e-4, not {rate!r}.")
        self._check_learners()

    @property
    def learns_encoder(self) -> bool:
        return self.learn != "generator" and (self.learn is not None or self.retrieval != "bm25")

    @property
    def learns_generator(self) -> bool:
        return self.learn != "encoder" and (self.learn is not None or self.objective != "distil")

    def _check_learners(self) -> None:
        if self.retrieval == "bm25" and (self.learns_encoder or self.objective == "distil"):
            raise InputError("BM25 has no encoder to train. Use dense or hybrid retrieval.")
        if self.objective == "distil" and self.learns_generator:
            raise InputError("Distillation keeps the generator frozen. Learn the encoder alone.")
        if self.objective == "distil" and self.k < 2:
            raise InputError("Distillation compares passages. Set k to 2 or more.")
