"""What transformers of every kind are made of, with their weights by a checkpoint's names."""

from typing import Any

from rag_opensearch.models.build.graph import PADDING, REAL, WHOLE, Graph, Weights
from rag_opensearch.models.onnx.decoder import HIDDEN


class Layers(Graph):
    def __init__(self, config: dict[str, Any], weights: Weights) -> None:
        super().__init__()
        self.config, self.weights = config, weights

    def vector(self, name: str) -> str:
        return self.constant(self.weights.values(name))

    def linear(self, name: str, rows: str) -> str:
        rows = self.product(rows, self.weights[f"{name}.weight"])
        has_bias = f"{name}.bias" in self.weights
        return self.op("Add", rows, self.vector(f"{name}.bias")) if has_bias else rows

    def normed(self, name: str, rows: str, epsilon: float) -> str:
        scale, shift = self.vector(f"{name}.weight"), self.vector(f"{name}.bias")
        return self.op("LayerNormalization", rows, scale, shift, epsilon=epsilon)

    def tokens(self) -> tuple[str, str, str]:
        """The ids, their positions, and the attention bias [batch, 1, 1, tokens] for padding."""
        ids = self.input("input_ids", WHOLE, "batch", "tokens")
        mask = self.input("attention_mask", WHOLE, "batch", "tokens")
        count = self.op("Gather", self.op("Shape", ids), self.constant(1))
        positions = self.op("Range", self.constant(0), count, self.constant(1))
        padding = self.op("Sub", self.constant(1.0), self.op("Cast", mask, to=REAL))
        padding = self.op("Mul", self.reshaped(padding, 0, 1, 1, -1), self.constant(HIDDEN))
        return ids, positions, padding

    def offsets(self, positions: str) -> str:
        """[queries, keys]: how far each key lies after each query."""
        return self.op("Sub", positions, self.reshaped(positions, -1, 1))

    def for_each_query(self, padding: str, positions: str) -> str:
        """Fused attention takes a row of bias for every query."""
        rows = self.op("Shape", self.reshaped(positions, -1, 1))
        return self.op("Expand", padding, rows, out=PADDING)
