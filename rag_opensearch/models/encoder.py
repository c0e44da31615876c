"""Questions and passages as vectors whose inner product is their similarity."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding

from rag_opensearch.models.batches import SequenceModel
from rag_opensearch.models.manifest import EncoderManifest
from rag_opensearch.models.runtime import Runtime
from rag_opensearch.models.tokens import TextTokenizer
from rag_opensearch.types import EncoderIdentity


def titled(title: str, text: str) -> str:
    return f"{title}\n{text}" if title else text


class Encoder:
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self.folder = folder
        self.manifest = manifest = EncoderManifest.read(folder)
        self.weight = float((manifest.trained or {}).get("weight", 0))
        """How much its own prior counts beside a reranker's. 0 unless it was trained."""
        self.identity = EncoderIdentity(
            manifest.name, manifest.fingerprint, manifest.dimension, manifest.query_encoder
        )
        self.model = SequenceModel(folder, manifest, runtime)
        self.tokenizer = self._query_tokenizer = TextTokenizer(folder / "passage.tokenizer.json")
        self._query_graph = "passage"
        if "query" in manifest.graphs:
            self._query_graph = "query"
            self._query_tokenizer = TextTokenizer(folder / "query.tokenizer.json")

    def encode_questions(self, questions: Sequence[str]) -> NDArray[np.float32]:
        return self.model.run(self._query_graph, list(map(self.question_tokens, questions)))

    def question_tokens(self, question: str) -> Encoding:
        limit, prefix = self.manifest.max_input_tokens, self.manifest.query_prefix
        return self._query_tokenizer.framed(limit, prefix + question)

    def encode_passages(self, passages: Sequence[tuple[str, str]]) -> NDArray[np.float32]:
        """One vector for each (title, text)."""
        if not passages:
            return np.empty((0, self.identity.dimension), np.float32)
        return self.model.run("passage", [self._passage(title, text) for title, text in passages])

    def room(self, title: str) -> int:
        """How many tokens of text fit beside this title."""
        # A text's first word may split differently when something comes before it.
        margin = 2
        return self.manifest.max_input_tokens - len(self._passage(title, "")) - margin

    def _passage(self, title: str, text: str) -> Encoding:
        limit = self.manifest.max_input_tokens
        title = self.tokenizer.clipped(title, limit // 4)
        if self.manifest.title_as_pair:
            return self.tokenizer.framed(limit, title, text)
        return self.tokenizer.framed(limit, self.manifest.passage_prefix + titled(title, text))
