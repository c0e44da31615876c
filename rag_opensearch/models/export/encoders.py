"""Exports the models that give one result for each token sequence.

These are sentence-transformers encoders, DPR's pair of encoders, and cross-encoders that rerank.
"""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer
from torch import Tensor, nn
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DPRContextEncoder,
    DPRQuestionEncoder,
)

from rag_opensearch.errors import ModelError
from rag_opensearch.models.export import checkpoints
from rag_opensearch.models.export.checkpoints import PASSAGES, QUESTIONS, check_against_torch
from rag_opensearch.models.export.graphs import (
    Ranges,
    fused_attention,
    recording_ranges,
    write_graph,
)
from rag_opensearch.models.manifest import EncoderManifest, RerankerManifest
from rag_opensearch.models.onnx.encoders import OnnxEncoder, OnnxReranker, titled
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.models.prefixes import EXPORTED, prefixes_by_name
from rag_opensearch.settings import Precision

_Compute = Callable[[dict[str, Tensor]], Tensor]
_DPR_TOKENS: Final = 256


@dataclass(frozen=True)
class TorchEncoder:
    """The encoder of questions or of passages. `reference` holds torch's vectors for the probes."""

    model: Any
    tokenizer: Any
    compute: _Compute
    reference: NDArray[np.float32]
    ranges: Ranges
    max_tokens: int
    prefix: str = ""
    unit_vectors: bool = False
    recipe: Any = None
    """What decides the vectors besides the weights, the vocabulary and the prefix."""


def export_encoder(out: str, name: str, query_encoder: str | None = None) -> None:
    folder = Path(out)
    is_dpr = checkpoints.load_config(name).model_type == "dpr"
    if is_dpr:
        query_encoder = query_encoder or _dpr_partner(name)
        passage, query = _dpr_passages(name), _dpr_questions(query_encoder)
    else:
        passage = _sentence_transformer(name, questions=False)
        query = _sentence_transformer(query_encoder or name, questions=True)
    if query.reference.shape[1] != passage.reference.shape[1]:
        raise ModelError(f"{query_encoder} gives vectors of another size. Name its own partner.")

    encoders = {"passage": passage}
    if query_encoder or query.recipe != passage.recipe:
        encoders["query"] = query
    for graph, encoder in encoders.items():
        checkpoints.save_tokenizer(encoder.tokenizer, folder / f"{graph}.tokenizer.json")
        write_sequence_graph(
            folder, graph, encoder.model, encoder.tokenizer, encoder.compute, encoder.ranges
        )
    manifest = EncoderManifest(
        name=name,
        query_encoder=query_encoder,
        graphs=list(encoders),
        max_input_tokens=min(passage.max_tokens, query.max_tokens),
        fingerprint=_fingerprint(passage),
        dimension=passage.reference.shape[1],
        query_prefix=query.prefix,
        passage_prefix=passage.prefix,
        title_as_pair=is_dpr,
        unit_vectors=passage.unit_vectors,
    )
    _check_encoder(folder, manifest, np.concatenate([query.reference, passage.reference]))


def export_reranker(out: str, name: str) -> None:
    folder, config = Path(out), checkpoints.load_config(name)
    if config.num_labels != 1:
        raise ModelError("it does not give one score for a pair. Choose a cross-encoder that does.")
    model = checkpoints.load_weights(AutoModelForSequenceClassification, name)
    tokenizer = AutoTokenizer.from_pretrained(name)

    def compute(features: dict[str, Tensor]) -> Tensor:
        logits: Tensor = model(**features).logits
        return logits[:, 0]

    texts = [titled(*passage) for passage in PASSAGES]
    with torch.no_grad(), recording_ranges(model) as ranges:
        reference = [
            compute(tokenizer([question] * len(texts), texts, padding=True, return_tensors="pt"))
            for question in QUESTIONS
        ]
    checkpoints.save_tokenizer(tokenizer, folder / "tokenizer.json")
    write_sequence_graph(folder, "score", model, tokenizer, compute, ranges)
    limit = checkpoints.input_limit(tokenizer, getattr(config, "max_position_embeddings", None))
    manifest = RerankerManifest(name=name, graphs=["score"], max_input_tokens=limit)
    manifest.write(folder)

    exact, rounded = _logits(folder, "fp32"), _logits(folder, "int8")
    check_against_torch(exact, torch.stack(reference).numpy())
    replace(manifest, int8_drift=float(np.abs(rounded - exact).max())).write(folder)


def load_query_encoder(manifest: EncoderManifest) -> TorchEncoder:
    """Load in torch the query encoder that an exported encoder was made from."""
    name = manifest.query_encoder or manifest.name
    checkpoints.load_config(name)
    return _dpr_questions(name) if manifest.title_as_pair else _sentence_transformer(name, True)


def write_query_encoder(
    folder: Path, base: Path, manifest: EncoderManifest, query: TorchEncoder
) -> None:
    """Copy `base` with another query encoder. The passage encoder's files stay the same."""
    shutil.copytree(base, folder, ignore=shutil.ignore_patterns("query.*"))
    texts = [manifest.query_prefix + text for text in QUESTIONS]
    with torch.no_grad(), recording_ranges(query.model) as ranges:
        probes = query.tokenizer(texts, padding=True, return_tensors="pt")
        reference = query.compute(dict(probes)).numpy()
    checkpoints.save_tokenizer(query.tokenizer, folder / "query.tokenizer.json")
    write_sequence_graph(folder, "query", query.model, query.tokenizer, query.compute, ranges)
    _check_encoder(folder, replace(manifest, graphs=["passage", "query"]), reference)


def _sentence_transformer(name: str, questions: bool) -> TorchEncoder:
    model = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": torch.float32}).eval()
    similarity = model.similarity_fn_name
    unit_vectors = similarity == "cosine" or type(model[-1]).__name__ == "Normalize"
    if similarity == "manhattan" or not (unit_vectors or similarity == "dot"):
        raise ModelError(f"it compares by {similarity} distance. Choose a cosine or dot model.")
    prefix = _prefixes(name, model)[0 if questions else 1]
    steps = [step.get_config_dict() for step in list(model)[1:] if hasattr(step, "pooling_mode")]
    # Some models leave their prefix out of the pooling.
    skipped = {}
    if prefix and not all(step["include_prompt"] for step in steps):
        skipped["prompt_length"] = model.preprocess(["x"], prompt=prefix)["prompt_length"]

    def compute(features: dict[str, Tensor]) -> Tensor:
        vectors: Tensor = model(features | skipped)["sentence_embedding"]
        vectors = vectors[:, : model.truncate_dim] if model.truncate_dim else vectors
        return torch.nn.functional.normalize(vectors) if unit_vectors else vectors

    texts = QUESTIONS if questions else [titled(*passage) for passage in PASSAGES]
    with recording_ranges(model) as ranges:
        reference = model.encode(texts, prompt=prefix, normalize_embeddings=unit_vectors)
    limit = model.max_seq_length
    recipe = [[step["pooling_mode"] for step in steps], skipped, unit_vectors]
    return TorchEncoder(
        model, model.tokenizer, compute, reference, ranges, limit, prefix, unit_vectors, recipe
    )


def _prefixes(name: str, model: Any) -> tuple[str, str]:
    def declared(*kinds: str) -> str:
        return next(filter(None, map(model.prompts.get, [*kinds, model.default_prompt_name])), "")

    prefixes = declared("query"), declared("document", "passage", "corpus")
    return prefixes if any(prefixes) else prefixes_by_name(name, EXPORTED)


def _dpr_partner(name: str) -> str:
    if "ctx_encoder" not in name:
        raise ModelError("DPR has two encoders. Name the one for questions as the query encoder.")
    return name.replace("ctx_encoder", "question_encoder")


def _dpr_passages(name: str) -> TorchEncoder:
    model = checkpoints.load_weights(DPRContextEncoder, name)
    titles, texts = map(list, zip(*PASSAGES, strict=True))
    return _dpr(model, AutoTokenizer.from_pretrained(name), titles, texts)


def _dpr_questions(name: str) -> TorchEncoder:
    if checkpoints.load_config(name).model_type == "rag":
        model, tokenizer = checkpoints.load_rag(name)
        return _dpr(model.question_encoder, tokenizer.question_encoder, QUESTIONS)
    model = checkpoints.load_weights(DPRQuestionEncoder, name)
    return _dpr(model, AutoTokenizer.from_pretrained(name), QUESTIONS)


def _dpr(model: Any, tokenizer: Any, *texts: list[str]) -> TorchEncoder:
    def compute(features: dict[str, Tensor]) -> Tensor:
        # DPR was trained with all token types zero, also in the second half of a pair.
        ids, mask = features["input_ids"], features["attention_mask"]
        vectors: Tensor = model(ids, mask, torch.zeros_like(ids), return_dict=True).pooler_output
        return vectors

    limit = min(_DPR_TOKENS, model.config.max_position_embeddings)
    probes = tokenizer(*texts, padding=True, truncation=True, max_length=limit, return_tensors="pt")
    with torch.no_grad(), recording_ranges(model) as ranges:
        reference = compute(probes).numpy()
    return TorchEncoder(model, tokenizer, compute, reference, ranges, limit)


def _fingerprint(encoder: TorchEncoder) -> str:
    """A digest of the model that is the same under any name, machine or precision."""
    vocabulary = sorted(encoder.tokenizer.get_vocab().items())
    digest = hashlib.sha256(json.dumps([encoder.prefix, encoder.recipe, vocabulary]).encode())
    # Names and order are the libraries' to change. An unused pooler may hold random weights.
    weights = (
        weight for name, weight in encoder.model.named_parameters() if ".pooler." not in name
    )
    for part in sorted(hashlib.sha256(weight.detach().numpy()).digest() for weight in weights):
        digest.update(part)
    return digest.hexdigest()[:32]


def write_sequence_graph(
    folder: Path, graph: str, model: nn.Module, tokenizer: Any, compute: _Compute, ranges: Ranges
) -> None:
    # The example has padding, or transformers would trace a shortcut that ignores the mask.
    example = dict(tokenizer(QUESTIONS[:2], padding=True, return_tensors="pt"))
    module = _Sequences(model, compute, list(example))
    example.setdefault("token_type_ids", torch.zeros_like(example["input_ids"]))
    inputs = {name: {0: "batch", 1: "tokens"} for name in example}
    write_graph(folder, graph, module, ranges, example, inputs, {"result": {0: "batch"}})


class _Sequences(nn.Module):
    def __init__(self, model: nn.Module, compute: _Compute, names: list[str]) -> None:
        super().__init__()
        self.model, self.compute, self.names = model, compute, names

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        given = {
            "input_ids": input_ids,
            "attention_mask": attention_mask,
            "token_type_ids": token_type_ids,
        }
        with fused_attention():
            return self.compute({name: given[name] for name in self.names})


def _check_encoder(folder: Path, manifest: EncoderManifest, reference: NDArray[np.float32]) -> None:
    """Compare with torch's vectors of the questions, then any passages. Record the drift."""
    manifest.write(folder)
    exact, rounded = _vectors(folder, "fp32"), _vectors(folder, "int8")
    check_against_torch(exact[: len(reference)], reference)
    moved = ((rounded - exact) ** 2).sum(axis=1) / (2 * (exact**2).sum(axis=1))
    replace(manifest, int8_drift=float(moved.max())).write(folder)


def _vectors(folder: Path, precision: Precision) -> NDArray[np.float32]:
    encoder = OnnxEncoder(folder, Runtime(precision))
    return np.concatenate([encoder.encode_questions(QUESTIONS), encoder.encode_passages(PASSAGES)])


def _logits(folder: Path, precision: Precision) -> NDArray[np.float32]:
    reranker = OnnxReranker(folder, Runtime(precision))
    return np.stack([reranker.score(question, PASSAGES) for question in QUESTIONS])
