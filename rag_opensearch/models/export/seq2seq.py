"""The three graphs of an encoder-decoder generator, whatever its architecture.

`encoder` reads a prompt. `memory` turns its states into every layer's cross-attention keys and
values. `decoder` feeds any set of tree nodes, as `models/decoder.py` lays them out.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from rag_opensearch.models.decoder import HIDDEN
from rag_opensearch.models.export.fused import attention, scatter, split_heads
from rag_opensearch.models.export.graphs import write_graph
from rag_opensearch.models.export.ranges import Ranges


@dataclass
class Pass:
    """What one run of the decoder attends to. Lists alternate each layer's keys and values."""

    heads: int
    head_size: int
    scale: float
    slots: Tensor
    self_bias: Tensor
    memory_bias: Tensor
    cache: list[Tensor]
    memory: list[Tensor]
    updated: list[Tensor] = field(default_factory=list)

    def attend_to_prefix(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        for cache, rows in zip(self.cache[2 * layer : 2 * layer + 2], (key, value), strict=True):
            split = split_heads(rows, self.heads, self.head_size)
            self.updated.append(scatter(cache, self.slots, split))
        keys, values = self.updated[-2:]
        return attention(query, keys, values, self.self_bias, self.heads, self.scale)

    def attend_to_passage(self, layer: int, query: Tensor) -> Tensor:
        keys, values = self.memory[2 * layer : 2 * layer + 2]
        return attention(query, keys, values, self.memory_bias, self.heads, self.scale)


class Architecture(nn.Module, ABC):
    """A transformers model's weights, arranged for these graphs."""

    heads: int
    head_size: int
    scale: float
    max_positions: int | None

    @abstractmethod
    def encode(self, input_ids: Tensor) -> Tensor: ...

    @abstractmethod
    def memory_projections(self) -> list[Callable[[Tensor], Tensor]]: ...

    @abstractmethod
    def distance_bias(self) -> Tensor:
        """[heads or 1, n]: self-attention's bias by distance. The last holds from there on."""

    @abstractmethod
    def decode(self, tokens: Tensor, positions: Tensor, state: Pass) -> Tensor: ...

    @abstractmethod
    def logits(self, states: Tensor) -> Tensor: ...


class _Graph(nn.Module):
    def __init__(self, model: Architecture) -> None:
        super().__init__()
        self.model = model


class _Encoder(_Graph):
    def forward(self, input_ids: Tensor) -> Tensor:
        return self.model.encode(input_ids)


class _Memory(_Graph):
    def forward(self, states: Tensor) -> list[Tensor]:
        model = self.model
        return [
            split_heads(project(states), model.heads, model.head_size)
            for project in model.memory_projections()
        ]


class _Decoder(_Graph):
    def __init__(self, model: Architecture) -> None:
        super().__init__(model)
        table = model.distance_bias().detach()
        self.farthest = table.shape[1] - 1
        # Distance -1 marks a slot that is no ancestor, and picks this last column.
        self.table = nn.functional.pad(table, (0, 1), value=HIDDEN)[None]

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        distance: Tensor,
        memory_bias: Tensor,
        slots: Tensor,
        wanted: Tensor,
        cache: list[Tensor],
        memory: list[Tensor],
    ) -> list[Tensor]:
        model = self.model
        self_bias = self.table[:, :, distance.clamp(max=self.farthest)]
        state = Pass(
            model.heads, model.head_size, model.scale, slots, self_bias, memory_bias, cache, memory
        )
        states = model.decode(tokens, positions, state)
        logits = model.logits(states.index_select(1, wanted))
        return [logits.log_softmax(-1).squeeze(0), *state.updated]


def write_graphs(folder: Path, model: Architecture, ranges: Ranges) -> None:
    input_ids = torch.ones(1, 5, dtype=torch.int64)
    with torch.no_grad():
        states = model.encode(input_ids)
        memory = _Memory(model)(states)

    def layers(name: str, axis: str) -> dict[str, dict[int, str]]:
        return {f"{name}.{index}": {2: axis} for index in range(len(memory))}

    by_token = {1: "tokens"}
    write_graph(
        folder,
        "encoder",
        _Encoder(model),
        ranges,
        {"input_ids": input_ids},
        {"input_ids": by_token},
        {"states": by_token},
    )
    write_graph(
        folder,
        "memory",
        _Memory(model),
        ranges,
        {"states": states},
        {"states": by_token},
        layers("memory", "tokens"),
    )
    steps, capacity = 3, 7
    example: dict[str, Tensor | list[Tensor]] = {
        "tokens": torch.ones(1, steps, dtype=torch.int64),
        "positions": torch.zeros(1, steps, dtype=torch.int64),
        "distance": torch.zeros(steps, capacity, dtype=torch.int64),
        "memory_bias": torch.zeros(1, 1, steps, input_ids.shape[1]),
        "slots": torch.zeros(1, model.heads, steps, 3, dtype=torch.int64),
        "wanted": torch.arange(2),
        "cache": [torch.zeros(1, model.heads, capacity, model.head_size) for _ in memory],
        "memory": memory,
    }
    inputs = {
        "tokens": {1: "steps"},
        "positions": {1: "steps"},
        "distance": {0: "steps", 1: "capacity"},
        "memory_bias": {2: "steps", 3: "tokens"},
        "slots": {2: "steps"},
        "wanted": {0: "wanted"},
        **layers("cache", "capacity"),
        **layers("memory", "tokens"),
    }
    outputs = {"log_probs": {0: "wanted"}, **layers("updated", "capacity")}
    write_graph(folder, "decoder", _Decoder(model), ranges, example, inputs, outputs)
