"""An encoder behind an OpenAI-compatible `/embeddings` API."""

import asyncio
import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from rag_opensearch.errors import EndpointError
from rag_opensearch.models.onnx.encoders import titled
from rag_opensearch.models.openai.client import EMBEDDINGS, Client, event_loop
from rag_opensearch.models.prefixes import PrefixedEncoder, Prefixes
from rag_opensearch.models.protocols import SERVED_ENCODER, Passages
from rag_opensearch.settings import Endpoint
from rag_opensearch.types import EncoderIdentity

# Text Embeddings Inference takes no more in one request.
_BATCH: Final = 32
_TRIAL: Final = "What is the capital of France?"
_SIGNS: Final = 256
_TITLE_CHARACTERS: Final = 200
# The server's tokenizer is unknown. This counts more tokens than most do.
_TOKEN: Final = r"[a-zA-Z]{1,7}|[\p{Latin}\p{Cyrillic}\p{Greek}0-9]{1,2}|\S"


class ServedEncoder(PrefixedEncoder):
    """An index keeps its model's name and the signs of one vector, and never its URL or key."""

    unit_vectors, weight = True, 0.0
    prefixes = declared = Prefixes()

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._client = endpoint, Client(endpoint, EMBEDDINGS)
        self.name = endpoint.model
        self.tokenizer = Tokenizer(models.WordLevel({"": 0}, unk_token=""))
        self.tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_TOKEN), "removed", invert=True)

    @cached_property
    def bare_identity(self) -> EncoderIdentity:
        (vector,) = self._vectors([_TRIAL], self._endpoint.dimensions)
        fingerprint = SERVED_ENCODER + hashlib.sha256(self.name.encode()).hexdigest()[:25]
        signs = np.packbits(vector[:_SIGNS] > 0).tobytes().hex()
        return EncoderIdentity(self.name, fingerprint, len(vector), signs=signs)

    @property
    def dimension(self) -> int:
        return self.bare_identity.dimension

    def room(self, title: str) -> int:
        return 8192

    def encode_questions(self, questions: Sequence[str]) -> NDArray[np.float32]:
        return self._vectors([self.prefixes.query + each for each in questions], self.dimension)

    def encode_passages(self, passages: Passages) -> NDArray[np.float32]:
        if not passages:
            return np.empty((0, self.dimension), np.float32)
        texts = (titled(title[:_TITLE_CHARACTERS], text) for title, text in passages)
        return self._vectors([self.prefixes.passage + each for each in texts], self.dimension)

    def _vectors(self, texts: Sequence[str], dimension: int | None) -> NDArray[np.float32]:
        job = asyncio.run_coroutine_threadsafe(self._all(texts, dimension), event_loop())
        try:
            return np.concatenate(job.result())
        except ExceptionGroup as group:
            if not isinstance(first := group.exceptions[0], EndpointError):
                raise
            failure = EndpointError(str(first), first.fault, "encoder")
        finally:
            job.cancel()
        raise failure  # Anew, as the first one's context holds the server's reply.

    async def _all(self, texts: Sequence[str], dimension: int | None) -> list[NDArray[np.float32]]:
        turns = asyncio.Semaphore(self._endpoint.concurrency)

        async def some(part: Sequence[str]) -> NDArray[np.float32]:
            body: dict[str, Any] = {"model": self.name, "input": part, "encoding_format": "float"}
            if self._endpoint.dimensions:
                body["dimensions"] = self._endpoint.dimensions
            async with turns:
                with self._client.in_time():
                    reply = await self._client.whole(body)
            return self._parsed(reply, len(part), dimension)

        async with asyncio.TaskGroup() as group:
            starts = range(0, len(texts), _BATCH)
            tasks = [group.create_task(some(texts[at : at + _BATCH])) for at in starts]
        return [task.result() for task in tasks]

    def _parsed(self, reply: Any, count: int, dimension: int | None) -> NDArray[np.float32]:
        try:
            rows = sorted(reply["data"], key=lambda row: row.get("index", 0))
            vectors = np.array([row["embedding"] for row in rows], np.float32)
            lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            raise EndpointError(EMBEDDINGS.unreadable) from None
        shape = (count, dimension or vectors.shape[1])
        if vectors.shape != shape or not (np.isfinite(lengths) & (lengths > 0)).all():
            raise EndpointError(
                f"The endpoint {self._client.url} did not give one vector of {shape[1]} finite "
                "numbers for each text. Check its model, its pooling and the dimensions asked for."
            )
        unit: NDArray[np.float32] = vectors / lengths
        return unit
