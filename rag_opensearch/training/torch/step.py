"""One example's loss and gradients: retrieve, weigh the passages, and score the answer.

`log_prior` is log p(z|x), and `log_probs` is log p(y_i | x, z, y_<i). Both have a row for each
passage read. The prior may leave mass on unread passages, and the marginal loss is then an upper
bound on the loss over all of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Final

import numpy as np
import torch
from torch import Tensor

from rag_opensearch.evaluation.questions import Question
from rag_opensearch.models.protocols import Reranker
from rag_opensearch.models.trained import is_open
from rag_opensearch.retrieval.ranking import rank_prior
from rag_opensearch.settings import Training
from rag_opensearch.training.data import (
    Candidates,
    CandidateSearch,
    ExampleTokens,
    evidence_among,
    label_of,
)
from rag_opensearch.training.torch.models import (
    FrozenEncoder,
    FrozenGenerator,
    LearningEncoder,
    LearningGenerator,
)
from rag_opensearch.types import Hit, Mode, Tokens

# A passage whose posterior is below this at every token adds next to nothing to the gradient.
NEGLIGIBLE: Final = 0.01
# A label can be guessed, as an answer cannot, so claims are taught to decline more often.
# With none hidden, the generator guessed: 58.0% of verdicts were right and 23.5% wrong.
_HIDE_FOR_CLAIMS: Final = 2


def marginal_loss(log_prior: Tensor, log_probs: Tensor, mode: Mode) -> Tensor:
    """-log p(y|x) under RAG-Sequence or RAG-Token (Lewis et al. 2020), or of fusion's one row."""
    if mode == "fusion":
        return -log_probs.sum()
    if mode == "sequence":
        return -(log_prior + log_probs.sum(1)).logsumexp(0)
    return -(log_prior[:, None] + log_probs).logsumexp(0).sum()


def distillation_loss(log_prior: Tensor, log_probs: Tensor) -> Tensor:
    """Atlas's PDist (Izacard et al. 2022): KL from the generator's posterior under a flat prior."""
    teacher = log_probs.sum(1).log_softmax(0).detach()
    return (teacher.exp() * (teacher - log_prior)).sum()


def backward(loss_of: Callable[[Tensor], Tensor], groups: Sequence[Tensor]) -> float:
    """Return the loss of the groups' log-probabilities, and add its gradient to the weights'.

    A backward pass costs twice a forward one, so it is skipped for a group that explains none of
    the answer, as most do.
    """
    log_probs = torch.cat(list(groups)).detach().requires_grad_()
    loss = loss_of(log_probs)
    if loss.requires_grad:
        torch.autograd.backward(loss)
    if log_probs.grad is not None:
        slopes = torch.split(log_probs.grad, [*map(len, groups)])
        for group, slope in zip(groups, slopes, strict=True):
            if group.requires_grad and slope.abs().max() > NEGLIGIBLE:
                torch.autograd.backward(group, slope)
    return loss.item()


@dataclass
class TorchRag:
    """The encoder, the search and the generator as one differentiable model."""

    encoder: FrozenEncoder | LearningEncoder | None
    """BM25 needs none."""
    generator: FrozenGenerator | LearningGenerator
    search: CandidateSearch
    tokens: ExampleTokens
    temperature: float
    options: Training
    reranker: Reranker | None
    """It chooses a claim's passages. Questions need none."""
    restricted: bool = False
    """Whether the generator has learnt from a passage that is hidden from someone."""
    denied: set[str] = field(default_factory=set)

    def retrieve(self, example: Question) -> tuple[Candidates, Tensor]:
        """Return the candidates and log p(z|x), which is recomputed so that it has a gradient."""
        vector = self.encoder.vector(example.text) if self.encoder else None
        found = self.search.find(example.text, None if vector is None else vector.detach().numpy())
        if vector is None or not found.hits:
            return found, torch.tensor(rank_prior(len(found.hits)))
        return found, (torch.from_numpy(found.vectors) @ vector / self.temperature).log_softmax(0)

    def learn(self, example: Question, random: np.random.Generator) -> float | None:
        """Add the gradients and return the loss, or None with no answer or no passage to read."""
        found, log_prior = self.retrieve(example)
        if not found.hits:
            return None
        holding, read = self._choose(example, found)
        hide = self.options.hide * (_HIDE_FOR_CLAIMS if self.tokens.are_claims else 1)
        # Where no passage has the answer's words, any of them may have it in others.
        if not example.answers or (holding and random.random() < hide):
            lacking = [hit for n, hit in enumerate(found.hits) if n not in holding]
            # As many as it answers from, or their number would tell it when to decline.
            count = self.options.k if self.options.mode == "fusion" else 1
            self._learn_to_decline(example, lacking[:count])
        if not (example.answers and read):
            return None
        if self.tokens.are_claims and label_of(example) == "not_enough_information":
            # The least relevant passage explains this label best, and must not rise for it.
            log_prior = log_prior.detach()
        target = self.tokens.target(example, int(random.integers(len(example.answers))))
        groups = self._log_probs(example, [found.hits[n] for n in read], target)
        if self.options.objective == "distil":
            return backward(partial(distillation_loss, log_prior[read]), groups)
        return backward(partial(marginal_loss, log_prior[read], mode=self.options.mode), groups)

    @torch.no_grad()
    def evaluate(self, example: Question) -> tuple[float | None, Candidates]:
        """Return the marginal loss, whatever the objective, and the candidates."""
        found, log_prior = self.retrieve(example)
        if not (found.hits and example.answers):
            return None, found
        _, read = self._choose(example, found)
        # No claim is left out, so that two validations' losses can be compared.
        read = read or [0]
        prompts = self.tokens.prompts(example, [found.hits[n] for n in read])
        log_probs = torch.cat(self.generator.log_probs(prompts, self.tokens.target(example)))
        return marginal_loss(log_prior[read], log_probs, self.options.mode).item(), found

    def _choose(self, example: Question, found: Candidates) -> tuple[list[int], list[int]]:
        """The candidates that may hold the answer, and those that the generator reads."""
        if self.tokens.are_claims:
            evidence = evidence_among(found.hits, example.text, self.options.k, self.reranker)
            return evidence, evidence
        holding = found.holding(example.answers)
        return holding, found.to_read(holding, self.options.k)

    def _learn_to_decline(self, example: Question, hits: list[Hit]) -> None:
        """Taught only answers, a generator would forget to say that a passage has none."""
        if hits and self.options.learns_generator and self.tokens.task != "answer":
            backward(
                lambda rows: -rows.sum(), self._log_probs(example, hits, self.tokens.no_answer())
            )

    def _log_probs(self, example: Question, hits: list[Hit], target: Tokens) -> list[Tensor]:
        """Score the target on each hit, and record the ACLs of what the generator learns from."""
        if self.options.learns_generator:
            for acl in map(self.search.acl, {hit.doc_id for hit in hits}):
                self.restricted |= not is_open(acl)
                self.denied.update(acl.deny)
        return self.generator.log_probs(self.tokens.prompts(example, hits), target)
