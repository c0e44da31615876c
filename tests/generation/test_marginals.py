"""Both models against brute-force enumeration, on a generator small enough to enumerate."""

import itertools
import math
from collections import Counter
from functools import cache

import numpy as np
import pytest

from rag_opensearch import Decoding
from rag_opensearch.generation import marginals
from rag_opensearch.generation.mixture import rag_sequence, rag_token
from rag_opensearch.models import Reader, Reading
from rag_opensearch.models.batching import run, together
from rag_opensearch.models.generator import Generator
from rag_opensearch.models.protocols import TokenRules
from rag_opensearch.models.search import NoAnswerConditional, TokenConditional

END, LENGTH = 0, 3
READ_ALL = {"prior_mass": 1, "stop_early": False}


class Toy:
    """Random next-token distributions, which the passages partly share."""

    def __init__(self, seed, passages=3, vocabulary=3, spread=1.0):
        self.seed, self.vocabulary = seed, vocabulary
        weights = np.exp(spread * np.random.default_rng(seed).normal(size=passages))
        self.prior = np.sort(weights / weights.sum())[::-1]
        self.reads, self.passes = Counter(), 0
        self.next = cache(self._next)

    def _next(self, passage, prefix):
        shared, own = (
            np.random.default_rng([self.seed, who, len(prefix), *prefix]).normal(
                size=self.vocabulary
            )
            for who in (999, passage)
        )
        weights = np.exp(1.5 * shared + 2 * own)
        return weights / weights.sum()

    def encode(self, prompts):
        self.reads.update(prompts)
        return prompts

    def predict(self, queries):
        self.passes += 1
        return [np.log(self.next(prompt[0], prefix)) for prompt, prefix in queries]

    def steps(self, algorithm, rules=None, **decoding):
        rules = TokenRules(start=END, end=END, max_tokens=LENGTH, **(rules or {}))
        conditionals = [TokenConditional(self, (z,), rules) for z in range(len(self.prior))]
        return algorithm(conditionals, np.log(self.prior), Decoding(**decoding))

    def decode(self, algorithm, rules=None, **decoding):
        self.reads.clear()
        return run(self.steps(algorithm, rules, **decoding))

    def answers(self):
        every = itertools.product(range(self.vocabulary), repeat=LENGTH)
        return sorted({y[: y.index(END) + 1] if END in y else y for y in every})

    def table(self, y):
        """p(y_i | z, y_<i) as [passages, tokens]."""
        passages = range(len(self.prior))
        return np.array([[self.next(z, y[:i])[t] for i, t in enumerate(y)] for z in passages])

    def sequence_probability(self, y):
        return self.prior @ self.table(y).prod(axis=1)

    def token_probability(self, y):
        return (self.prior @ self.table(y)).prod()


def greedy(distribution):
    y = ()
    while y[-1:] != (END,) and len(y) < LENGTH:
        y += (int(distribution(y).argmax()),)
    return y


@pytest.mark.parametrize("seed", range(10))
def test_rag_sequence_with_wide_beams_ranks_every_answer_as_enumeration_does(seed):
    toy = Toy(seed)
    ranked = toy.decode(rag_sequence, {"beams": 16}, **READ_ALL)
    assert [c.reply for c in ranked] == sorted(
        toy.answers(), key=toy.sequence_probability, reverse=True
    )
    for candidate in ranked:
        joint = toy.prior * toy.table(candidate.reply).prod(axis=1)
        assert math.exp(candidate.log_probability) == pytest.approx(joint.sum())
        assert candidate.posterior == pytest.approx(joint / joint.sum())
    assert sum(math.exp(c.log_probability) for c in ranked) == pytest.approx(1)


@pytest.mark.parametrize("length_penalty", [0, 1])
@pytest.mark.parametrize("seed", range(10))
def test_rag_token_with_wide_beams_ranks_every_answer_as_enumeration_does(seed, length_penalty):
    toy = Toy(seed)
    ranked = toy.decode(rag_token, {"beams": 16, "length_penalty": length_penalty}, **READ_ALL)
    assert [c.reply for c in ranked] == sorted(
        toy.answers(), key=lambda y: -math.log(toy.token_probability(y)) / len(y) ** length_penalty
    )
    for candidate in ranked:
        joint = toy.prior[:, None] * toy.table(candidate.reply)
        assert math.exp(candidate.log_probability) == pytest.approx(joint.sum(axis=0).prod())
        assert candidate.token_posteriors == pytest.approx(joint / joint.sum(axis=0))


@pytest.mark.parametrize("seed", range(10))
def test_greedy_rag_token_takes_the_likeliest_token_of_the_mixture(seed):
    toy = Toy(seed, vocabulary=9)
    expected = greedy(lambda y: toy.prior @ [toy.next(z, y) for z in range(3)])
    winner = toy.decode(rag_token, **READ_ALL)[0]
    assert winner.reply == expected
    assert math.exp(winner.log_probability) == pytest.approx(toy.token_probability(expected))


@pytest.mark.parametrize("seed", range(10))
def test_fast_decoding_counts_only_the_passages_that_proposed_an_answer(seed):
    toy = Toy(seed, passages=6, vocabulary=9)
    expected = Counter()
    for z, prior in enumerate(toy.prior):
        y = greedy(lambda prefix, z=z: toy.next(z, prefix))
        expected[y] += prior * toy.table(y)[z].prod()
    fast = toy.decode(rag_sequence, rescoring="fast", **READ_ALL)
    assert {c.reply: math.exp(c.log_probability) for c in fast} == pytest.approx(expected)
    thorough = toy.decode(rag_sequence, rescoring="thorough", **READ_ALL)
    assert {c.reply: math.exp(c.log_probability) for c in thorough} == pytest.approx(
        {y: toy.sequence_probability(y) for y in expected}
    )


@pytest.mark.parametrize(
    ("algorithm", "rules", "options"),
    [
        (rag_sequence, {}, {}),
        (rag_sequence, {"beams": 2}, {}),
        (rag_sequence, {}, {"rescoring": "fast"}),
        (rag_sequence, {"begin": 1}, {}),
        (rag_sequence, {"begin": 1, "forced_first": 1, "forced_last": END}, {}),
        (rag_sequence, {"no_repeat_ngram": 1, "min_tokens": 1}, {}),
        (rag_token, {}, {}),
        (rag_token, {"no_repeat_ngram": 1, "forced_first": 1}, {}),
    ],
)
def test_stopping_early_reads_less_and_never_changes_the_answer(algorithm, rules, options):
    read = 0
    for seed in range(150):
        toy = Toy(seed, passages=6, vocabulary=3 + seed % 6, spread=2)
        expected = toy.decode(algorithm, rules, **READ_ALL, **options)[0]
        winner = toy.decode(algorithm, rules, prior_mass=1, **options)[0]
        assert winner.reply == expected.reply, seed
        assert len(winner.posterior) == len(toy.reads)
        read += len(toy.reads)
    assert read < 6 * 150


@pytest.mark.parametrize("algorithm", [rag_sequence, rag_token])
def test_a_prior_mass_cut_reads_just_enough_passages(algorithm):
    toy = Toy(0, passages=4)
    toy.prior = np.array([0.6, 0.25, 0.1, 0.05])
    toy.decode(algorithm, prior_mass=0.8, stop_early=False)
    assert toy.reads == {(0,): 1, (1,): 1}


@pytest.mark.parametrize("algorithm", [rag_sequence, rag_token])
def test_each_passage_is_encoded_once(algorithm):
    toy = Toy(3, passages=5)
    toy.decode(algorithm, {"beams": 3}, **READ_ALL)
    assert toy.reads == {(z,): 1 for z in range(5)}


@pytest.mark.parametrize("algorithm", [rag_sequence, rag_token])
def test_a_passage_whose_prior_underflows_does_no_harm(algorithm):
    toy, rules = Toy(0), TokenRules(start=END, end=END, max_tokens=LENGTH)
    conditionals = [TokenConditional(toy, (z,), rules) for z in range(2)]
    winner = run(algorithm(conditionals, np.array([0.0, -800.0]), Decoding(**READ_ALL)))[0]
    assert winner.reply == greedy(lambda y: toy.next(0, y))
    assert winner.posterior == pytest.approx([1, 0])


def test_searches_run_together_share_passes_and_keep_their_results():
    toy = Toy(5, passages=5, vocabulary=6)
    searches = [(rag_sequence, {"beams": 2}), (rag_token, {}), (rag_sequence, {})]
    alone = [toy.decode(*search) for search in searches]
    passes, toy.passes = toy.passes, 0
    shared = run(together([toy.steps(*search) for search in searches]))
    for one, other in zip(alone, shared, strict=True):
        assert [(c.reply, c.log_probability) for c in one] == [
            (c.reply, c.log_probability) for c in other
        ]
    assert toy.passes < passes


@pytest.mark.parametrize("refusal", [(1,), (1, 2)])
@pytest.mark.parametrize("seed", range(4))
def test_a_prompt_that_may_refuse_gives_the_distribution_without_the_refusal(seed, refusal):
    toy = Toy(seed, passages=1)
    rules = TokenRules(start=END, end=END, max_tokens=LENGTH)
    plain, refusing = (
        TokenConditional(toy, (0,), rules),
        NoAnswerConditional(toy, (0,), rules, refusal),
    )
    others = [each for each in toy.answers() if each[: len(refusal)] != refusal]
    run(together([plain.score([refusal, *others]), refusing.score(others)]))
    doubt = np.exp(plain.log_probs(refusal).sum())
    assert run(refusing.no_answer()) == pytest.approx(math.log(doubt / (1 - doubt)))
    for each in others:
        given = np.exp(plain.log_probs(each).sum()) / (1 - doubt)
        assert np.exp(refusing.log_probs(each).sum()) == pytest.approx(given)
    assert run(refusing.propose())[0] in others


def doubting(toy, algorithm, **decoding):
    rules = TokenRules(start=END, end=END, max_tokens=LENGTH)
    conditionals = [NoAnswerConditional(toy, (z,), rules, (1,)) for z in range(len(toy.prior))]
    toy.reads.clear()
    return run(algorithm(conditionals, np.log(toy.prior), Decoding(**decoding), keeps_doubt=True))


@pytest.mark.parametrize("algorithm", [rag_sequence, rag_token])
@pytest.mark.parametrize("seed", range(5))
def test_with_the_doubt_kept_a_passage_counts_as_far_as_it_answers(algorithm, seed):
    toy = Toy(seed, vocabulary=6)
    answers = np.array([1 - toy.next(z, ())[1] for z in range(3)])
    weights = toy.prior * answers / (toy.prior @ answers)
    for candidate in doubting(toy, algorithm, **READ_ALL):
        given = toy.table(candidate.reply)
        given[:, 0] /= answers
        expected = (
            weights @ given.prod(1) if algorithm is rag_sequence else (weights @ given).prod()
        )
        assert candidate.probability == pytest.approx(expected)


@pytest.mark.parametrize("algorithm", [rag_sequence, rag_token])
def test_with_the_doubt_kept_stopping_early_never_changes_the_answer(algorithm):
    read = 0
    for seed in range(150):
        toy = Toy(seed, passages=6, vocabulary=3 + seed % 6, spread=2)
        expected = doubting(toy, algorithm, **READ_ALL)[0]
        assert doubting(toy, algorithm, prior_mass=1)[0].reply == expected.reply, seed
        read += len(toy.reads)
    assert read < 5 * 150


class Table(Reader):
    """Each passage's text is its row of a table of p(y | x, z), over the answers a to d."""

    name = "table"

    def __init__(self, rows):
        self.rows = [dict(zip("abcd", np.log(row), strict=True)) for row in rows]

    def read(self, prompts):
        rows = [self.rows[int(prompt.passages[0][1])] for prompt in prompts]
        return [Reading({(y := max(row, key=row.get)): row[y]}, row.get) for row in rows]


def test_a_readers_texts_are_marginalised_as_tokens_are_and_stop_as_safely():
    read = 0
    for seed in range(150):
        random = np.random.default_rng(seed)
        prior, rows = np.sort(random.dirichlet([0.5] * 6))[::-1], random.dirichlet([0.5] * 4, 6)
        winners = []
        for decoding in Decoding(**READ_ALL), Decoding(prior_mass=1):
            conditional = Generator(Table(rows)).conditional
            conditionals = [conditional("q", [("", str(z))], "answer", decoding) for z in range(6)]
            winners.append(run(rag_sequence(conditionals, np.log(prior), decoding))[0])
        best = max(set(rows.argmax(axis=1)), key=(prior @ rows).__getitem__)
        assert [each.reply for each in winners] == ["abcd"[best]] * 2, seed
        assert winners[0].probability == pytest.approx((prior @ rows)[best])
        read += len(winners[1].posterior)
    assert read < 5 * 150


def test_a_token_that_every_passage_rules_out_stays_impossible_in_the_mixture():
    with np.errstate(divide="ignore"):
        rows = np.log(np.array([[[0, 0.2, 0.8]], [[0, 1, 0]]], np.float32))
    mixed = marginals.rag_token_step(np.log([0.75, 0.25]), rows)
    assert np.exp(mixed[0]) == pytest.approx([0, 0.4, 0.6])
