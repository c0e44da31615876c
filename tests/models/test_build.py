"""Graphs that are built without torch, against transformers and against tracing it."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from rag_opensearch import RagError
from rag_opensearch.models import folders, hub
from rag_opensearch.models.build import models, probes
from rag_opensearch.models.build.checkpoint import Checkpoint
from rag_opensearch.models.export.checkpoints import without_jit
from rag_opensearch.models.export.encoders import export_encoder
from rag_opensearch.models.export.generator import export_generator
from rag_opensearch.models.manifest import read_manifest
from rag_opensearch.models.onnx.encoders import OnnxChecker, OnnxEncoder, OnnxReranker
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.settings import PROFILES
from tests.support import checkpoints, references

DEFAULTS = PROFILES["default"]
EXACT = Runtime("fp32")
TEXTS = ["Lunch is at noon.", "Either side may end the contract with three months' notice. " * 4]
PASSAGES = [("", text) for text in TEXTS]
LABELS = {0: "neutral", 1: "entailment", 2: "contradiction"}
DEBERTA = {
    "relative_attention": True,
    "share_att_key": True,
    "pos_att_type": ["p2c", "c2p"],
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
    "position_buckets": 16,
    "pooler_hidden_size": 32,
}
FAMILIES = {
    "bert": {},
    "xlm-roberta": {"type_vocab_size": 2, "pad_token_id": 0},
    "deberta-v2": DEBERTA,
}


def classifier(folder, family="bert", dtype=torch.float32, shard="5GB", **options):
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(family, **checkpoints.BERT_SIZES | FAMILIES[family] | options)
    with without_jit():
        model = hf.AutoModelForSequenceClassification.from_config(config).eval()
    for each in model.parameters():  # Biases start as zeros, which would hide a missing one.
        each.data += 0.05 * torch.randn_like(each)
    tokenizer = checkpoints.letter_tokenizer(folder / "vocab")
    if family == "xlm-roberta":
        inputs = ["input_ids", "attention_mask"]
        tokenizer = hf.BertTokenizerFast(str(folder / "vocab/vocab.txt"), model_input_names=inputs)
    model.to(dtype).save_pretrained(folder / "model", max_shard_size=shard)
    tokenizer.save_pretrained(folder / "model")
    return model.float(), tokenizer


def encoder(folder, pooling="mean", *after, **options):
    name = checkpoints.saved(
        folder / "bert", checkpoints.bert(), checkpoints.letter_tokenizer(folder / "vocab")
    )
    steps = [modules.Transformer(name, max_seq_length=300), modules.Pooling(32, pooling), *after]
    SentenceTransformer(modules=steps, device="cpu", **options).save(
        str(folder / "model"), create_model_card=False
    )
    return folder / "model"


def edit(file, **changes):
    file.write_text(json.dumps(Checkpoint(file.parent).read(file.name) | changes))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("dtype", "shard"), [(torch.float32, "5GB"), (torch.bfloat16, "20KB")])
def test_a_classifier_gives_transformers_probabilities(tmp_path, family, dtype, shard):
    model, tokenizer = classifier(tmp_path, family, dtype, shard, id2label=LABELS)
    ours = OnnxChecker(checkpoints.built("checker", tmp_path / "onnx", tmp_path / "model"), EXACT)
    pairs = tokenizer(TEXTS, ["It is late."] * 2, padding=True, return_tensors="pt")
    expected = model(**pairs).logits.detach()[:, [1, 2, 0]]
    np.testing.assert_allclose(ours.check("It is late.", PASSAGES), expected.softmax(1), atol=1e-5)
    padded = [ours.tokenizer.framed(512, text, "It is late.") for text in TEXTS]
    np.testing.assert_allclose(ours.model.run_batch("labels", padded), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        (["mean"], {}),
        (["cls", modules.Normalize()], {"similarity_fn_name": "dot"}),
        (["mean"], {"similarity_fn_name": "dot", "prompts": {"query": "q: ", "document": "d: "}}),
    ],
)
def test_an_encoder_has_the_vectors_and_fingerprint_that_tracing_gives(tmp_path, steps, options):
    name = encoder(tmp_path, *steps, **options)
    built = OnnxEncoder(checkpoints.built("encoder", tmp_path / "built", name), EXACT)
    traced = OnnxEncoder(checkpoints.exported(export_encoder, tmp_path / "traced", name), EXACT)
    assert vars(built.manifest) | {"int8_drift": 0} == vars(traced.manifest) | {"int8_drift": 0}
    expected = traced.encode_passages(PASSAGES)
    np.testing.assert_allclose(built.encode_passages(PASSAGES), expected, atol=1e-5)
    padded = [built._passage(*each) for each in PASSAGES]
    np.testing.assert_allclose(built.model.run_batch("passage", padded), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "released"),
    [
        (DEFAULTS.encoder, "b8ec0e5e82f41865907ff96461ee27ae"),
        (PROFILES["multilingual"].encoder, "ba883f65dda190920a6dddb6c3a1acca"),
        ("sentence-transformers/all-MiniLM-L6-v2", "6bc0d84823118d2b35800e856242083d"),
    ],
)
def test_a_real_encoder_has_the_fingerprint_that_released_indices_hold(tmp_path, name, released):
    source = hub.checkpoint(name, print)
    assert Checkpoint(source).builds_as("encoder")
    models.build_encoder(str(tmp_path), name, str(source))
    assert read_manifest(tmp_path, "encoder")["fingerprint"] == released


def test_t5_has_the_settings_that_transformers_reads(tmp_path):
    model, tokenizer = checkpoints.t5(), checkpoints.t5_tokenizer()
    model.generation_config.update(num_beams=3, max_length=30, min_length=4)
    name = checkpoints.saved(tmp_path / "t5", model, tokenizer)
    built = checkpoints.built("generator", tmp_path / "built", name)
    loaded = checkpoints.exported(export_generator, tmp_path / "loaded", name)
    assert read_manifest(built, "generator") == read_manifest(loaded, "generator")
    assert read_manifest(built, "generator")["rules"]["max_tokens"] == 29


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("config.json", {"hidden_act": "relu"}),
        ("config.json", {"position_embedding_type": "relative_key"}),
        ("config.json", {"model_type": "mpnet"}),
        ("config.json", {"auto_map": {"AutoModel": "their.Code"}}),
        ("tokenizer_config.json", {"do_lower_case": False}),
        ("tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}),
        ("tokenizer_config.json", {"added_tokens_decoder": {"200": {"content": "[NEW]"}}}),
        ("tokenizer_config.json", {"added_tokens_decoder": {"16": {"content": "l"}}}),
        ("tokenizer_config.json", {"additional_special_tokens": ["[NEW]"]}),
        ("tokenizer_config.json", {"model_max_length": 10**30}),
        ("special_tokens_map.json", {"mask_token": {"content": "<mask>"}}),
        ("adapter_config.json", {"peft_type": "LORA"}),
        ("config.json", {"pruned_heads": {"0": [1]}}),
        ("sentence_bert_config.json", {"do_lower_case": True}),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}),
        ("1_Pooling/config.json", {"pooling_mode": "max", "pooling_mode_mean_tokens": True}),
        ("1_Pooling/config.json", {"pooling_mode": "max"}),
        ("1_Pooling/config.json", {"include_prompt": False}),
        ("config_sentence_transformers.json", {"similarity_fn_name": "euclidean"}),
        ("config_sentence_transformers.json", {"truncate_dim": 8}),
    ],
)
def test_what_our_graphs_would_get_wrong_asks_for_the_extra(tmp_path, monkeypatch, file, change):
    name = encoder(tmp_path)
    assert Checkpoint(name).builds_as("encoder")
    edit(name / file, **change)
    monkeypatch.setenv("RAG_OPENSEARCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(RagError, match=r"needs the `export` extra. Run: .*install"):
        folders.exported("encoder", str(name), print)


@pytest.mark.parametrize(
    ("family", "config", "tokenizer"),
    [
        ("bert", {"tokenizer_class": "BertJapaneseTokenizer"}, {"tokenizer_class": None}),
        ("bert", {}, {"tokenizer_class": "XLMRobertaTokenizer"}),
        ("bert", {}, {"model_input_names": ["input_ids", "attention_mask"]}),
        ("xlm-roberta", {}, {"model_input_names": ["input_ids", "token_type_ids"]}),
    ],
)
def test_a_pair_that_transformers_reads_otherwise_is_not_built(tmp_path, family, config, tokenizer):
    classifier(tmp_path, family, num_labels=1)
    name = tmp_path / "model"
    assert Checkpoint(name).builds_as("reranker")
    edit(name / "config.json", **config)
    edit(name / "tokenizer_config.json", **tokenizer)
    assert not Checkpoint(name).builds_as("reranker")


def test_a_limit_under_its_old_name_holds(tmp_path):
    classifier(tmp_path, num_labels=1)
    (tmp_path / "model" / "tokenizer_config.json").write_text('{"max_len": 64}')
    stated = hf.AutoTokenizer.from_pretrained(tmp_path / "model").model_max_length
    assert Checkpoint(tmp_path / "model").max_tokens == stated == 64


@pytest.mark.parametrize("is_tied", [False, True])
def test_t5_as_transformers_5_saves_it_answers_the_same(tmp_path, is_tied):
    model, found = checkpoints.t5(tie_word_embeddings=is_tied), []
    name = Path(checkpoints.saved(tmp_path / "t5", model, checkpoints.t5_tokenizer()))
    for version in "45":
        built = checkpoints.built("generator", tmp_path / version, name)
        found.append(probes.outputs(built, probes.manifest_of(built, "seq2seq"), EXACT))
        edit(name / "config.json", tie_word_embeddings=True, scale_decoder_outputs=is_tied)
    np.testing.assert_array_equal(*found)


def test_a_malformed_checkpoint_is_named(tmp_path, monkeypatch):
    whole = encoder(tmp_path)
    monkeypatch.setenv("RAG_OPENSEARCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "torch", None)
    (whole / "model.safetensors").rename(whole / "shard.safetensors")
    (whole / "model.safetensors.index.json").write_text('{"weight_map": {}}')
    for file in whole.rglob("*.json"):
        before = file.read_bytes()
        for content in ("[1]", "null", "{"):
            file.write_text(content)
            with pytest.raises(RagError, match=r"is malformed|is no JSON"):
                folders.exported("encoder", str(whole), print)
        file.write_bytes(before)
    with pytest.raises(RagError, match=r"has no config\.json"):
        folders.exported("encoder", str(tmp_path / "vocab"), print)


def test_every_pinned_model_is_built_without_torch_and_has_reference_values():
    stored = json.loads(probes.REFERENCES.read_text())
    assert stored.keys() == hub.REVISIONS.keys() == references.PINNED.keys()
    for name, role in references.PINNED.items():
        assert Checkpoint(hub.checkpoint(name, print, weights=False)).builds_as(role), name
    name = DEFAULTS.reranker
    np.testing.assert_allclose(references.sample_of(name), stored[name], atol=1e-3)


def test_a_pinned_model_that_misses_its_reference_values_is_refused(tmp_path):
    source = shutil.copytree(hub.checkpoint(DEFAULTS.reranker, print), tmp_path / "source")
    edit(source / "config.json", num_hidden_layers=5)
    (tmp_path / "onnx").mkdir()
    with pytest.raises(RagError, match="differ from torch's"):
        models.build_reranker(str(tmp_path / "onnx"), DEFAULTS.reranker, str(source))


def test_the_hubs_weights_are_linked_and_a_users_are_copied(tmp_path):
    classifier(tmp_path, num_labels=1)
    source = tmp_path / "model" / "model.safetensors"
    (tmp_path / "hub").mkdir()
    models.build_reranker(str(tmp_path / "hub"), "owner/model", str(source.parent))
    assert (tmp_path / "hub" / "score.0.weights").samefile(source)

    own = checkpoints.built("reranker", tmp_path / "own", source.parent)
    before = OnnxReranker(own, EXACT).score("When?", PASSAGES)
    source.write_bytes(bytes(source.stat().st_size))
    np.testing.assert_array_equal(OnnxReranker(own, EXACT).score("When?", PASSAGES), before)


@pytest.mark.parametrize("keep", [0, 5, 100, -1])
def test_weights_that_are_cut_short_are_named(tmp_path, keep):
    classifier(tmp_path, num_labels=1)
    file = Path(tmp_path, "model", "model.safetensors")
    file.write_bytes(file.read_bytes()[:keep])
    with pytest.raises(RagError, match="damaged or cut short"):
        checkpoints.built("reranker", tmp_path / "onnx", file.parent)
