"""Traces sentence-transformers encoders, and DPR's pair of encoders."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer
from torch import Tensor
from transformers import DPRContextEncoder, DPRQuestionEncoder

from rag_opensearch.errors import ModelError
from rag_opensearch.models.build.models import fingerprint, own_prefixes
from rag_opensearch.models.build.probes import PASSAGES, QUESTIONS, finish
from rag_opensearch.models.export import checkpoints
from rag_opensearch.models.export.tracing import Compute, write_graph
from rag_opensearch.models.manifest import EncoderManifest
from rag_opensearch.models.onnx.encoders import titled

_DPR_TOKENS: Final = 256


@dataclass(frozen=True)
class TorchEncoder:
    """The encoder of questions or of passages. `reference` holds torch's vectors for the probes."""

    model: Any
    tokenizer: Any
    compute: Compute
    reference: NDArray[np.float32]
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
        write_graph(folder, graph, encoder.model, encoder.tokenizer, encoder.compute)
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
    finish(folder, manifest, np.concatenate([query.reference, passage.reference]))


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
    with torch.no_grad():
        probes = query.tokenizer(texts, padding=True, return_tensors="pt")
        reference = query.compute(dict(probes)).numpy()
    checkpoints.save_tokenizer(query.tokenizer, folder / "query.tokenizer.json")
    write_graph(folder, "query", query.model, query.tokenizer, query.compute)
    finish(folder, replace(manifest, graphs=["passage", "query"]), reference)


def _sentence_transformer(name: str, questions: bool) -> TorchEncoder:
    options = {"device": "cpu", "model_kwargs": {"dtype": torch.float32}}
    model = SentenceTransformer(name, **options, **checkpoints.source_of(name)).eval()
    similarity = model.similarity_fn_name
    unit_vectors = similarity == "cosine" or type(model[-1]).__name__ == "Normalize"
    if similarity == "manhattan" or not (unit_vectors or similarity == "dot"):
        raise ModelError(f"it compares by {similarity} distance. Choose a cosine or dot model.")
    prefix = own_prefixes(name, model.prompts, model.default_prompt_name)[0 if questions else 1]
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
    reference = model.encode(texts, prompt=prefix, normalize_embeddings=unit_vectors)
    limit = model.max_seq_length
    recipe = [[step["pooling_mode"] for step in steps], skipped, unit_vectors]
    return TorchEncoder(
        model, model.tokenizer, compute, reference, limit, prefix, unit_vectors, recipe
    )


def _dpr_partner(name: str) -> str:
    if "ctx_encoder" not in name:
        raise ModelError("DPR has two encoders. Name the one for questions as the query encoder.")
    return name.replace("ctx_encoder", "question_encoder")


def _dpr_passages(name: str) -> TorchEncoder:
    model = checkpoints.load_weights(DPRContextEncoder, name)
    titles, texts = map(list, zip(*PASSAGES, strict=True))
    return _dpr(model, checkpoints.load_tokenizer(name), titles, texts)


def _dpr_questions(name: str) -> TorchEncoder:
    if checkpoints.load_config(name).model_type == "rag":
        model, tokenizer = checkpoints.load_rag(name)
        return _dpr(model.question_encoder, tokenizer.question_encoder, QUESTIONS)
    model = checkpoints.load_weights(DPRQuestionEncoder, name)
    return _dpr(model, checkpoints.load_tokenizer(name), QUESTIONS)


def _dpr(model: Any, tokenizer: Any, *texts: list[str]) -> TorchEncoder:
    def compute(features: dict[str, Tensor]) -> Tensor:
        # DPR was trained with all token types zero, also in the second half of a pair.
        ids, mask = features["input_ids"], features["attention_mask"]
        vectors: Tensor = model(ids, mask, torch.zeros_like(ids), return_dict=True).pooler_output
        return vectors

    limit = min(_DPR_TOKENS, model.config.max_position_embeddings)
    probes = tokenizer(*texts, padding=True, truncation=True, max_length=limit, return_tensors="pt")
    with torch.no_grad():
        reference = compute(probes).numpy()
    return TorchEncoder(model, tokenizer, compute, reference, limit)


def _fingerprint(encoder: TorchEncoder) -> str:
    named = encoder.model.named_parameters()
    # An unused pooler may hold random weights.
    weights = (weight.detach().numpy() for name, weight in named if ".pooler." not in name)
    return fingerprint(encoder.prefix, encoder.recipe, encoder.tokenizer.get_vocab(), weights)
