"""The inference model against transformers, and when a `Rag` uses one."""

import json

import numpy as np
import pytest
import torch
import transformers as hf

from rag_opensearch import Hit, Rag
from rag_opensearch.errors import InputError, ModelError
from rag_opensearch.models import folders, registry
from rag_opensearch.models.export.checkpoints import load_weights, without_jit
from rag_opensearch.models.export.classifiers import export_checker
from rag_opensearch.models.folders import Bundle, write_bundle
from rag_opensearch.models.onnx.encoders import OnnxChecker
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.settings import PROFILES
from rag_opensearch.types import Retrieved
from tests.support import checkpoints

NAME = PROFILES["default"].checker
CLAIM = "Overtime needs no approval."
PASSAGES = [
    ("Overtime", "A team lead approves overtime before it is worked."),
    # Past 128 tokens, DeBERTa's distances share their embeddings.
    ("", "Either side may end the contract with three months' notice. " * 14),
]
PREMISES = [f"{title}: {text}" if title else text for title, text in PASSAGES]
LABELS = {0: "CONTRADICTION", 1: "NEUTRAL", 2: "ENTAILMENT"}


def load_classifier(name):
    return load_weights(hf.AutoModelForSequenceClassification, name)


def expected(name):
    model, tokenizer = load_classifier(name), hf.AutoTokenizer.from_pretrained(name)
    pairs = tokenizer(PREMISES, [CLAIM] * len(PREMISES), padding=True, return_tensors="pt")
    with torch.no_grad():
        probabilities = model(**pairs).logits.softmax(1).numpy()
    labels = [model.config.id2label[index].lower() for index in range(3)]
    return probabilities[:, [labels.index(x) for x in ("entailment", "contradiction", "neutral")]]


def tiny(folder, labels=LABELS, **attention):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    config = hf.DebertaV2Config(
        vocab_size=110, num_hidden_layers=1, initializer_range=0.3, id2label=labels, **sizes
    )
    config.update(attention)
    with without_jit():
        model = hf.DebertaV2ForSequenceClassification(config)
    return checkpoints.saved(folder / "torch", model, checkpoints.letter_tokenizer(folder / "v"))


@pytest.fixture(scope="module")
def default():
    return folders.exported("checker", NAME, print)


@pytest.fixture(scope="module")
def checker(default):
    return OnnxChecker(default, Runtime("fp32"))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checker")
    name = tiny(folder, relative_attention=True, pos_att_type=["c2p"])
    return name, checkpoints.exported(export_checker, folder / "onnx", name)


def test_the_default_gives_the_probabilities_of_transformers(default, checker):
    reference = expected(NAME)
    np.testing.assert_allclose(checker.check(CLAIM, PASSAGES), reference, atol=1e-4)
    rounded = OnnxChecker(default, Runtime("int8")).check(CLAIM, PASSAGES)
    np.testing.assert_allclose(rounded, reference, atol=0.1)
    assert reference.argmax(axis=1).tolist() == [1, 2]


def test_padding_changes_no_result(checker):
    pairs = [checker.tokenizer.framed(512, premise, CLAIM) for premise in PREMISES]
    alone = checker.model.run_batch("labels", pairs[:1])
    np.testing.assert_allclose(checker.model.run_batch("labels", pairs)[:1], alone, atol=1e-4)


def test_labels_in_another_order_and_another_kind_of_attention(small):
    name, folder = small
    model, tokenizer = load_classifier(name), hf.AutoTokenizer.from_pretrained(name)
    logits = model(**tokenizer(PREMISES[0], CLAIM, return_tensors="pt")).logits.detach()
    ours = OnnxChecker(folder, Runtime("fp32")).check(CLAIM, PASSAGES[:1])
    np.testing.assert_allclose(ours, logits.softmax(1)[:, [2, 0, 1]], atol=1e-4)


def test_a_classifier_of_other_labels_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("RAG_OPENSEARCH_CACHE", str(tmp_path / "cache"))
    name = tiny(tmp_path, {0: "sad", 1: "calm", 2: "glad"})
    with pytest.raises(ModelError, match=r"export the checker .* Choose an inference"):
        Rag(checker=name).handle.models.checker()


def test_a_long_passage_is_cut_and_a_long_claim_refused(checker):
    long = ("Title " * 900, "Many words here. " * 900)
    assert checker.fits(CLAIM, PASSAGES[1])
    assert not checker.fits(CLAIM, long)
    assert checker.check(CLAIM, [long]).argmax() == 2
    with pytest.raises(InputError, match="Shorten"):
        checker.check("x y " * 200, PASSAGES)


def test_it_loads_when_it_is_first_asked(small, monkeypatch):
    loaded = []
    monkeypatch.setattr(registry, "OnnxChecker", lambda *a: loaded.append(a) or OnnxChecker(*a))
    rag = Rag(checker=small[1], precision="fp32")
    rag.judge(Retrieved(CLAIM, [], [], False))
    assert not loaded
    found = Retrieved(CLAIM, [Hit("d", "r", *PASSAGES[0], 0, 50, 5.0, {})], [0.0], True)
    assert rag.judge(found).passages[0].probabilities == rag.judge(found).passages[0].probabilities
    assert len(loaded) == 1


def test_a_bundle_holds_its_checker_and_an_older_one_has_none(small, tmp_path):
    def checker_of(**more):
        return Rag(models=tmp_path / "out", precision="fp32", **more).handle.models.checker()

    write_bundle(tmp_path / "out", Bundle("default"), {"checker": small[1]})
    assert checker_of().name == str(small[0])
    assert checker_of(checker="none") is None
    folders.check_destination(tmp_path / "out")

    index = tmp_path / "out" / "rag-models.json"
    index.write_text(json.dumps({"format": 1, "profile": "default", "roles": []}))
    assert checker_of() is None
    assert checker_of(checker=small[1]).name == str(small[0])


def test_whoever_brings_a_generator_downloads_no_checker(tmp_path):
    for chosen in {"generator": tmp_path}, {"profile": "multilingual"}:
        assert Rag(**chosen).handle.models.checker() is None
