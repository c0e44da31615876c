"""The equations of Lewis et al. 2020, section 2, and the bound that lets us stop reading early.

x is the question, z a passage, and y an answer with tokens y_i. The retriever gives the prior
p(z|x), and the generator gives p(y_i | x, z, y_<i). In the shapes, Z counts the passages read, Y
the candidate answers, T an answer's tokens and V the vocabulary.

The prior is over all retrieved passages, so it adds up to less than 1 over those read. An unread
passage adds nothing to an answer's probability. For RAG-Sequence that gives a lower bound, and for
RAG-Token an estimate. With every passage read, both are the paper's.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]


def rag_sequence(log_prior: Array, log_likelihood: Array) -> tuple[Array, Array]:
    """One passage explains the whole answer (section 2.1).

        p(y|x) = sum_z p(z|x) p(y | x, z)        where p(y | x, z) = prod_i p(y_i | x, z, y_<i)

    From [Z] and [Y, Z], returns log p(y|x) as [Y] and the posterior p(z | x, y) as [Y, Z]. Thorough
    decoding (section 2.5) scores each y on every passage. Fast decoding passes -inf wherever
    passage z did not propose y.
    """
    joint = log_prior + log_likelihood
    marginal = np.logaddexp.reduce(joint, axis=1)
    return marginal, np.exp(joint - marginal[:, None])


def rag_token_step(log_prior: Array, log_next: Array) -> Array:
    """Each token may draw on another passage. Beam search runs on this mixture (section 2.5).

        p(y_i | x, y_<i) = sum_z p(z|x) p(y_i | x, z, y_<i)

    From [Z] and [Z, beams, V], returns [beams, V]. The prior is normalised over these passages.
    """
    log_prior = log_prior - np.logaddexp.reduce(log_prior)
    joint = np.add(log_next, log_prior[:, None, None], out=np.empty_like(log_next))
    # The same as logaddexp, and several times faster over a whole vocabulary.
    top = joint.max(axis=0, initial=np.finfo(joint.dtype).min)
    with np.errstate(divide="ignore"):  # A token that every passage rules out stays at -inf.
        mixed: Array = top + np.log(np.exp(joint - top).sum(axis=0))
    return mixed


def rag_token(log_prior: Array, log_tokens: Array) -> tuple[float, Array]:
    """The probability of a whole answer under RAG-Token (section 2.1).

        p(y|x) = prod_i sum_z p(z|x) p(y_i | x, z, y_<i)

    From [Z] and [Z, T], returns log p(y|x) and each token's posterior over passages as [Z, T].
    If the passages read hold a prior of m < 1, they stand in for all, and the result is scaled
    by m once, as in RAG-Sequence. The equation as it stands would scale it at every token.
    """
    joint = log_prior[:, None] + log_tokens
    marginals = np.logaddexp.reduce(joint, axis=0)
    read = np.logaddexp.reduce(log_prior)
    return float((marginals - read).sum() + read), np.exp(joint - marginals)


def answered(log_prior: Array, log_answering: Array) -> float:
    """Not in the paper: the generator may find no answer in a passage, and so overrule the prior.

        p(y|x) = sum_z p(z|x) p(answers | x, z) p(y | x, z, answers) / p(answers | x)

    So either model runs with the first two factors in place of its prior. Those are no larger,
    so the rule for stopping early holds too. From [Z] for the passages read, this returns the log
    of the divisor, with which these passages together keep the prior that they had.
    """
    read = log_prior[: len(log_answering)]
    return float(np.logaddexp.reduce(read + log_answering) - np.logaddexp.reduce(read))


def classify(prior: Array, likelihood: Array) -> tuple[Array, Array]:
    """A label is an answer of one token, for which the two models are the same (section 2.1).

        p(y|x) = sum_z p(z|x) p(y | x, z)

    From [Z] and [Z, labels], not in logs, returns p(y|x) and the posterior as [Z, labels].
    """
    joint = prior[:, None] * likelihood
    marginal = joint.sum(axis=0)
    return marginal, joint / np.maximum(marginal, np.finfo(float).tiny)


def lead(probabilities: Array, winner: int, unlisted: float = 0.0) -> float:
    """How far the winner is ahead on the passages read. No unlisted rival is above `unlisted`.

    lead = p(winner|x) - max over other y of p(y|x)
    """
    return float(probabilities[winner] - np.delete(probabilities, winner).max(initial=unlisted))


def passages_to_read(unread_prior: Array, lead: float) -> int:
    """The rule for stopping early, which is not in the paper. It never changes the winner.

    As p(y | x, z) <= 1, the unread passages can give a rival at most their prior. So stop when

        lead > sum over unread z of p(z|x)

    Until then, a passage at best adds its prior to the left side and takes it from the right. So
    at least half of the gap must be read: this returns how many passages that takes, or else 0.

    `Decoding.prior_mass` is a separate cut, made before this, and that can change the winner.
    """
    gap = unread_prior.sum() - lead
    return covering(unread_prior, gap / 2) if gap >= 0 else 0


def covering(prior: Array, mass: float) -> int:
    """How many passages, from the first, hold this much of the prior. If too few do, all."""
    return min(int(np.searchsorted(np.cumsum(prior), mass)) + 1, len(prior))
