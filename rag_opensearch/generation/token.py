"""RAG-Token: each token may draw on another passage.

    p(y|x) = prod_i sum_z p(z|x) p(y_i | x, z, y_<i)

One search runs over the mixed distribution. The prior stays fixed throughout.
"""

from collections.abc import Sequence

import numpy as np

from rag_opensearch.generation import beams
from rag_opensearch.generation.sources import Candidate, Source, covering, score_all, within
from rag_opensearch.generation.steps import Row, Steps, together
from rag_opensearch.settings import Decoding, TokenRules
from rag_opensearch.types import Tokens


def rag_token(
    sources: Sequence[Source], rules: TokenRules, decoding: Decoding
) -> Steps[list[Candidate]]:
    """The search's answer, then the runners-up. The sources come in order of prior."""
    sources = within(sources, decoding.prior_mass)
    priors = np.array([source.prior for source in sources])
    # A beam's rank rests on whole scores, so only a greedy search can leave passages unread.
    lazy = decoding.stop_early and rules.beams == 1
    read = covering(sources, priors.sum() / 2) if lazy else len(sources)

    def predict(prefixes: list[Tokens]) -> Steps[Sequence[Row]]:
        nonlocal read
        rows: list[Sequence[Row]] = []
        while True:
            rows += yield from together([z.predict(prefixes) for z in sources[len(rows) : read]])
            mixed = _mix(sources[:read], rows)
            if read < len(sources):
                lead = _lead(mixed[0], prefixes[0], rules) * priors[:read].sum()
                if (needed := (priors[read:].sum() - lead) / 2) >= 0:
                    read += covering(sources[read:], needed)
                    continue
            return mixed

    answers = yield from beams.search(predict, rules)
    sources = sources[:read]
    if rules.beams == 1 and read > 1:
        # A greedy search has no runners-up. What the next passages would say alone stands in.
        own = yield from together([source.propose(answers[0]) for source in sources[:2]])
        answers = list(dict.fromkeys([*answers, *(proposed[0] for proposed in own)]))
    yield from score_all(sources, answers)
    winner, *others = (_candidate(sources, answer) for answer in answers)
    if rules.beams == 1:
        others.sort(key=lambda candidate: -candidate.log_probability)
    return [winner, *others]


def _mix(sources: Sequence[Source], rows: list[Sequence[Row]]) -> list[Row]:
    """log sum_z p(z|x) p(y_i | x, z, y_<i) for each prefix, with the prior over these sources."""
    if len(sources) == 1:
        return list(rows[0])
    log_prior = np.array([source.log_prior for source in sources])
    log_prior -= np.logaddexp.reduce(log_prior)
    joint = np.array(rows)
    joint += log_prior[:, None, None]
    # Several times faster than logaddexp, which matters over a whole vocabulary.
    top = joint.max(axis=0)
    return list(top + np.log(np.exp(joint - top).sum(axis=0)))


def _lead(row: Row, prefix: Tokens, rules: TokenRules) -> float:
    """How much likelier the best token is than the next. Unread passages can close the gap by
    no more than their prior mass."""
    allowed = beams.constrained(row, prefix, rules)
    best, second = allowed[beams.largest(allowed, 2)]
    return float(np.exp(best) - np.exp(second)) if second > -np.inf else np.inf


def _candidate(sources: Sequence[Source], answer: Tokens) -> Candidate:
    joint = np.array([source.log_prior + source.log_probs(answer) for source in sources])
    marginals = np.logaddexp.reduce(joint, axis=0)
    posteriors = np.exp(joint - marginals)
    # Unread mass counts against the answer once, as in RAG-Sequence, and not at every token.
    read_mass = np.logaddexp.reduce([source.log_prior for source in sources])
    log_probability = float((marginals - read_mass).sum() + read_mass)
    return Candidate(answer, log_probability, posteriors.mean(axis=1), posteriors)
