"""Exports an inference (NLI) model, which says whether a premise entails a hypothesis."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rag_opensearch.errors import ModelError
from rag_opensearch.models.export import checkpoints, deberta
from rag_opensearch.models.export.checkpoints import PASSAGES
from rag_opensearch.models.export.encoders import write_sequence_graph
from rag_opensearch.models.export.graphs import recording_ranges
from rag_opensearch.models.manifest import CheckerManifest
from rag_opensearch.models.onnx.encoders import OnnxChecker, premise
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.settings import Precision

_LABELS: Final = ("entailment", "contradiction", "neutral")
# One for each probe passage: true, false and open ones.
CLAIMS: Final = [
    "There is a ferry before eight on Mondays.",
    "Support staff can refund any amount without asking.",
    "Ethanol is cheaper to make from sugar.",
    "Backups are tested four times a year.",
    "The Danube flows through Prague.",
    "Customers were angry about the delay.",
    "Reception has a key.",
    "A team may touch the ball four times.",
]


def export_checker(out: str, name: str) -> None:
    folder, config = Path(out), checkpoints.load_config(name)
    outputs = {label.lower(): int(index) for index, label in config.id2label.items()}
    if outputs.keys() != set(_LABELS):
        raise ModelError(
            f"its labels are not {', '.join(_LABELS)}. Choose an inference (NLI) model."
        )
    order = torch.tensor([outputs[label] for label in _LABELS])
    model, tokenizer = load_classifier(name), AutoTokenizer.from_pretrained(name)

    def compute(features: dict[str, Tensor]) -> Tensor:
        logits: Tensor = model(**features).logits
        return logits.index_select(1, order)

    with torch.no_grad(), recording_ranges(model) as ranges:
        reference = [
            compute(tokenizer(premise(*passage), claim, return_tensors="pt"))
            for passage, claim in zip(PASSAGES, CLAIMS, strict=True)
        ]
    checkpoints.save_tokenizer(tokenizer, folder / "tokenizer.json")
    limit = checkpoints.input_limit(tokenizer, getattr(config, "max_position_embeddings", None))
    if config.model_type == deberta.MODEL_TYPE:
        deberta.fuse_attention(model, limit)
    write_sequence_graph(folder, "labels", model, tokenizer, compute, ranges)
    manifest = CheckerManifest(name=name, graphs=["labels"], max_input_tokens=limit)
    manifest.write(folder)

    exact, rounded = _probabilities(folder, "fp32"), _probabilities(folder, "int8")
    checkpoints.check_against_torch(np.log(exact), torch.cat(reference).log_softmax(1).numpy())
    total_variation = np.abs(rounded - exact).sum(axis=1).mean() / 2
    replace(manifest, int8_drift=float(total_variation)).write(folder)


def load_classifier(name: str) -> Any:
    with deberta.importable():
        return checkpoints.load_weights(AutoModelForSequenceClassification, name)


def _probabilities(folder: Path, precision: Precision) -> NDArray[np.float64]:
    checker = OnnxChecker(folder, Runtime(precision))
    pairs = zip(CLAIMS, PASSAGES, strict=True)
    return np.concatenate([checker.check(claim, [passage]) for claim, passage in pairs])
