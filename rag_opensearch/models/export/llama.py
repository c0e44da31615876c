"""Writes the graph of a decoder of the Llama kind, in fp32 and int8, one matrix at a time.

Nothing is traced, and no matrix passes through protobuf, whose limit is 2 GB. The fp32 graph
widens the checkpoint's own numbers when it loads, so 16-bit weights stay 16-bit on disk.

Some of these models' activations are a thousand times the rest, so one scale for a token is too
coarse. Here int8 has a scale for each block of channels, in weights and activations alike.
"""

from pathlib import Path
from typing import Any, BinaryIO, Final

import torch
from onnx import TensorProto, helper
from torch import Tensor

from rag_opensearch.models.build.graph import REAL, WHOLE, Graph, appended
from rag_opensearch.models.manifest import graph_path

_BLOCK: Final = 128


@torch.no_grad()
def write_decoder(folder: Path, model: Any, positions: int) -> None:
    with (
        (folder / "decoder.fp32.weights").open("wb") as original,
        (folder / "decoder.int8.weights").open("wb") as rounded,
    ):
        # Both graphs map this table, so a row costs memory only once it is used.
        embeddings = _stored(original, model.model.embed_tokens.weight)
        for precision, graph in {"fp32": _Graph(original), "int8": _Int8Graph(rounded)}.items():
            _Decoder(graph, model, embeddings, positions).build()
            graph.save(graph_path(folder, "decoder", precision))


def _stored(file: BinaryIO, values: Tensor) -> TensorProto:
    if values.dtype != torch.bfloat16:
        return appended(file, values.detach().numpy())
    kind = helper.tensor_dtype_to_np_dtype(
        TensorProto.BFLOAT16
    )  # torch knows no NumPy type for it.
    return appended(file, values.detach().view(torch.int16).numpy().view(kind))


class _Graph(Graph):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self.file = file

    def floats(self, values: Tensor) -> str:
        return self.tensor(_stored(self.file, values.float()))

    def times(self, rows: str, weight: Tensor, stored: TensorProto | None = None) -> str:
        """`weight` is [outputs, inputs]. `stored` is the same, if it is in a file already."""
        return self.product(rows, stored or _stored(self.file, weight))


class _Int8Graph(_Graph):
    def times(self, rows: str, weight: Tensor, stored: TensorProto | None = None) -> str:
        outputs, inputs = weight.shape
        blocks = torch.nn.functional.pad(weight, (0, -inputs % _BLOCK)).to(torch.float32, copy=True)
        blocks = blocks.reshape(outputs, -1, _BLOCK)
        scales = (blocks.abs().amax(-1) / 127).clamp(min=1e-20)
        levels = blocks.div_(scales[..., None]).round_().add_(128).to(torch.uint8)
        return self.op(
            "MatMulNBits",
            *(rows, self.tensor(_stored(self.file, levels)), self.floats(scales)),
            K=inputs,
            N=outputs,
            bits=8,
            block_size=_BLOCK,
            accuracy_level=4,  # The activations are rounded to int8 too.
        )


class _Decoder:
    """It takes any rows of tokens, as `models/onnx/chat.py` lays them out."""

    def __init__(self, graph: _Graph, model: Any, embeddings: TensorProto, positions: int) -> None:
        self.graph, self.model, self.embeddings = graph, model, embeddings
        self.heads = model.config.num_key_value_heads
        self.group = model.config.num_attention_heads // self.heads
        self.size = model.model.layers[0].self_attn.head_dim
        tables = model.model.rotary_emb(torch.zeros(1), torch.arange(positions)[None])
        self.rotation = [graph.floats(table[0, :, : self.size // 2]) for table in tables]

    def build(self) -> None:
        self._declare()
        op, body, head = self.graph.op, self.model.model, self.model.lm_head.weight
        bias = op("Concat", *["bias"] * self.group, axis=2)
        states = self.graph.embedded(self.embeddings, "tokens")
        for index, layer in enumerate(body.layers):
            normed = self._normed(layer.input_layernorm, states)
            states = op("Add", states, self._attention(layer.self_attn, normed, bias, index))
            if layer is body.layers[-1]:  # The other rows have left their keys and values.
                states = op("Gather", states, "wanted", axis=1)
            normed = self._normed(layer.post_attention_layernorm, states)
            states = op("Add", states, self._feed_forward(layer.mlp, normed))
        tied = self.embeddings if head is body.embed_tokens.weight else None
        logits = self.graph.times(self._normed(body.norm, states), head, tied)
        logits = self.graph.reshaped(logits, -1, len(head))
        op("LogSoftmax", logits, out="log_probs")

    def _declare(self) -> None:
        graph, cache = self.graph, (1, self.heads, "capacity", self.size)
        graph.input("tokens", WHOLE, 1, "rows")
        graph.input("positions", WHOLE, 1, "rows")
        graph.input("bias", REAL, 1, 1, "rows", "capacity")
        graph.input("slots", WHOLE, 1, self.heads, "rows", 3)
        graph.input("wanted", WHOLE, "wanted")
        graph.output("log_probs", "wanted", len(self.model.lm_head.weight))
        for index in range(2 * len(self.model.model.layers)):
            graph.input(f"cache.{index}", REAL, *cache)
            graph.output(f"updated.{index}", *cache)

    def _attention(self, own: Any, rows: str, bias: str, layer: int) -> str:
        op, reshaped = self.graph.op, self.graph.reshaped
        heads, group, size = self.heads, self.group, self.size
        query, key, value = (self._linear(x, rows) for x in (own.q_proj, own.k_proj, own.v_proj))
        if hasattr(own, "q_norm"):  # Qwen3
            query = self._by_head(own.q_norm, query, heads * group)
            key = self._by_head(own.k_norm, key, heads)
        query, key = (
            op("RotaryEmbedding", each, "positions", *self.rotation) for each in (query, key)
        )
        cache = []
        for index, each in enumerate((key, value), 2 * layer):
            split = reshaped(each, 1, -1, heads, size, order=(0, 2, 1, 3))
            cache.append(op("ScatterND", f"cache.{index}", "slots", split, out=f"updated.{index}"))
        # Query heads that share their keys become further rows, so the cache is never repeated.
        query = reshaped(query, -1, heads, group, size, order=(2, 0, 1, 3))
        query = reshaped(query, 1, -1, heads * size)
        mixed = self.graph.attention(query, cache[0], cache[1], bias, heads, own.scaling)
        mixed = reshaped(mixed, group, -1, heads, size, order=(1, 2, 0, 3))
        return self._linear(own.o_proj, reshaped(mixed, 1, -1, heads * group * size))

    def _feed_forward(self, own: Any, rows: str) -> str:
        op, gate = self.graph.op, self._linear(own.gate_proj, rows)
        gate = op("Mul", gate, op("Sigmoid", gate))
        return self._linear(own.down_proj, op("Mul", gate, self._linear(own.up_proj, rows)))

    def _linear(self, own: Any, rows: str) -> str:
        rows = self.graph.times(rows, own.weight)
        return rows if own.bias is None else self.graph.op("Add", rows, self.graph.floats(own.bias))

    def _normed(self, own: Any, rows: str) -> str:
        inputs = (rows, self.graph.floats(own.weight))
        return self.graph.op("SimplifiedLayerNormalization", *inputs, epsilon=own.variance_epsilon)

    def _by_head(self, norm: Any, rows: str, heads: int) -> str:
        rows = self._normed(norm, self.graph.reshaped(rows, -1, self.size))
        return self.graph.reshaped(rows, 1, -1, heads * self.size)
