"""A cross-encoder that scores how well a passage answers a question."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.models.batches import SequenceModel
from rag_opensearch.models.encoder import titled
from rag_opensearch.models.manifest import RerankerManifest
from rag_opensearch.models.runtime import Runtime
from rag_opensearch.models.tokens import TextTokenizer


class Reranker:
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self.manifest = RerankerManifest.read(folder)
        self.model = SequenceModel(folder, self.manifest, runtime)
        self.tokenizer = TextTokenizer(folder / "tokenizer.json")

    def score(self, question: str, passages: Sequence[tuple[str, str]]) -> NDArray[np.float32]:
        """One logit for each (title, text)."""
        if not passages:
            return np.empty(0, np.float32)
        limit = self.manifest.max_input_tokens
        pairs = [
            self.tokenizer.framed(
                limit, question, titled(self.tokenizer.clipped(title, limit // 8), text)
            )
            for title, text in passages
        ]
        return self.model.run("score", pairs)
