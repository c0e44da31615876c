"""The objectives. `log_prior` is log p(z|x), and `log_probs` is log p(y_i | x, z, y_<i).

Both have a row for each passage read. The prior may leave mass on unread passages, and the
marginal loss is then an upper bound on that over all of them.
"""

from torch import Tensor

from rag_opensearch.training_options import Marginal


def marginal_loss(log_prior: Tensor, log_probs: Tensor, mode: Marginal) -> Tensor:
    """-log p(y|x) under RAG-Sequence or RAG-Token (Lewis et al. 2020)."""
    if mode == "sequence":
        return -(log_prior + log_probs.sum(1)).logsumexp(0)
    return -(log_prior[:, None] + log_probs).logsumexp(0).sum()


def distillation_loss(log_prior: Tensor, log_probs: Tensor) -> Tensor:
    """Atlas's PDist (Izacard et al. 2022): KL from the generator's posterior under a flat prior."""
    teacher = log_probs.sum(1).log_softmax(0).detach()
    return (teacher.exp() * (teacher - log_prior)).sum()
