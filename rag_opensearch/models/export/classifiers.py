"""Traces the models that score a pair of texts: rerankers, checkers and extractive readers."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModelForQuestionAnswering, AutoModelForSequenceClassification

from rag_opensearch.models.build.models import check_one_label, label_order
from rag_opensearch.models.build.probes import CLAIMS, PASSAGES, QUESTIONS, finish, span_rows
from rag_opensearch.models.export import checkpoints
from rag_opensearch.models.export.tracing import write_graph
from rag_opensearch.models.manifest import CheckerManifest, Manifest, RerankerManifest
from rag_opensearch.models.onnx.encoders import premise, titled
from rag_opensearch.models.onnx.extractive import GRAPH, ExtractiveManifest


def export_reranker(out: str, name: str) -> None:
    check_one_label(checkpoints.load_config(name).to_dict())
    model = checkpoints.load_weights(AutoModelForSequenceClassification, name)
    pairs = [(question, titled(*passage)) for question in QUESTIONS for passage in PASSAGES]
    manifest, logits = _traced(
        Path(out), name, model, RerankerManifest, "score", lambda found: found.logits[:, 0], pairs
    )
    finish(Path(out), manifest, np.reshape(logits, (len(QUESTIONS), -1)))


def export_checker(out: str, name: str) -> None:
    order = torch.tensor(label_order(checkpoints.load_config(name).to_dict()))
    model = checkpoints.load_weights(AutoModelForSequenceClassification, name)

    def chosen(found: Any) -> Any:
        return found.logits.index_select(1, order).log_softmax(1)

    pairs = zip((premise(*passage) for passage in PASSAGES), CLAIMS, strict=True)
    manifest, rows = _traced(Path(out), name, model, CheckerManifest, "labels", chosen, pairs)
    finish(Path(out), manifest, np.stack(rows))


def export_extractive(folder: Path, name: str) -> None:
    model = checkpoints.load_weights(AutoModelForQuestionAnswering, name)

    def ends(found: Any) -> Tensor:
        return torch.stack([found.start_logits, found.end_logits], dim=-1)

    pairs = zip(QUESTIONS, (titled(*passage) for passage in PASSAGES), strict=True)
    manifest, logits = _traced(folder, name, model, ExtractiveManifest, GRAPH, ends, pairs)
    finish(folder, manifest, span_rows(logits))


def _traced(
    folder: Path,
    name: str,
    model: Any,
    kind: type[Manifest],
    graph: str,
    result: Callable[[Any], Tensor],
    pairs: Iterable[tuple[str, str]],
) -> tuple[Manifest, list[NDArray[np.float32]]]:
    """Write the fp32 graph and the tokenizer. With torch's result for each pair."""
    tokenizer = checkpoints.load_tokenizer(name)

    def compute(features: dict[str, Tensor]) -> Tensor:
        return result(model(**features))

    with torch.no_grad():
        reference = [compute(tokenizer(*pair, return_tensors="pt"))[0].numpy() for pair in pairs]
    checkpoints.save_tokenizer(tokenizer, folder / "tokenizer.json")
    write_graph(folder, graph, model, tokenizer, compute)
    limit = checkpoints.max_tokens(tokenizer, model.config)
    return kind(name=name, graphs=[graph], max_input_tokens=limit), reference
