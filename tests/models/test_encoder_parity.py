"""Exported encoders and rerankers against the libraries that made them."""

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from rag_opensearch import RagError
from rag_opensearch.models import folders
from rag_opensearch.models.export import tracing
from rag_opensearch.models.export.classifiers import export_reranker
from rag_opensearch.models.export.encoders import export_encoder
from rag_opensearch.models.onnx.encoders import OnnxEncoder, OnnxReranker
from rag_opensearch.models.onnx.runtime import MAX_DRIFT, Runtime
from rag_opensearch.settings import PROFILES
from tests.support import checkpoints

DEFAULTS = PROFILES["default"]
QUESTIONS = ["Who signs off on Überstunden?", "notice period"]
PASSAGES = [
    ("Overtime", "A team lead approves overtime before it is worked."),
    ("", "Either side may end the contract with three months' notice. " * 6),
    ("Café", "Lunch is served from noon."),
]
TEXTS = [f"{title}\n{text}" if title else text for title, text in PASSAGES]


def default(role, kind, precision="fp32"):
    return kind(folders.exported(role, getattr(DEFAULTS, role), print), Runtime(precision))


@pytest.fixture(scope="module")
def e5():
    return default("encoder", OnnxEncoder)


def tiny(folder, pooling, *after, seed=0, **options):
    name = checkpoints.saved(
        folder / "bert", checkpoints.bert(seed), checkpoints.letter_tokenizer(folder / "vocab")
    )
    steps = [modules.Transformer(name), modules.Pooling(32, **pooling), *after]
    model = SentenceTransformer(modules=steps, device="cpu", **options)
    model.save(str(folder / "model"), create_model_card=False)
    out = checkpoints.exported(export_encoder, folder / "onnx", folder / "model")
    return model, OnnxEncoder(out, Runtime("fp32"))


def test_e5_gives_sentence_transformers_vectors_with_its_prefixes(e5):
    reference = SentenceTransformer(DEFAULTS.encoder, device="cpu")
    expected = reference.encode(QUESTIONS, prompt="query: ")
    np.testing.assert_allclose(e5.encode_questions(QUESTIONS), expected, atol=1e-5)
    expected = reference.encode(TEXTS, prompt="passage: ")
    np.testing.assert_allclose(e5.encode_passages(PASSAGES), expected, atol=1e-5)


def test_the_reranker_gives_the_cross_encoders_logits():
    reference = CrossEncoder(DEFAULTS.reranker, device="cpu", activation_fn=torch.nn.Identity())
    expected = reference.predict([(QUESTIONS[1], text) for text in TEXTS])
    ours = default("reranker", OnnxReranker).score(QUESTIONS[1], PASSAGES)
    np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_int8_vectors_stay_comparable_with_fp32_ones(e5):
    rounded = default("encoder", OnnxEncoder, "int8")
    drift = 1 - (rounded.encode_passages(PASSAGES) * e5.encode_passages(PASSAGES)).sum(axis=1)
    assert 1e-6 < drift.max() < MAX_DRIFT["encoder"]
    assert rounded.identity == e5.identity


def test_padding_and_batch_mates_do_not_move_a_logit():
    reranker = default("reranker", OnnxReranker)

    def pair(length, text="Lunch is at noon."):
        encoding = reranker.tokenizer.framed(512, "When is lunch?", text)
        encoding.pad(length)
        return encoding

    (expected,) = reranker.model.run_batch("score", [pair(0)])
    for length in (16, 64, 300):
        for batch in ([pair(length)], [pair(length), pair(length, TEXTS[1])]):
            logit = reranker.model.run_batch("score", batch)[0]
            assert logit == pytest.approx(expected, abs=1e-4)


def test_a_text_that_fills_the_room_beside_a_long_title_is_encoded_whole(e5):
    title = "A very long title. " * 200
    body = "word " * (e5.room(title) - 1)
    first, second = e5.encode_passages([(title, body + "cat"), (title, body + "dog")])
    assert e5.room(title) > 350
    assert not np.array_equal(first, second)


PROMPTS = {"query": "ask: ", "document": "see this: "}


@pytest.mark.parametrize(
    ("pooling", "dense", "options"),
    [
        ({"pooling_mode": "cls"}, True, {"prompts": PROMPTS}),
        ({"pooling_mode": "max"}, False, {"similarity_fn_name": "dot"}),
        ({"pooling_mode": "mean", "include_prompt": False}, False, {"prompts": PROMPTS}),
        ({"pooling_mode": "lasttoken"}, False, {}),
    ],
)
def test_an_encoders_own_pooling_layers_and_prefixes_are_kept(tmp_path, pooling, dense, options):
    model, ours = tiny(tmp_path, pooling, *[modules.Dense(32, 12)] * dense, **options)
    unit = {"normalize_embeddings": "similarity_fn_name" not in options}
    expected = model.encode_query(QUESTIONS, **unit)
    np.testing.assert_allclose(ours.encode_questions(QUESTIONS), expected, atol=1e-4)
    expected = model.encode_document(TEXTS, **unit)
    np.testing.assert_allclose(ours.encode_passages(PASSAGES), expected, atol=1e-4)


def test_identity_follows_weights_and_pooling_but_not_the_name(tmp_path):
    def identity(name, mode="mean", seed=0):
        return tiny(tmp_path / name, {"pooling_mode": mode}, seed=seed)[1].identity

    first = identity("first")
    assert first == identity("copy")
    assert first != identity("other-weights", seed=1)
    assert first != identity("other-pooling", mode="cls")


def test_an_export_that_differs_from_torch_is_refused(tmp_path, monkeypatch):
    attention = tracing._Attention.apply
    monkeypatch.setattr(tracing._Attention, "apply", lambda *given: attention(*given[:-1], 1.0))
    with pytest.raises(RagError, match="differ from torch"):
        tiny(tmp_path, {"pooling_mode": "mean"})


def test_a_model_without_a_trained_head_is_no_reranker(tmp_path):
    model = checkpoints.bert()
    model.config.num_labels = 1
    name = checkpoints.saved(tmp_path / "bert", model, checkpoints.letter_tokenizer(tmp_path))
    with pytest.raises(RagError, match="lacks weights"):
        checkpoints.exported(export_reranker, tmp_path / "onnx", name)
