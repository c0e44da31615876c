"""Fills a model's folder from a checkpoint for which `Checkpoint.builds_as` holds."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import ModelError
from rag_opensearch.models.build import bert, seq2seq
from rag_opensearch.models.build.checkpoint import Checkpoint
from rag_opensearch.models.build.graph import Weights
from rag_opensearch.models.build.probes import finish
from rag_opensearch.models.manifest import (
    CheckerManifest,
    EncoderManifest,
    RerankerManifest,
    Seq2SeqManifest,
    graph_path,
)
from rag_opensearch.models.prefixes import EXPORTED, Prefixes, prefixes_by_name
from rag_opensearch.models.protocols import TokenRules

_LABELS: Final = ("entailment", "contradiction", "neutral")
# transformers' default, which says nothing about a model.
_UNSTATED_LENGTH: Final = 20


def build_encoder(out: str, name: str, source: str) -> None:
    folder, checkpoint = Path(out), Checkpoint(Path(source))
    model = checkpoint.read("config_sentence_transformers.json")
    is_normalised = len(checkpoint.read("modules.json")) > 2
    unit_vectors = is_normalised or model.get("similarity_fn_name") != "dot"
    prefixes = own_prefixes(name, model.get("prompts") or {}, model.get("default_prompt_name"))

    graph = _bert(folder, name, checkpoint, "passage")
    graph.encoder(str(checkpoint.pooling), unit_vectors)
    graph.save(graph_path(folder, "passage", "fp32"))
    checkpoint.copy_tokenizer(folder / "passage.tokenizer.json")
    stated = checkpoint.read("sentence_bert_config.json").get("max_seq_length")
    manifest = EncoderManifest(
        name=name,
        query_encoder=None,
        graphs=["passage"],
        max_input_tokens=stated or checkpoint.max_tokens,
        fingerprint=fingerprint(
            prefixes.passage,
            [[checkpoint.pooling], {}, unit_vectors],
            checkpoint.tokenizer.get_vocab(),
            map(graph.weights.values, graph.weights.used),
        ),
        dimension=checkpoint.config["hidden_size"],
        query_prefix=prefixes.query,
        passage_prefix=prefixes.passage,
        title_as_pair=False,
        unit_vectors=unit_vectors,
    )
    finish(folder, manifest)


def build_reranker(out: str, name: str, source: str) -> None:
    folder, checkpoint = Path(out), Checkpoint(Path(source))
    check_one_label(checkpoint.config)
    _write_classifier(folder, name, checkpoint, "score", [0])
    limit = checkpoint.max_tokens
    finish(folder, RerankerManifest(name=name, graphs=["score"], max_input_tokens=limit))


def build_checker(out: str, name: str, source: str) -> None:
    folder, checkpoint = Path(out), Checkpoint(Path(source))
    _write_classifier(folder, name, checkpoint, "labels", label_order(checkpoint.config))
    limit = checkpoint.max_tokens
    finish(folder, CheckerManifest(name=name, graphs=["labels"], max_input_tokens=limit))


def build_generator(out: str, name: str, source: str) -> None:
    folder, checkpoint = Path(out), Checkpoint(Path(source))
    config, weights = checkpoint.config, _weights(folder, name, checkpoint, "generator")
    seq2seq.write_graphs(folder, config, weights)
    checkpoint.copy_tokenizer(folder / "tokenizer.json")
    unknown = checkpoint.read("tokenizer_config.json").get("unk_token") or "<unk>"
    special = {"eos_token_id": 1, "decoder_start_token_id": 0} | config
    manifest = Seq2SeqManifest(
        name=name,
        graphs=list(seq2seq.GRAPHS),
        max_input_tokens=checkpoint.max_tokens,
        max_positions=None,
        unknown_token=checkpoint.tokenizer.token_to_id(
            unknown["content"] if isinstance(unknown, dict) else unknown
        ),
        rules=asdict(token_rules(checkpoint.read("generation_config.json") or config, special)),
    )
    finish(folder, manifest)


def own_prefixes(name: str, prompts: Mapping[str, str], default: str | None) -> Prefixes:
    def declared(*kinds: str) -> str:
        return next(filter(None, map(prompts.get, [*kinds, default or ""])), "")

    found = Prefixes(declared("query"), declared("document", "passage", "corpus"))
    return found if any(found) else prefixes_by_name(name, EXPORTED)


def fingerprint(
    prefix: str, recipe: Any, vocabulary: Mapping[str, int], weights: Iterable[NDArray[np.float32]]
) -> str:
    """A digest of an encoder that is the same under any name, machine or precision.

    `recipe` is what else decides its vectors. Indices store it, so it can never change.
    """
    digest = hashlib.sha256(json.dumps([prefix, recipe, sorted(vocabulary.items())]).encode())
    # Names and order are the libraries' to change.
    for part in sorted(hashlib.sha256(weight.data).digest() for weight in weights):
        digest.update(part)
    return digest.hexdigest()[:32]


def check_one_label(config: Mapping[str, Any]) -> None:
    if (len(config.get("id2label", ())) or config.get("num_labels")) != 1:
        raise ModelError("it does not give one score for a pair. Choose a cross-encoder that does.")


def label_order(config: Mapping[str, Any]) -> list[int]:
    outputs = {label.lower(): int(index) for index, label in config.get("id2label", {}).items()}
    if outputs.keys() != set(_LABELS):
        raise ModelError(
            f"its labels are not {', '.join(_LABELS)}. Choose an inference (NLI) model."
        )
    return [outputs[label] for label in _LABELS]


def token_rules(settings: Mapping[str, Any], config: Mapping[str, Any]) -> TokenRules:
    """Translate transformers' generation settings."""
    stated = {key: value for key, value in settings.items() if value is not None}.get
    length = stated("max_length", _UNSTATED_LENGTH)
    return TokenRules(
        end=config["eos_token_id"],
        begin=config.get("bos_token_id"),
        beams=stated("num_beams", 1),
        max_tokens=stated("max_new_tokens")
        # transformers' lengths count the start token.
        or (TokenRules.max_tokens if length == _UNSTATED_LENGTH else length - 1),
        min_tokens=stated("min_new_tokens") or max(stated("min_length", 0) - 1, 0),
        length_penalty=stated("length_penalty", 1.0),
        early_stopping=stated("early_stopping", False),
        no_repeat_ngram=stated("no_repeat_ngram_size", 0),
        banned=stated("bad_words_ids", []),
        forced_first=stated("forced_bos_token_id"),
        forced_last=stated("forced_eos_token_id"),
        start=config["decoder_start_token_id"],
    )


def _write_classifier(
    folder: Path, name: str, checkpoint: Checkpoint, graph: str, labels: list[int]
) -> None:
    built = _bert(folder, name, checkpoint, graph)
    built.classifier(labels)
    built.save(graph_path(folder, graph, "fp32"))
    checkpoint.copy_tokenizer(folder / "tokenizer.json")


def _bert(folder: Path, name: str, checkpoint: Checkpoint, graph: str) -> bert.Bert:
    weights = _weights(folder, name, checkpoint, graph)
    return bert.ARCHITECTURES[checkpoint.config["model_type"]](checkpoint.config, weights)


def _weights(folder: Path, name: str, checkpoint: Checkpoint, stem: str) -> Weights:
    # The Hub's files never change. One in a user's folder may be overwritten in place.
    return Weights(checkpoint, folder, stem, link=Path(name) != checkpoint.folder)
