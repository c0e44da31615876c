"""The encoder, reranker and checker: models that give one result for each token sequence."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding

from rag_opensearch.batch import merged
from rag_opensearch.errors import InputError
from rag_opensearch.models.batching import isolated
from rag_opensearch.models.manifest import (
    CheckerManifest,
    EncoderManifest,
    Manifest,
    RerankerManifest,
)
from rag_opensearch.models.onnx.runtime import Runtime, TextTokenizer
from rag_opensearch.models.onnx.session import Spread
from rag_opensearch.models.prefixes import PrefixedEncoder, Prefixes
from rag_opensearch.models.protocols import Passages
from rag_opensearch.types import EncoderIdentity


class OnnxEncoder(PrefixedEncoder):
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self.folder = folder
        self.manifest = manifest = EncoderManifest.read(folder)
        self.name, self.dimension = manifest.name, manifest.dimension
        self.unit_vectors = manifest.unit_vectors
        self.weight = float((manifest.trained or {}).get("weight", 0))
        self.prefixes = self.declared = Prefixes(manifest.query_prefix, manifest.passage_prefix)
        self.model = SequenceModel(folder, manifest, runtime)
        self._tokenizer = self._query_tokenizer = TextTokenizer(folder / "passage.tokenizer.json")
        self.tokenizer = self._tokenizer.raw
        self._query_graph = "passage"
        if "query" in manifest.graphs:
            self._query_graph = "query"
            self._query_tokenizer = TextTokenizer(folder / "query.tokenizer.json")

    @property
    def bare_identity(self) -> EncoderIdentity:
        fingerprint, partner = self.manifest.fingerprint, self.manifest.query_encoder
        return EncoderIdentity(self.name, fingerprint, self.dimension, partner)

    def encode_questions(self, questions: Sequence[str]) -> NDArray[np.float32]:
        return np.array(self.model.run(self._query_graph, [*map(self.question_tokens, questions)]))

    def question_tokens(self, question: str) -> Encoding:
        limit, prefix = self.manifest.max_input_tokens, self.prefixes.query
        return self._query_tokenizer.framed(limit, prefix + question)

    def encode_passages(self, passages: Passages) -> NDArray[np.float32]:
        """One vector for each (title, text)."""
        if not passages:
            return np.empty((0, self.identity.dimension), np.float32)
        return np.array(self.model.run("passage", [self._passage(*each) for each in passages]))

    def room(self, title: str) -> int:
        """How many tokens of text fit beside this title."""
        # A text's first word may split differently when something comes before it.
        margin = 2
        return self.manifest.max_input_tokens - len(self._passage(title, "")) - margin

    def _passage(self, title: str, text: str) -> Encoding:
        limit = self.manifest.max_input_tokens
        title = self._tokenizer.clipped(title, limit // 4)
        if self.manifest.title_as_pair:
            return self._tokenizer.framed(limit, self.prefixes.passage + title, text)
        return self._tokenizer.framed(limit, self.prefixes.passage + titled(title, text))


class OnnxReranker:
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self.manifest = RerankerManifest.read(folder)
        self.name = self.manifest.name
        self.model = SequenceModel(folder, self.manifest, runtime)
        self.tokenizer = TextTokenizer(folder / "tokenizer.json")

    def score(self, question: str, passages: Passages) -> NDArray[np.float32]:
        """One logit for each (title, text)."""
        limit = self.manifest.max_input_tokens
        pairs = [
            self.tokenizer.framed(
                limit, question, titled(self.tokenizer.clipped(title, limit // 8), text)
            )
            for title, text in passages
        ]
        return np.array(self.model.run("score", pairs), np.float32)

    def reads(self, text: str) -> bool:
        return self.tokenizer.reads(text)

    def is_word(self, word: str) -> bool:
        return len(self.tokenizer.raw.encode(word, add_special_tokens=False)) == 1


class OnnxChecker:
    """An inference model. The passage is its premise, and the claim its hypothesis."""

    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self.manifest = CheckerManifest.read(folder)
        self.name = self.manifest.name
        # It is mostly asked about one passage, which takes long.
        self.model = SequenceModel(folder, self.manifest, runtime, "if alone")
        self.tokenizer = TextTokenizer(folder / "tokenizer.json")

    def check(self, claim: str, passages: Passages) -> NDArray[np.float64]:
        hypothesis = self.tokenizer.pieces(claim)
        if (room := self._room(claim)) < self.manifest.max_input_tokens // 4:
            raise InputError(
                "The claim leaves no room for a passage in the checker's input. Shorten it."
            )
        premises = (self.tokenizer.pieces(self._premise(*each), room) for each in passages)
        pairs = [self.tokenizer.raw.post_process(premise, hypothesis) for premise in premises]
        logits = np.array(self.model.run("labels", pairs), np.float64).reshape(-1, 3)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities: NDArray[np.float64] = odds / odds.sum(axis=1, keepdims=True)
        return probabilities

    def reads(self, text: str) -> bool:
        return self.tokenizer.reads(text)

    def fits(self, claim: str, passage: tuple[str, str]) -> bool:
        return len(self.tokenizer.pieces(self._premise(*passage))) <= self._room(claim)

    def _room(self, claim: str) -> int:
        framing: int = self.tokenizer.raw.num_special_tokens_to_add(True)
        return self.manifest.max_input_tokens - framing - len(self.tokenizer.pieces(claim))

    def _premise(self, title: str, text: str) -> str:
        return premise(self.tokenizer.clipped(title, self.manifest.max_input_tokens // 8), text)


def premise(title: str, text: str) -> str:
    return f"{title}: {text}" if title else text


def titled(title: str, text: str) -> str:
    return f"{title}\n{text}" if title else text


class SequenceModel:
    """On a processor each sequence has a pass of its own, so none is padded. A GPU gets batches
    of similar length, from all the questions that are being answered."""

    def __init__(
        self, folder: Path, manifest: Manifest, runtime: Runtime, spread: Spread = "never"
    ) -> None:
        self._sessions = runtime.open(folder, manifest, spread)
        self._batch = runtime.batch
        self._cores, self._spreads = runtime.cores, spread != "never"
        self._merging = {graph: isolated(partial(self._run_all, graph)) for graph in self._sessions}
        # Questions come to their checks one by one, so those wait for each other.
        self._is_last = manifest.role == "checker"

    def run(self, graph: str, sequences: Sequence[Encoding]) -> list[NDArray[np.float32]]:
        if self._batch == 1:
            return self._run(graph, sequences)
        return list(merged(self._merging[graph], sequences, self._is_last))

    def _run_all(self, graph: str, lists: Sequence[Sequence[Encoding]]) -> list[list[Any]]:
        results = iter(self._run(graph, [*chain(*lists)]))
        return [[next(results) for _ in sequences] for sequences in lists]

    def _run(self, graph: str, sequences: Sequence[Encoding]) -> list[NDArray[np.float32]]:
        # Longest first, so that the cores finish together.
        order = sorted(range(len(sequences)), key=lambda index: -len(sequences[index]))
        batches = [
            [sequences[index] for index in order[start : start + self._batch]]
            for start in range(0, len(order), self._batch)
        ]
        passes = self._cores.map(partial(self.run_batch, graph), batches, self._spreads)
        results = list(chain(*passes))
        return [results[index] for index in np.argsort(order)]

    def run_batch(self, graph: str, batch: Sequence[Encoding]) -> NDArray[np.float32]:
        ids, mask, types = np.zeros((3, len(batch), max(map(len, batch))), np.int64)
        for row, encoding in enumerate(batch):
            ids[row, : len(encoding)] = encoding.ids
            mask[row, : len(encoding)] = encoding.attention_mask
            types[row, : len(encoding)] = encoding.type_ids
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        return self._sessions[graph].run(given)
