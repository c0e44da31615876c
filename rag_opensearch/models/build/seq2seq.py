"""The three graphs of an encoder-decoder generator, and how T5 and BART fill them.

`encoder` reads prompts. `memory` turns their states into every layer's cross-attention keys and
values. `decoder` takes any set of prefix-tree nodes, as `models/onnx/decoder.py` lays them out.
"""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from rag_opensearch.errors import ModelError
from rag_opensearch.models.build.graph import REAL, WHOLE, Weights, values_of
from rag_opensearch.models.build.layers import Layers
from rag_opensearch.models.manifest import graph_path
from rag_opensearch.models.onnx.decoder import HIDDEN

_ACTIVATIONS: Final = {"relu": "Relu", "gelu": "Gelu", "gelu_new": "FastGelu"}


class Seq2Seq(Layers, ABC):
    """Each instance makes one of the graphs."""

    heads: int
    size: int
    width: int
    layers: int
    """Of the decoder, as are `heads` and their `size`."""
    scale: float

    @abstractmethod
    def _encode(self, ids: str, positions: str, padding: str) -> str: ...

    @abstractmethod
    def _memory_projections(self, layer: int) -> tuple[str, str]: ...

    @abstractmethod
    def _distance_bias(self) -> NDArray[np.float32]:
        """[heads or 1, n]: self-attention's bias by distance. The last holds from there on."""

    @abstractmethod
    def _decode(self, tokens: str) -> str: ...

    @abstractmethod
    def _logits(self, states: str) -> str: ...

    def encoder(self) -> None:
        states = self._encode(*self.tokens())
        self.op("Identity", states, out=self.output("states", "batch", "tokens", self.width))

    def memory(self) -> None:
        states = self.input("states", REAL, 1, "tokens", self.width)
        for layer in range(self.layers):
            for index, name in enumerate(self._memory_projections(layer), 2 * layer):
                out = self.output(f"memory.{index}", 1, self.heads, "tokens", self.size)
                self._by_head(self.linear(name, states), out)

    def decoder(self) -> None:
        table = self._distance_bias()
        distance = self.input("distance", WHOLE, "steps", "capacity")
        distance = self.op("Min", distance, self.constant(table.shape[1] - 1))
        # Distance -1 marks a slot that is no ancestor, and picks this last column.
        table = np.pad(table, ((0, 0), (0, 1)), constant_values=HIDDEN)[None]
        self.op("Gather", self.constant(table), distance, axis=2, out="self_bias")
        self.input("memory_bias", REAL, 1, 1, "steps", "tokens")
        self.input("slots", WHOLE, 1, self.heads, "steps", 3)
        out = self.output("log_probs", "wanted", self.config["vocab_size"])
        states = self._decode(self.input("tokens", WHOLE, 1, "steps"))
        states = self.op("Gather", states, self.input("wanted", WHOLE, "wanted"), axis=1)
        logits = self.reshaped(self._logits(states), -1, self.config["vocab_size"])
        self.op("LogSoftmax", logits, out=out)

    def _attend_to_prefix(self, layer: int, query: str, keys: str, values: str) -> str:
        held, shape = [], (1, self.heads, "capacity", self.size)
        for index, rows in enumerate((keys, values), 2 * layer):
            cache = self.input(f"cache.{index}", REAL, *shape)
            out = self.output(f"updated.{index}", *shape)
            held.append(self.op("ScatterND", cache, "slots", self._by_head(rows), out=out))
        return self.attention(query, held[0], held[1], "self_bias", self.heads, self.scale)

    def _attend_to_passage(self, layer: int, query: str) -> str:
        keys, values = (
            self.input(f"memory.{index}", REAL, 1, self.heads, "tokens", self.size)
            for index in (2 * layer, 2 * layer + 1)
        )
        return self.attention(query, keys, values, "memory_bias", self.heads, self.scale)

    def _by_head(self, rows: str, out: str = "") -> str:
        return self.reshaped(rows, 1, -1, self.heads, self.size, order=(0, 2, 1, 3), out=out)

    def _activated(self, activation: str, rows: str) -> str:
        if activation in ("silu", "swish"):
            return self.op("Mul", rows, self.op("Sigmoid", rows))
        if activation not in _ACTIVATIONS:
            raise ModelError(f"its activation is {activation}. Choose a model with gelu or relu.")
        return self.op(_ACTIVATIONS[activation], rows)

    def _shared_embeddings(self, prefix: str = "") -> TensorProto:
        """Of weights that are tied, a checkpoint keeps one."""
        tables = "shared", "encoder.embed_tokens", "decoder.embed_tokens"
        names = [f"{prefix}{table}.weight" for table in tables]
        return self.weights[next((name for name in names if name in self.weights), names[0])]


class T5(Seq2Seq):
    """T5, Flan-T5 and mT5."""

    def __init__(self, config: dict[str, Any], weights: Weights) -> None:
        super().__init__(config, weights)
        self.heads, self.size, self.width = config["num_heads"], config["d_kv"], config["d_model"]
        self.layers, self.scale = config.get("num_decoder_layers") or config["num_layers"], 1.0
        # Beyond this distance every position falls into the last bucket.
        self.reach: int = config.get("relative_attention_max_distance", 128)
        self.is_multilingual = config["model_type"] == "mt5"
        self.embeddings = self._shared_embeddings()

    def _encode(self, ids: str, positions: str, padding: str) -> str:
        offsets = np.arange(-self.reach, self.reach + 1)
        table = self._relative("encoder")
        half = len(table) // 2
        table = table[self._buckets(abs(offsets), half) + half * (offsets > 0)].T[None]
        places = self.op("Add", self.offsets(positions), self.constant(self.reach))
        places = self.op("Clip", places, self.constant(0), self.constant(2 * self.reach))
        bias = self.op("Add", self.op("Gather", self.constant(table), places, axis=2), padding)
        states = self.embedded(self.embeddings, ids)
        for layer in range(self.config["num_layers"]):
            name = f"encoder.block.{layer}.layer"
            query, keys, values = self._projected(f"{name}.0", states)
            mixed = self.attention(query, keys, values, bias, self.heads, self.scale)
            states = self.op("Add", states, self.linear(f"{name}.0.SelfAttention.o", mixed))
            states = self._feed_forward(f"{name}.1", states)
        return self._normed("encoder.final_layer_norm", states)

    def _memory_projections(self, layer: int) -> tuple[str, str]:
        name = f"decoder.block.{layer}.layer.1.EncDecAttention"
        return f"{name}.k", f"{name}.v"

    def _distance_bias(self) -> NDArray[np.float32]:
        table = self._relative("decoder")
        return table[self._buckets(np.arange(self.reach + 1), len(table))].T

    def _decode(self, tokens: str) -> str:
        states = self.embedded(self.embeddings, tokens)
        for layer in range(self.layers):
            name = f"decoder.block.{layer}.layer"
            mixed = self._attend_to_prefix(layer, *self._projected(f"{name}.0", states))
            states = self.op("Add", states, self.linear(f"{name}.0.SelfAttention.o", mixed))
            normed = self._normed(f"{name}.1.layer_norm", states)
            query = self.linear(f"{name}.1.EncDecAttention.q", normed)
            mixed = self._attend_to_passage(layer, query)
            states = self.op("Add", states, self.linear(f"{name}.1.EncDecAttention.o", mixed))
            states = self._feed_forward(f"{name}.2", states)
        return states

    def _logits(self, states: str) -> str:
        states = self._normed("decoder.final_layer_norm", states)
        is_tied = self._is_tied()
        if self.config.get("scale_decoder_outputs", is_tied):
            states = self.op("Mul", states, self.constant(self.width**-0.5))
        return self.product(states, self.embeddings) if is_tied else self.linear("lm_head", states)

    def _is_tied(self) -> bool:
        """transformers 5 saves every T5 as tied, even one whose head has weights of its own."""
        if not self.config.get("tie_word_embeddings", not self.is_multilingual):
            return False
        return "lm_head.weight" not in self.weights or np.array_equal(
            self.weights.values("lm_head.weight"), values_of(self.embeddings, self.weights.folder)
        )

    def _relative(self, stack: str) -> NDArray[np.float32]:
        name = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        return self.weights.values(name)

    def _buckets(self, distances: NDArray[np.int64], count: int) -> NDArray[np.int64]:
        """Half are one distance each, and the others widen logarithmically."""
        exact = count // 2
        share = np.log(np.maximum(distances, exact) / exact) / np.log(self.reach / exact)
        # A distance on a bucket's edge belongs to the higher one, whatever the rounding.
        far = exact + (share * (count - exact) + 1e-9).astype(np.int64)
        return np.where(distances < exact, distances, np.minimum(far, count - 1))

    def _projected(self, name: str, states: str) -> list[str]:
        normed = self._normed(f"{name}.layer_norm", states)
        return [self.linear(f"{name}.SelfAttention.{each}", normed) for each in "qkv"]

    def _feed_forward(self, name: str, states: str) -> str:
        normed, name = self._normed(f"{name}.layer_norm", states), f"{name}.DenseReluDense"
        kind = self.config.get(
            "feed_forward_proj", "gated-gelu" if self.is_multilingual else "relu"
        )
        usual = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        activation = self.config.get("dense_act_fn", usual)
        if kind.startswith("gated-"):
            gate = self._activated(activation, self.linear(f"{name}.wi_0", normed))
            inner = self.op("Mul", gate, self.linear(f"{name}.wi_1", normed))
        else:
            inner = self._activated(activation, self.linear(f"{name}.wi", normed))
        return self.op("Add", states, self.linear(f"{name}.wo", inner))

    def _normed(self, name: str, states: str) -> str:
        given, epsilon = (states, self.vector(f"{name}.weight")), "layer_norm_epsilon"
        return self.op(
            "SimplifiedLayerNormalization", *given, epsilon=self.config.get(epsilon, 1e-6)
        )


class Bart(Seq2Seq):
    def __init__(self, config: dict[str, Any], weights: Weights) -> None:
        super().__init__(config, weights)
        self.heads, self.width = config["decoder_attention_heads"], config["d_model"]
        self.layers, self.size = config["decoder_layers"], self.width // self.heads
        self.scale = self.size**-0.5
        self.embeddings = self._shared_embeddings("model.")

    def _encode(self, ids: str, positions: str, padding: str) -> str:
        heads, bias = (
            self.config["encoder_attention_heads"],
            self.for_each_query(padding, positions),
        )
        states = self._placed("model.encoder", ids, positions)
        for layer in range(self.config["encoder_layers"]):
            name = f"model.encoder.layers.{layer}"
            query, keys, values = self._projected(name, states)
            mixed = self.attention(query, keys, values, bias, heads, (self.width // heads) ** -0.5)
            states = self._feed_forward(name, self._added(f"{name}.self_attn", mixed, states))
        return states

    def _memory_projections(self, layer: int) -> tuple[str, str]:
        name = f"model.decoder.layers.{layer}.encoder_attn"
        return f"{name}.k_proj", f"{name}.v_proj"

    def _distance_bias(self) -> NDArray[np.float32]:
        return np.zeros((1, 1), np.float32)

    def _decode(self, tokens: str) -> str:
        states = self._placed("model.decoder", tokens, self.input("positions", WHOLE, 1, "steps"))
        for layer in range(self.layers):
            name = f"model.decoder.layers.{layer}"
            mixed = self._attend_to_prefix(layer, *self._projected(name, states))
            states = self._added(f"{name}.self_attn", mixed, states)
            mixed = self._attend_to_passage(
                layer, self.linear(f"{name}.encoder_attn.q_proj", states)
            )
            states = self._feed_forward(name, self._added(f"{name}.encoder_attn", mixed, states))
        return states

    def _logits(self, states: str) -> str:
        is_tied = self.config.get("tie_word_embeddings", True)
        logits = self.product(
            states, self.embeddings if is_tied else self.weights["lm_head.weight"]
        )
        return self.op("Add", logits, self.vector("final_logits_bias"))

    def _placed(self, stack: str, ids: str, positions: str) -> str:
        scale = self.width**0.5 if self.config.get("scale_embedding") else 1.0
        states = self.op("Mul", self.embedded(self.embeddings, ids), self.constant(scale))
        table = self.weights[f"{stack}.embed_positions.weight"]
        places = self.embedded(table, self.op("Add", positions, self.constant(2)))
        return self.normed(f"{stack}.layernorm_embedding", self.op("Add", states, places), 1e-5)

    def _projected(self, name: str, states: str) -> list[str]:
        return [self.linear(f"{name}.self_attn.{each}_proj", states) for each in "qkv"]

    def _added(self, name: str, mixed: str, states: str) -> str:
        total = self.op("Add", states, self.linear(f"{name}.out_proj", mixed))
        return self.normed(f"{name}_layer_norm", total, 1e-5)

    def _feed_forward(self, name: str, states: str) -> str:
        activation = self.config.get("activation_function", "gelu")
        inner = self._activated(activation, self.linear(f"{name}.fc1", states))
        total = self.op("Add", states, self.linear(f"{name}.fc2", inner))
        return self.normed(f"{name}.final_layer_norm", total, 1e-5)


ARCHITECTURES: Final[dict[str, type[T5 | Bart]]] = {"t5": T5, "mt5": T5, "bart": Bart}
GRAPHS: Final = ("encoder", "memory", "decoder")


def write_graphs(folder: Path, config: dict[str, Any], weights: Weights) -> None:
    for name in GRAPHS:
        graph = ARCHITECTURES[config["model_type"]](config, weights)
        getattr(graph, name)()
        graph.save(graph_path(folder, name, "fp32"))
