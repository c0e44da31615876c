"""The graphs of BERT, XLM-RoBERTa and DeBERTa, as an encoder or as a classifier of pairs.

Where only the first token's state is used, the last layer computes no other.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rag_opensearch.models.build.graph import REAL, WHOLE, Weights
from rag_opensearch.models.build.layers import Layers


class Bert(Layers):
    prefix, projections, epsilon = "bert.", ("query", "key", "value"), 1e-12
    pooler, head, activation = "bert.pooler.dense", "classifier", "Tanh"

    def __init__(self, config: dict[str, Any], weights: Weights) -> None:
        super().__init__(config, weights)
        if f"{self.prefix}embeddings.word_embeddings.weight" not in weights:
            self.prefix = ""
        self.epsilon = config.get("layer_norm_eps", self.epsilon)
        self.heads = config["num_attention_heads"]
        self.size = config["hidden_size"] // self.heads
        self.scale = self.size**-0.5
        self.ids, self.positions, self.padding = self.tokens()

    def encoder(self, pooling: str, unit_vectors: bool) -> None:
        states = self._states(first_only=pooling == "cls")
        if pooling == "mean":
            mask = self.reshaped(self.op("Cast", "attention_mask", to=REAL), 0, 1, -1)
            count = self.op("ReduceSum", mask, self.constant([2]))
            states = self.op("Div", self.op("MatMul", mask, states), count)
        if unit_vectors:
            states = self.op("Div", states, self.op("ReduceL2", states, self.constant([2])))
        self.reshaped(states, 0, -1, out=self.output("result", "batch", "dimension"))

    def classifier(self, labels: Sequence[int]) -> None:
        """The logits of these labels. One label's come as a number for each pair, not a row."""
        first = self.reshaped(self._states(first_only=True), 0, -1)
        logits = self._exact(self.head, self.op(self.activation, self._exact(self.pooler, first)))
        chosen, shape = (labels, [len(labels)]) if len(labels) > 1 else (labels[0], [])
        out = self.output("result", "batch", *shape)
        self.op("Gather", logits, self.constant(chosen), axis=1, out=out)

    def _states(self, first_only: bool) -> str:
        layers, name = self.config["num_hidden_layers"], f"{self.prefix}embeddings"
        states = self.embedded(self.weights[f"{name}.word_embeddings.weight"], self.ids)
        states = self.normed(f"{name}.LayerNorm", self._placed(name, states), self.epsilon)
        by_query = self._by_query()
        for index in range(layers):
            name, rows = f"{self.prefix}encoder.layer.{index}", states
            if first_only and index == layers - 1:
                rows, by_query = self._first(states, 1), self._first(by_query, 2)
            own = [f"{name}.attention.self.{each}" for each in self.projections]
            query, keys, values = map(self.linear, own, (rows, states, states))
            bias = self._bias(own, query, keys, by_query)
            mixed = self.attention(query, keys, values, bias, self.heads, self.scale)
            states = self._added(f"{name}.attention.output", mixed, rows)
            inner = self.op("Gelu", self.linear(f"{name}.intermediate.dense", states))
            states = self._added(f"{name}.output", inner, states)
        return states

    def _placed(self, name: str, states: str) -> str:
        for table, ids in self._added_ids().items():
            added = self.embedded(self.weights[f"{name}.{table}_embeddings.weight"], ids)
            states = self.op("Add", states, added)
        return states

    def _added_ids(self) -> dict[str, str]:
        """By the table whose rows are added to the words' embeddings."""
        types = self.input("token_type_ids", WHOLE, "batch", "tokens")
        return {"token_type": types, "position": self.positions}

    def _by_query(self) -> str:
        """What all layers' attention biases are made from, as [batch, any, queries, keys]."""
        return self.for_each_query(self.padding, self.positions)

    def _bias(self, projections: list[str], query: str, keys: str, by_query: str) -> str:
        return by_query

    def _added(self, name: str, rows: str, residual: str) -> str:
        total = self.op("Add", self.linear(f"{name}.dense", rows), residual)
        return self.normed(f"{name}.LayerNorm", total, self.epsilon)

    def _first(self, rows: str, axis: int) -> str:
        return self.op("Gather", rows, self.constant([0]), axis=axis)

    def _exact(self, name: str, rows: str) -> str:
        """A linear layer that no precision rounds."""
        matrix = self.widened(self.weights[f"{name}.weight"])
        return self.op("Gemm", rows, matrix, self.vector(f"{name}.bias"), transB=1)


class XlmRoberta(Bert):
    prefix, pooler, head = "roberta.", "classifier.dense", "classifier.out_proj"

    def _added_ids(self) -> dict[str, str]:
        first = self.constant(self.config.get("pad_token_id", 1) + 1)
        places = self.op("Add", self.positions, first)
        return {"token_type": self.constant([0]), "position": places}


class Deberta(Bert):
    """Each token also attends to its distance from every other (He et al. 2021).

    transformers projects all distances' embeddings on every pass. Here that is done once,
    and only the distances that occur are scored.
    """

    prefix, projections, epsilon = "deberta.", ("query_proj", "key_proj", "value_proj"), 1e-7
    pooler, activation = "pooler.dense", "Gelu"

    def __init__(self, config: dict[str, Any], weights: Weights) -> None:
        super().__init__(config, weights)
        self.scale = (3 * self.size) ** -0.5
        name, span = f"{self.prefix}encoder", config["position_buckets"]
        table = weights.values(f"{name}.rel_embeddings.weight")[: 2 * span]
        table = (table - table.mean(1)[:, None]) / np.sqrt(table.var(1)[:, None] + self.epsilon)
        scale, shift = (weights.values(f"{name}.LayerNorm.{each}") for each in ("weight", "bias"))
        # In fp32 the products would vary with the number of threads, and so would int8's rounding.
        self._distances = (table * scale + shift).astype(np.float64)

        longest, middle = config["max_position_embeddings"], span // 2
        distance = np.arange(longest - 1, -longest, -1)
        far = np.log(np.maximum(abs(distance), middle) / middle) / np.log((longest - 1) / middle)
        far = np.sign(distance) * (np.ceil(far * (middle - 1)) + middle)
        buckets = np.where(abs(distance) <= middle, distance, far).astype(int)
        rows = self.constant(np.clip(buckets + span, 0, 2 * span - 1))
        places = self.op("Add", self.offsets(self.positions), self.constant(longest - 1))
        # From the shape alone, which a GPU need not stop for.
        count = self.op("Shape", self.positions)
        reach = self.op("Add", count, self.constant(max(abs(buckets) - abs(distance))))
        lowest = self.op("Max", self.op("Sub", self.constant(span), reach), self.constant(0))
        self._occurring = lowest, self.op("Add", self.constant(span), reach), self.constant([1])
        self._rows = self.op("Sub", self.op("Gather", rows, places), lowest)

    def _added_ids(self) -> dict[str, str]:
        return {}

    def _by_query(self) -> str:
        batch = self.op("Shape", self.ids, end=1)
        shape = self.op("Concat", batch, self.constant([self.heads, 1, 1]), axis=0)
        return self.op("Expand", self._rows, shape)

    def _bias(self, projections: list[str], query: str, keys: str, by_query: str) -> str:
        def by_head(rows: str) -> str:
            return self.reshaped(rows, 0, 0, self.heads, -1, order=(0, 2, 1, 3))

        def distances(projection: str) -> str:
            matrix, bias = (self.weights.values(f"{projection}.{e}") for e in ("weight", "bias"))
            rows = ((self._distances @ matrix.T + bias) * self.scale).astype(np.float32)
            table = self.weights.add(rows.reshape(-1, self.heads, self.size).swapaxes(0, 1))
            return self.op("Slice", self.tensor(table), *self._occurring)

        to_distance = self.op("FusedMatMul", by_head(query), distances(projections[1]), transB=1)
        from_distance = self.op("FusedMatMul", distances(projections[0]), by_head(keys), transB=1)
        return self.op(
            "Sum",
            self.op("GatherElements", to_distance, by_query, axis=3),
            self.op("GatherElements", from_distance, by_query, axis=2),
            self.padding,
        )


ARCHITECTURES: dict[str, type[Bert]] = {
    "bert": Bert,
    "xlm-roberta": XlmRoberta,
    "deberta-v2": Deberta,
}
