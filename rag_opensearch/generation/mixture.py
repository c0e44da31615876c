"""Decodes a question's passages as one mixture, and reads no more of them than it must.

`marginals.py` has the equations. This module decides what to ask the generator for next.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, zip_longest
from typing import Any, Final, cast

import numpy as np

from rag_opensearch.generation import marginals
from rag_opensearch.generation.citations import cite, shares_a_word
from rag_opensearch.generation.marginals import Array
from rag_opensearch.generation.rows import named_part
from rag_opensearch.generation.spelling import respelled
from rag_opensearch.models.batching import Steps, together
from rag_opensearch.models.generator import Generator
from rag_opensearch.models.prompts import NO_ANSWER
from rag_opensearch.models.protocols import Passages, Row, Task
from rag_opensearch.models.search import (
    Conditional,
    TokenConditional,
    beam_search,
    constrained,
    score_all,
)
from rag_opensearch.retrieval.checkboxes import as_chosen
from rag_opensearch.settings import Decoding
from rag_opensearch.text import contains, without_foreign_addresses, words
from rag_opensearch.types import (
    Baseline,
    Citation,
    Hit,
    Method,
    Mode,
    Retrieved,
    Span,
    Tokens,
    WeighedPassage,
)

# For each method that has a single prompt, how many passages are in it. None means all.
_IN_ONE_PROMPT: Final = {"no-retrieval": 0, "top-passage": 1, "one-prompt": None, "fusion": None}
_ARTICLES: Final = ("a", "an", "the")
# In log odds. A reader may be certain, and some passage must keep a weight.
_MAX_DOUBT: Final = 30.0


@dataclass(frozen=True)
class Candidate:
    """An answer y with log p(y|x)."""

    reply: Any
    """Tokens or text, as its conditionals have it."""
    log_probability: float
    posterior: Array
    """p(z | x, y) over the passages read."""
    token_posteriors: Array | None = None
    """RAG-Token's [passages read, tokens]: the same for each token."""

    @property
    def probability(self) -> float:
        return min(float(np.exp(self.log_probability)), 1.0)


@dataclass(frozen=True)
class Group:
    """The latent variable: passages that share one prompt. In the paper, each stands alone."""

    hits: list[Hit]
    shares: list[float]
    """Each passage's part of the group's weight."""
    log_prior: float

    def weighed(self, posterior: float | None) -> list[WeighedPassage]:
        prior = float(np.exp(self.log_prior))
        return [
            WeighedPassage(hit, prior * share, None if posterior is None else posterior * share)
            for hit, share in zip(self.hits, self.shares, strict=True)
        ]


def groups_of(weighed: Iterable[tuple[Hit, float]], size: int) -> list[Group]:
    """Runs of passages in order of their log prior. A group has the sum of their priors."""
    ranked = sorted(weighed, key=lambda pair: -pair[1])
    groups = []
    for start in range(0, len(ranked), size):
        hits, logs = zip(*ranked[start : start + size], strict=True)
        total = float(np.logaddexp.reduce(logs))
        groups.append(Group(list(hits), np.exp(np.array(logs) - total).tolist(), total))
    return groups


def as_read(found: Retrieved, hits: Sequence[Hit]) -> Passages:
    """The passages as a generator is shown them, after a second hop's bridge."""
    question, bridge = found.question, [found.bridge] if found.bridge and hits else []
    return [(e.context, as_chosen(question, named_part(question, e))) for e in (*bridge, *hits)]


def without_foreign_links(said: str, hits: Iterable[Hit]) -> str:
    evidence = "\n".join(f"{hit.context}\n{hit.text}" for hit in hits)
    return without_foreign_addresses(said, evidence).strip()


class Mixture:
    """A question's groups as prompts, in order of prior, and what a candidate owes to each."""

    def __init__(
        self,
        generator: Generator,
        retrieved: Retrieved,
        mode: Mode | Baseline,
        decoding: Decoding,
        task: Task,
        keeps_doubt: bool = False,
    ) -> None:
        self.generator, self.retrieved, self.task, self._mode = generator, retrieved, task, mode
        self._keeps_doubt = keeps_doubt
        pairs = zip(retrieved.hits, retrieved.log_prior, strict=True)
        self.groups = groups_of(pairs, decoding.group_size or 1)
        if mode in _IN_ONE_PROMPT:  # Its passages count alike.
            hits = [hit for group in self.groups for hit in group.hits][: _IN_ONE_PROMPT[mode]]
            self.groups = [Group(hits, [1 / len(hits) for _ in hits], 0.0)]
        self._log_prior = np.array([group.log_prior for group in self.groups])
        self.conditionals = [self._conditional(e.hits, task, decoding, mode) for e in self.groups]

    @property
    def method(self) -> Method:
        voted = self._mode == "sequence" and any(
            conditional.vote for conditional in self.conditionals
        )
        return "vote" if voted else self._mode

    def decode(self, decoding: Decoding, count: int | None = None) -> Steps[list[Candidate]]:
        """The answer and then the others, from the first `count` groups."""
        search = rag_token if self._mode == "token" else rag_sequence
        found = yield from search(
            self.conditionals[:count], self._log_prior[:count], decoding, self._keeps_doubt
        )
        candidates = merged(found, self.text)
        # RAG-Token's search has its own order, which is not that of whole answers' probability.
        return candidates if self._mode == "token" else likeliest(candidates)

    def own_answers(self, indices: Iterable[int]) -> Steps[list[Candidate]]:
        """What each of these groups answers alone, with only its share of the probability."""

        def alone(index: int) -> Steps[Candidate]:
            conditional = self.conditionals[index]
            reply, *_ = yield from conditional.propose()
            yield from conditional.score([reply])
            (answering,) = yield from _answering([conditional], self._keeps_doubt)
            log_weight = self._log_prior[index] + answering
            log_probability = float(log_weight + conditional.log_probs(reply).sum())
            return Candidate(reply, log_probability, np.eye(len(self.conditionals))[index])

        return together([alone(index) for index in indices])

    def no_answer(self, hit: Hit) -> Steps[float]:
        """The log odds that the generator finds no answer in this passage; 0 if it cannot say."""
        odds = yield from self.conditionals[self.group_of(hit)].no_answer()
        if odds is None and self.generator.can("doubt"):
            odds = yield from self._conditional([hit], "doubt", Decoding(), "sequence").no_answer()
        return odds or 0.0

    def group_of(self, hit: Hit) -> int:
        return next(index for index, group in enumerate(self.groups) if hit in group.hits)

    def text(self, candidate: Candidate) -> str:
        """Empty if the reply only says that there is no answer."""
        found, said = self.retrieved, self.conditionals[0].text(candidate.reply)
        if _declines(said, found.hits):
            return ""
        return without_foreign_links(respelled(said, found.hits, found.question), found.hits)

    def weighed(self, candidate: Candidate) -> list[WeighedPassage]:
        """Each passage's prior and posterior. Passages that share one prompt share its weight."""
        pairs = zip_longest(self.groups, candidate.posterior.tolist())
        return [each for group, posterior in pairs for each in group.weighed(posterior)]

    def usable(self, passages: Iterable[WeighedPassage]) -> list[tuple[Hit, float]]:
        """The passages that may be quoted: read, and if not reranked, touching the question."""
        question, judged = self.retrieved.question, self.retrieved.relevant is not None
        return [
            (each.hit, each.posterior)
            for each in passages
            if each.posterior is not None and (judged or shares_a_word(question, each.hit))
        ]

    def cite(self, candidate: Candidate, passages: Iterable[WeighedPassage]) -> list[Citation]:
        return cite(self.retrieved.question, self.text(candidate), self.usable(passages))

    def spans(self, candidate: Candidate) -> list[Span]:
        """Runs of the answer's words that RAG-Token drew from the same passage."""
        if (posteriors := candidate.token_posteriors) is None:
            return []
        text, tokens = self.text(candidate), candidate.reply
        ends = np.array(
            [len(self.conditionals[0].text(tokens[: i + 1])) for i in range(len(tokens))]
        )
        # Respelling may have changed the length a little.
        ends = ends * len(text) / max(ends[-1], 1)
        by_word = []
        for word in re.finditer(r"\S+", text):
            first, last = np.searchsorted(ends, [word.start() + 0.5, word.end() - 0.5])
            by_word.append((word, posteriors[:, first : last + 1].mean(axis=1)))
        spans = []
        for index, group in groupby(by_word, lambda entry: int(entry[1].argmax())):
            run, shares = zip(*group, strict=True)
            share = float(np.mean(shares, axis=0)[index])
            passage = sum(len(each.hits) for each in self.groups[:index])
            spans.append(Span(run[0].start(), run[-1].end(), passage, share))
        return spans

    def _conditional(
        self, hits: list[Hit], task: Task, decoding: Decoding, mode: Mode | Baseline
    ) -> Conditional[Any]:
        question, passages = self.retrieved.question, as_read(self.retrieved, hits)
        shared = len(passages) - len(hits)
        return self.generator.conditional(question, passages, task, decoding, mode, shared)


def rag_sequence(
    conditionals: Sequence[Conditional[Any]],
    log_prior: Array,
    decoding: Decoding,
    keeps_doubt: bool = False,
) -> Steps[list[Candidate]]:
    """Each passage proposes answers, and the pooled candidates are ranked by their marginal."""
    prior, thorough = kept_prior(log_prior, decoding), decoding.rescoring == "thorough"
    proposals: dict[Conditional[Any], list[Any]] = {}
    ranked: list[Candidate] = []

    def marginal(answers: list[Any], skip: int) -> tuple[Array, Array]:
        likelihood = [
            [
                z.log_probs(y)[skip:].sum() if thorough or y in own else -np.inf
                for z, own in proposals.items()
            ]
            for y in answers
        ]
        return marginals.rag_sequence(log_weights, np.array(likelihood))

    def lead(answers: list[Any], skip: int) -> float:
        ceilings = [z.best_other(answers, skip) if thorough else -np.inf for z in proposals]
        unproposed = float(np.exp(log_weights) @ np.exp(ceilings))
        winner = answers.index(ranked[0].reply)
        return marginals.lead(np.exp(marginal(answers, skip)[0]), winner, unproposed)

    count = marginals.passages_to_read(prior, 0.0) if decoding.stop_early else len(prior)
    while count:
        wave = conditionals[len(proposals) : len(proposals) + count]
        guess = ranked[0].reply if ranked else None
        proposed = yield from together([conditional.propose(guess) for conditional in wave])
        proposals.update(zip(wave, proposed, strict=True))
        answers = list(dict.fromkeys(answer for own in proposals.values() for answer in own))
        if thorough:
            yield from score_all(list(proposals), answers)
        else:
            yield from together([conditional.score(proposals[conditional]) for conditional in wave])

        answering = yield from _answering(proposals, keeps_doubt)
        log_weights = log_prior[: len(proposals)] + answering
        skips = conditionals[0].skips(answers)
        scores, posteriors = marginal(answers, skips[0])
        scores -= marginals.answered(log_prior, answering)
        ranked = likeliest(map(Candidate, answers, scores.tolist(), posteriors))
        least = min(lead(answers, skip) for skip in skips)
        count = marginals.passages_to_read(prior[len(proposals) :], least)
    return ranked


def rag_token(
    given: Sequence[Conditional[Any]],
    log_prior: Array,
    decoding: Decoding,
    keeps_doubt: bool = False,
) -> Steps[list[Candidate]]:
    """One search runs over the mixed distribution. Its answer comes first, then the runners-up."""
    conditionals, prior = cast(Sequence[TokenConditional], given), kept_prior(log_prior, decoding)
    rules = conditionals[0].rules
    # A beam's rank rests on whole scores, so only a greedy search can leave passages unread.
    lazy = decoding.stop_early and rules.beams == 1
    read = marginals.passages_to_read(prior, 0.0) if lazy else len(prior)

    def answering() -> Steps[Array]:
        return _answering(conditionals[:read], keeps_doubt)

    def predict(prefixes: list[Tokens]) -> Steps[Sequence[Row]]:
        nonlocal read
        rows: list[Sequence[Row]] = []
        while len(rows) < read:
            rows += yield from together(
                [z.predict(prefixes) for z in conditionals[len(rows) : read]]
            )
            log_weights = log_prior[:read] + (yield from answering())
            mixed = rows[0]
            if read > 1:
                mixed = list(marginals.rag_token_step(log_weights, np.array(rows)))
            if read < len(prior):
                allowed = constrained(mixed[0], prefixes[0], rules)
                if np.count_nonzero(allowed > -np.inf) > 1:  # A forced token has no rival.
                    lead = marginals.lead(np.exp(allowed), int(allowed.argmax()))
                    lead *= np.exp(log_weights).sum()
                    read += marginals.passages_to_read(prior[read:], lead)
        return mixed

    def candidate(answer: Tokens) -> Candidate:
        log_tokens = np.array(
            [conditional.log_probs(answer) for conditional in conditionals[:read]]
        )
        log_probability, posteriors = marginals.rag_token(log_shares, log_tokens)
        return Candidate(answer, log_probability, posteriors.mean(axis=1), posteriors)

    answers = yield from beam_search(predict, rules)
    if rules.beams == 1 and read > 1:
        # A greedy search has no runners-up. What the next passages would say alone stands in.
        own = yield from together(
            [conditional.propose(answers[0]) for conditional in conditionals[:2]]
        )
        answers = list(dict.fromkeys([*answers, *(proposed[0] for proposed in own)]))
    yield from score_all(conditionals[:read], answers)
    chances = yield from answering()
    log_shares = log_prior[:read] + chances - marginals.answered(log_prior, chances)
    winner, *others = map(candidate, answers)
    return [winner, *(likeliest(others) if rules.beams == 1 else others)]


def likeliest(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.log_probability)


def merged(candidates: Sequence[Candidate], text: Callable[[Candidate], str]) -> list[Candidate]:
    """Sum candidates that differ only in case, articles or punctuation, under the first one."""
    groups: dict[tuple[str, ...], list[Candidate]] = {}
    for candidate in candidates:
        found = words(spelt := text(candidate))
        # Only a leading article goes: "vitamin A" is not "vitamin".
        meaning = found[1:] if len(found) > 1 and found[0] in _ARTICLES else found or [spelt]
        groups.setdefault(tuple(meaning), []).append(candidate)
    return [_sum(group) for group in groups.values()]


def _sum(group: Sequence[Candidate]) -> Candidate:
    logs = np.array([each.log_probability for each in group])
    total = float(np.logaddexp.reduce(logs))
    if len(group) == 1 or total == -np.inf:
        return group[0]
    posterior = np.zeros(max(len(each.posterior) for each in group))
    for each, share in zip(group, np.exp(logs - total), strict=True):
        posterior[: len(each.posterior)] += share * each.posterior
    return replace(group[0], log_probability=total, posterior=posterior)


def _answering(read: Iterable[Conditional[Any]], keeps_doubt: bool) -> Steps[Array]:
    """log p(answers | x, z) for passages that were read. In the paper, every passage answers."""
    odds = []
    for conditional in read:
        found = (yield from conditional.no_answer()) if keeps_doubt else None
        odds.append(-np.inf if found is None else min(found, _MAX_DOUBT))
    chances: Array = -np.logaddexp(0, odds)
    return chances


def _declines(reply: str, hits: Iterable[Hit]) -> bool:
    """A model that is kept from the word's tokens spells it otherwise, or says "unannounced"."""
    said = words(reply)
    near = NO_ANSWER in said or (len(said) == 1 and said[0].startswith(NO_ANSWER[:4]))
    return said == [NO_ANSWER] or (near and not any(contains(hit.text, reply) for hit in hits))


def kept_prior(log_prior: Array, decoding: Decoding) -> Array:
    """The prior of the passages within `prior_mass`. A mass of 1 keeps all, whatever rounding."""
    prior, mass = np.exp(log_prior), decoding.prior_mass
    return prior if mass == 1 else prior[: marginals.covering(prior, mass)]
