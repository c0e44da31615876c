"""Exports a cross-encoder."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rag_opensearch.errors import ModelError
from rag_opensearch.models.encoder import titled
from rag_opensearch.models.export import checkpoints
from rag_opensearch.models.export.checks import PASSAGES, QUESTIONS, check_against_torch
from rag_opensearch.models.export.ranges import recording
from rag_opensearch.models.export.sequences import write_sequence_graph
from rag_opensearch.models.manifest import RerankerManifest
from rag_opensearch.models.reranker import Reranker
from rag_opensearch.models.runtime import Runtime
from rag_opensearch.settings import Precision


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
    with torch.no_grad(), recording(model) as ranges:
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


def _logits(folder: Path, precision: Precision) -> NDArray[np.float32]:
    reranker = Reranker(folder, Runtime(precision))
    return np.stack([reranker.score(question, PASSAGES) for question in QUESTIONS])
