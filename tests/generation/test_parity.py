"""Our decoding on ONNX Runtime against transformers' RAG classes on the same weights."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
import transformers as hf

from rag_opensearch import Decoding
from rag_opensearch.generation.mixture import rag_sequence, rag_token
from rag_opensearch.models.batching import run
from rag_opensearch.models.build.models import token_rules
from rag_opensearch.models.export.generator import export_generator
from rag_opensearch.models.onnx import decoder
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.models.onnx.seq2seq import Seq2SeqModel
from rag_opensearch.models.protocols import Prompt
from rag_opensearch.models.search import TokenConditional
from rag_opensearch.training.torch.models import fused
from tests.support import checkpoints
from tests.support.checkpoints import BEGIN, END, PAD

READ_ALL = Decoding(prior_mass=1, stop_early=False)
EXACT = Decoding(prior_mass=1)
TOLERANCE = 1e-4
SEEDS = range(4)
# transformers adds the prior to an answer's second token, so every answer needs one.
BASE = {"max_length": 10, "min_length": 3}
SETTINGS = {
    "greedy": {"num_beams": 1},
    "beams": {"num_beams": 3},
    "early-stopping": {"num_beams": 2, "early_stopping": True, "length_penalty": 2.0},
    "patient": {"num_beams": 2, "early_stopping": "never", "length_penalty": 0.5},
    "forced-ends": {"num_beams": 3, "forced_bos_token_id": BEGIN, "forced_eos_token_id": END},
    "paper": {"num_beams": 4, "no_repeat_ngram_size": 2, "bad_words_ids": [[BEGIN, BEGIN]]},
    "greedy-no-repeats": {"num_beams": 1, "no_repeat_ngram_size": 1, "max_length": 24},
}


@dataclass
class Pair:
    reference: object
    ours: Seq2SeqModel


def pair(folder, model):
    name = checkpoints.saved(folder / "torch", model, checkpoints.byte_tokenizer(folder / "vocab"))
    out = checkpoints.exported(export_generator, folder / "onnx", name)
    return Pair(model, Seq2SeqModel(out, Runtime("fp32")))


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    return pair(tmp_path_factory.mktemp("bart"), checkpoints.bart())


@pytest.fixture(scope="module", params=["tied-relu", "untied-gated"])
def t5(request, tmp_path_factory):
    flan = {"tie_word_embeddings": False, "feed_forward_proj": "gated-gelu"}
    model = checkpoints.t5(**(flan if request.param == "untied-gated" else {}))
    return pair(tmp_path_factory.mktemp("t5"), model)


class Case:
    """Prompts of different lengths and their scores, as each side takes them."""

    def __init__(self, seed, passages=4):
        random = np.random.default_rng(seed)
        self.prompts = [
            (BEGIN, *random.integers(5, 261, random.integers(3, 40)).tolist(), END)
            for _ in range(passages)
        ]
        self.scores = torch.tensor(np.sort(random.normal(size=passages))[::-1].copy()).float()
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, self.prompts)), True, PAD)
        self.inputs = {
            "context_input_ids": ids,
            "context_attention_mask": (ids != PAD).long(),
            "doc_scores": self.scores[None],
        }

    def decode(self, algorithm, models, settings, decoding):
        rules = token_rules(settings, models.reference.config.to_dict())
        prior = self.scores.double().log_softmax(0).tolist()
        sources = [TokenConditional(models.ours, prompt, rules) for prompt in self.prompts]
        return run(algorithm(sources, np.array(prior), decoding))

    def reference(self, kind, models):
        config = models.reference.config
        names = ("decoder_start_token_id", "eos_token_id", "pad_token_id")
        special = {name: getattr(config, name) for name in names}
        return checkpoints.rag(kind, models.reference, n_docs=len(self.prompts), **special)

    @torch.no_grad()
    def log_probability(self, model, tokens, **options):
        labels = torch.tensor([[model.generator.config.decoder_start_token_id, *tokens]])
        return -model(**self.inputs, labels=labels, **options).loss.item()


def generated(row):
    tokens = row[1:].tolist()
    return tuple(tokens[: tokens.index(END) + 1] if END in tokens else tokens)


def check_sequence(models, settings, case):
    reference = case.reference(hf.RagSequenceForGeneration, models)
    ours = case.decode(rag_sequence, models, settings, READ_ALL)
    rows = reference.generate(**case.inputs, num_return_sequences=len(ours), **settings)
    assert [candidate.reply for candidate in ours] == [generated(row) for row in rows]

    skip_begin = all(candidate.reply[0] == BEGIN for candidate in ours)
    for candidate in ours:
        expected = case.log_probability(reference, candidate.reply, exclude_bos_score=skip_begin)
        assert candidate.log_probability == pytest.approx(expected, abs=TOLERANCE)
    assert case.decode(rag_sequence, models, settings, EXACT)[0].reply == ours[0].reply


def check_token(models, settings, case):
    reference, beams = case.reference(hf.RagTokenForGeneration, models), settings["num_beams"]
    ours = case.decode(rag_token, models, settings, READ_ALL)
    rows = reference.generate(**case.inputs, num_return_sequences=beams, **settings)
    assert [candidate.reply for candidate in ours[:beams]] == [generated(row) for row in rows]

    for candidate in ours:
        expected = case.log_probability(reference, candidate.reply)
        assert candidate.log_probability == pytest.approx(expected, abs=TOLERANCE)
    assert case.decode(rag_token, models, settings, EXACT)[0].reply == ours[0].reply


@pytest.mark.parametrize("check", [check_sequence, check_token])
@pytest.mark.parametrize("name", SETTINGS)
def test_bart_gives_transformers_tokens_and_log_probabilities(bart, name, check):
    for seed in SEEDS:
        check(bart, BASE | SETTINGS[name], Case(seed))


@pytest.mark.parametrize("check", [check_sequence, check_token])
def test_t5_gives_transformers_tokens_and_log_probabilities(t5, check):
    # Longer than the relative positions reach, and than the cache's first capacity.
    settings = {"num_beams": 1, "max_length": 22, "min_length": 3, "bad_words_ids": [[PAD]]}
    for seed in SEEDS:
        check(t5, settings, Case(seed))


@pytest.mark.parametrize("check", [check_sequence, check_token])
@pytest.mark.parametrize("passages", [1, 11])
def test_one_passage_and_more_than_a_block_agree_too(bart, passages, check):
    check(bart, BASE | {"num_beams": 2}, Case(0, passages))


def test_the_cases_end_at_many_lengths_and_differ_between_passages(bart):
    ours = Case(0).decode(rag_sequence, bart, BASE | SETTINGS["beams"], READ_ALL)
    assert len({len(candidate.reply) for candidate in ours}) >= 3
    assert len(ours) > 6


def test_a_prediction_does_not_depend_on_what_shares_its_pass(t5):
    prompts, prefix = Case(0).prompts, (7, 8, 9)
    (alone,) = t5.ours.predict([(t5.ours.encode(prompts[2:3])[0], prefix)])
    contexts = t5.ours.encode(prompts)
    t5.ours.predict([(context, (7, 30)) for context in contexts])
    shared = t5.ours.predict([(context, prefix) for context in contexts])
    np.testing.assert_allclose(shared[2], alone, atol=TOLERANCE)
    assert np.abs(shared[1] - alone).max() > 100 * TOLERANCE


def test_a_cache_that_forgets_and_refills_gives_the_same_scores(bart, monkeypatch):
    monkeypatch.setattr(decoder, "_MIN_SLOT_LIMIT", 1)
    check_sequence(bart, BASE | SETTINGS["beams"], Case(0))
    check_token(bart, BASE | SETTINGS["beams"], Case(0))


def assert_fusion_serves_what_it_learns(models):
    ours, question, target = models.ours, "Who?", (BEGIN, 70, 9, 200, END)
    passages = [("Ana", "She keeps the keys."), ("", "No."), ("Bo", "He locks up at nine. " * 4)]
    prompt = ours.prepare(Prompt(question, passages, "doubt", 9, "fusion"))
    served = TokenConditional(ours, prompt, ours.rules)
    run(served.score([target]))
    apart = [ours.prompt(question, [each], "doubt") for each in passages]
    with torch.no_grad():
        (learnt,), (fewer,) = (fused(models.reference, p, target) for p in (apart, apart[:2]))
    assert served.log_probs(target) == pytest.approx(learnt.numpy(), abs=TOLERANCE)
    assert served.log_probs(target) != pytest.approx(fewer.numpy(), abs=TOLERANCE)


def test_bart_fuses_as_in_training(bart):
    assert_fusion_serves_what_it_learns(bart)


def test_t5_fuses_as_in_training(t5):
    assert_fusion_serves_what_it_learns(t5)
