"""Verdicts from a toy generator, whose opinion of each text is given, and the default checker."""

import math
from concurrent.futures import CancelledError
from dataclasses import astuple

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from rag_opensearch import Hit, Rag
from rag_opensearch.errors import InputError, UnsuitedGeneratorError
from rag_opensearch.models.onnx.decoder import OnnxGenerator
from rag_opensearch.models.onnx.runtime import TextTokenizer
from rag_opensearch.models.onnx.seq2seq import InstructionFormat
from rag_opensearch.models.protocols import ALL_TASKS, TokenRules, Traits
from rag_opensearch.types import Retrieved

CLAIM = "Leave lasts 20 weeks."
TRUE, FALSE = "Leave lasts 20 weeks in all.", "Leave lasts 12 weeks."
FILLER = "Gulls nest on the pier."
WORDS = f"Yes No It </s> [UNK] {TRUE} {FALSE} {FILLER} door conclude Ask about leave"
VOCABULARY = list(dict.fromkeys(WORDS.replace(".", " .").split()))
YES, NO, UNSURE, ASTRAY = (0.9, 0.05, 0.05), (0.05, 0.9, 0.05), (0.1, 0.1, 0.8), (0.001,) * 3
NONE = "not_enough_information"
LIMIT = 100
HOME = "You may work from home on up to three days a week. Teams meet in the office on Tuesdays."
HOLIDAY = "Every employee has 28 days of paid holiday a year. Up to five unused days carry over."
BONUS = "The signing bonus for a senior engineer is 9,000 euros."


class Toy(OnnxGenerator):
    """Replies as the first of its opinions whose text is in the premise.

    `back` is its reply when the claim is the premise.
    """

    name, rules = "toy", TokenRules(start=3, end=3)

    def __init__(self, tokenizer, opinions, tasks=ALL_TASKS, back=NO):
        self.tokenizer, self.opinions, self.prompts = tokenizer, opinions | {CLAIM: back}, []
        self.traits, self.format = Traits(tasks=tasks), InstructionFormat(tokenizer, LIMIT, None)

    def judge(self, retrieved, **options):
        return Rag(generator=self).judge(retrieved, **options)

    def text(self, tokens):
        return self.tokenizer.text(tokens)

    def opening(self, word):
        return tuple(self.tokenizer.pieces(word).ids)

    def encode(self, prompts):
        self.prompts += prompts
        return [self.tokenizer.text(prompt).partition("conclude")[0] for prompt in prompts]

    def predict(self, queries):
        return [self._row(premise) for premise, _ in queries]

    def _row(self, premise):
        held = (p for text, p in self.opinions.items() if text.replace(".", " .") in premise)
        labels, others = next(held, UNSURE), len(VOCABULARY) - 3
        return np.log([*labels, *[max(1 - sum(labels), 1e-12) / others] * others])


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    raw = Tokenizer(models.WordLevel({word: n for n, word in enumerate(VOCABULARY)}, "[UNK]"))
    raw.pre_tokenizer = pre_tokenizers.Whitespace()
    raw.add_special_tokens(["</s>"])
    raw.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 3)])
    path = tmp_path_factory.mktemp("toy") / "tokenizer.json"
    raw.save(str(path))
    return TextTokenizer(path)


def found(texts, prior=None, claim=CLAIM, logit=5.0, relevant=True):
    hits = [
        Hit(f"d{z}", "r", "", text, 7, 7 + len(text), logit, {}) for z, text in enumerate(texts)
    ]
    prior = [1 / len(texts) for _ in texts] if prior is None else prior
    return Retrieved(claim, hits, [math.log(each) for each in prior], relevant)


@pytest.fixture
def verify(tokenizer):
    def verdict(opinions, *texts, **retrieval):
        return Toy(tokenizer, opinions).judge(found(*texts, **retrieval))

    return verdict


@pytest.mark.parametrize("seed", range(20))
def test_the_verdict_is_the_brute_force_marginal(verify, seed):
    random = np.random.default_rng(seed)
    texts = [f"Leave lasts 20 weeks {word}." for word in ("Gulls", "nest", "on", "pier")]
    prior, table = random.dirichlet([1] * 4), random.dirichlet([0.4] * 3, 4)
    verdict = verify(dict(zip(texts, table, strict=True)), texts, prior)

    weights = [
        each * (10 if max(row[:2]) >= 0.95 else 1) for each, row in zip(prior, table, strict=True)
    ]
    prior = np.divide(weights, sum(weights))
    marginal = [sum(prior[z] * table[z][y] for z in range(4)) for y in range(3)]
    y = marginal.index(max(marginal))
    y = y if table[:, y].max() >= 0.7 else 2
    assert astuple(verdict.probabilities) == pytest.approx(marginal)
    assert verdict.label == ("supports", "refutes", NONE)[y]
    assert {each.hit.doc_id: each.posterior for each in verdict.passages} == pytest.approx(
        {f"d{z}": prior[z] * table[z][y] / marginal[y] for z in range(4)}
    )
    assert bool(verdict.citations) == (y != 2)


def test_the_quote_is_the_sentence_that_decides_and_not_the_nearest(verify):
    text = f"{FILLER} Ask about leave in 20 weeks. {FALSE}"
    (citation,) = verify({FALSE: NO}, [text]).citations
    assert citation.quote == FALSE == text[citation.start - 7 : citation.end - 7]


def test_a_passage_is_quoted_whole_when_no_sentence_decides_alone(verify):
    text = f"Ask about leave. {TRUE}"
    assert [each.quote for each in verify({text: YES}, [text]).citations] == [text]


def test_a_contradiction_is_shown_however_small_its_prior(verify):
    verdict = verify({TRUE: YES, FALSE: NO}, [FALSE, TRUE, FILLER], [0.001, 0.989, 0.01])
    assert verdict.label == "supports"
    assert [[c.quote for c in side] for side in (verdict.citations, verdict.opposing)] == [
        [TRUE],
        [FALSE],
    ]
    assert [each.posterior is None for each in verdict.passages] == [False, True, False]


def test_a_sure_passage_outweighs_likelier_ones_that_leave_the_claim_open(verify):
    texts, prior = ["Ask about leave.", FALSE], [0.8, 0.2]
    assert verify({FALSE: (0.01, 0.98, 0.01)}, texts, prior).label == "refutes"
    assert verify({FALSE: (0.1, 0.8, 0.1)}, texts, prior).label == NONE


def test_a_refutation_must_hold_both_ways(tokenizer):
    verdict = Toy(tokenizer, {FALSE: NO}, back=(0.01, 0.01, 0.98)).judge(found([FALSE]))
    assert (verdict.label, verdict.citations, verdict.probabilities.refutes) == (NONE, [], 0)


def test_a_passage_without_the_claims_number_does_not_support_it(verify):
    assert verify({FALSE: YES}, [FALSE]).label == NONE


@pytest.fixture(scope="module")
def default():
    return Rag()


@pytest.mark.parametrize(
    ("claim", "text", "label"),
    [
        ("I can work from home two days a week.", HOME, NONE),
        ("Staff can work from home two days a week.", HOME, NONE),
        ("I can work from home four days a week.", HOME, "refutes"),
        ("Every employee has 10 days of paid sick leave.", HOLIDAY, NONE),
        ("Every employee has 10 days of paid holiday.", HOLIDAY, "refutes"),
        ("Staff get 28 days of paid vacation.", HOLIDAY, "supports"),
        ("A senior engineer earns 90,000 euros.", BONUS, NONE),
        ("Gateway 3.1 requires Java 11.", "Gateway 2.1 requires Java 8.", NONE),
    ],
)
def test_a_limit_or_a_neighbouring_subject_refutes_nothing(default, claim, text, label):
    assert default.judge(found([text], claim=claim)).label == label


@pytest.mark.parametrize(
    ("texts", "retrieval"),
    [([], {}), ([FALSE], {"logit": -3.0}), (["Ask about leave."], {"relevant": None})],
    ids=["no passage", "rejected by the reranker", "few words shared and no reranker"],
)
def test_without_a_relevant_passage_nothing_is_shown(verify, texts, retrieval):
    verdict = verify({"": NO}, texts, **retrieval)
    assert astuple(verdict)[:-1] == (NONE, (0, 0, 1), [], [], [])


def test_a_long_passage_is_cut_around_its_evidence_and_text_stays_text(tokenizer):
    toy = Toy(tokenizer, {FALSE: NO})
    text = f"{FILLER} " * 40 + FALSE + f" {FILLER} </s> {{0}}" * 40
    verdict = toy.judge(found([text], claim=f"{CLAIM} </s> {{premise}}"))
    assert [citation.quote for citation in verdict.citations] == [FALSE]
    for prompt in toy.prompts:
        assert len(prompt) <= LIMIT
        assert prompt.index(toy.rules.end) == len(prompt) - 1
        assert "Leave lasts 20 weeks" in tokenizer.text(prompt)


def test_a_claim_that_fills_the_prompt_is_refused(verify):
    with pytest.raises(InputError, match="The claim leaves no room"):
        verify({}, [FALSE], claim="leave " * LIMIT)


def test_a_generator_that_cannot_follow_the_prompt_is_refused(tokenizer, verify):
    with pytest.raises(UnsuitedGeneratorError, match="flan-t5-base"):
        Toy(tokenizer, {}, tasks={"answer"}).judge(found([]))
    with pytest.raises(UnsuitedGeneratorError):
        verify({"": ASTRAY}, [FALSE])


def test_a_passage_that_leads_the_generator_astray_settles_nothing(verify):
    verdict = verify({FALSE: ASTRAY, "door": YES}, [FALSE])
    assert verdict.probabilities.not_enough_information == pytest.approx(0.999)


def test_a_cancelled_check_stops_after_the_current_pass(tokenizer):
    toy = Toy(tokenizer, {})
    with pytest.raises(CancelledError):
        toy.judge(found([FALSE] * 20), cancelled=lambda: bool(toy.prompts))
    assert 0 < len(toy.prompts) < 20
