"""RAG-Sequence: one passage explains the whole answer.

    p(y|x) = sum_z p(z|x) prod_i p(y_i | x, z, y_<i)

Each passage proposes answers, and the pooled candidates are ranked by that sum.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.generation.sources import Candidate, Source, covering, score_all, within
from rag_opensearch.generation.steps import Steps, together
from rag_opensearch.settings import Decoding, TokenRules
from rag_opensearch.types import Tokens

Proposals = dict[Source, list[Tokens]]


def rag_sequence(
    sources: Sequence[Source], rules: TokenRules, decoding: Decoding
) -> Steps[list[Candidate]]:
    """The candidates, best first. The sources come in order of prior, and are read in it."""
    thorough = decoding.rescoring == "thorough"
    unread = within(sources, decoding.prior_mass)
    proposals: Proposals = {}
    ranked: list[Candidate] = []
    # With nothing read, the passages to come must outweigh those that will be left.
    needed = _mass(unread) / 2 if decoding.stop_early else np.inf
    while unread and needed >= 0:
        count = covering(unread, needed)
        wave, unread = unread[:count], unread[count:]
        guess = ranked[0].tokens if ranked else ()
        proposed = yield from together([source.propose(guess) for source in wave])
        proposals.update(zip(wave, proposed, strict=True))
        answers = list(dict.fromkeys(answer for own in proposals.values() for answer in own))
        if thorough:
            yield from score_all(list(proposals), answers)
        else:
            yield from together([source.score(proposals[source]) for source in wave])

        # BART's begin token is left out of the scores only if every candidate has it.
        skip = int(all(answer[0] == rules.begin for answer in answers))
        ranked = _ranked(answers, _joint(proposals, answers, thorough, skip))
        lead = _lead(ranked[0].tokens, proposals, answers, thorough, skip)
        if skip and rules.forced_first is None:  # An unread passage may yet propose one without.
            lead = min(lead, _lead(ranked[0].tokens, proposals, answers, thorough, 0))
        # At best, each passage read adds its prior to the lead and takes it from the unread mass.
        needed = (_mass(unread) - lead) / 2
    return ranked


def _joint(
    proposals: Proposals, answers: list[Tokens], thorough: bool, skip: int
) -> NDArray[np.float64]:
    """log p(z|x) + log p(y | x, z) as [answers, passages].

    Fast decoding takes p(y | x, z) as 0 where passage z did not propose y.
    """
    joint = np.full((len(answers), len(proposals)), -np.inf)
    for column, (source, own) in enumerate(proposals.items()):
        for row, answer in enumerate(answers):
            if thorough or answer in own:
                joint[row, column] = source.log_prior + source.log_probs(answer)[skip:].sum()
    return joint


def _ranked(answers: list[Tokens], joint: NDArray[np.float64]) -> list[Candidate]:
    marginals = np.logaddexp.reduce(joint, axis=1)
    return [
        Candidate(answers[row], float(marginals[row]), np.exp(joint[row] - marginals[row]))
        for row in np.argsort(-marginals, kind="stable")
    ]


def _lead(
    winner: Tokens, proposals: Proposals, answers: list[Tokens], thorough: bool, skip: int
) -> float:
    """How far the winner is ahead of any other answer, proposed or not, on the passages read.

    The unread passages can give a rival no more than their prior mass. So once the lead is
    greater than that mass, reading them cannot change the winner.
    """
    marginals = np.exp(_joint(proposals, answers, thorough, skip)).sum(axis=1)
    own = answers.index(winner)
    unproposed = 0.0
    if thorough:
        unproposed = sum(z.prior * np.exp(z.best_other(answers, skip)) for z in proposals)
    return float(marginals[own] - np.delete(marginals, own).max(initial=unproposed))


def _mass(sources: Sequence[Source]) -> float:
    return sum(source.prior for source in sources)
