"""Runs a graph that gives one result for each of many token sequences."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Final

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding

from rag_opensearch.models.manifest import Manifest
from rag_opensearch.models.runtime import Runtime

_CUDA_BATCH: Final = 32


class SequenceModel:
    """On a processor each sequence runs alone on one core: no padding, and no waiting at
    every operator for the other cores. A GPU gets batches of similar length."""

    def __init__(self, folder: Path, manifest: Manifest, runtime: Runtime) -> None:
        self._sessions, self.precisions = runtime.open(folder, manifest, threads=1)
        self._batch = _CUDA_BATCH if runtime.device == "cuda" else 1
        self._threads = runtime.threads

    def run(self, graph: str, sequences: Sequence[Encoding]) -> NDArray[np.float32]:
        if len(sequences) == 1:
            return self.run_batch(graph, sequences)
        # Longest first, so that the cores finish together.
        order = sorted(range(len(sequences)), key=lambda index: -len(sequences[index]))
        batches = [
            [sequences[index] for index in order[start : start + self._batch]]
            for start in range(0, len(order), self._batch)
        ]
        with ThreadPoolExecutor(self._threads) as pool:
            results = list(pool.map(lambda batch: self.run_batch(graph, batch), batches))
        return np.concatenate(results)[np.argsort(order)]

    def run_batch(self, graph: str, batch: Sequence[Encoding]) -> NDArray[np.float32]:
        ids, mask, types = np.zeros((3, len(batch), max(map(len, batch))), np.int64)
        for row, encoding in enumerate(batch):
            ids[row, : len(encoding)] = encoding.ids
            mask[row, : len(encoding)] = encoding.attention_mask
            types[row, : len(encoding)] = encoding.type_ids
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        session = self._sessions[graph]
        feeds = {wanted.name: given[wanted.name] for wanted in session.get_inputs()}
        result: NDArray[np.float32] = session.run(None, feeds)[0]
        return result
