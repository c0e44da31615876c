"""Named sets of models, each with the settings that suit them."""

from dataclasses import dataclass, field
from typing import Final

from rag_opensearch.settings import PAPER_CHUNKING, Chunking, Profile
from rag_opensearch.types import Retrieval

NO_RERANKER: Final = "none"


@dataclass(frozen=True, kw_only=True)
class Defaults:
    encoder: str
    reranker: str
    generator: str
    retrieval: Retrieval = "hybrid"
    chunking: Chunking = field(default_factory=Chunking)
    generator_encodes_questions: bool = False
    """The paper's checkpoints hold their own fine-tuned question encoder."""


PROFILES: Final[dict[Profile, Defaults]] = {
    "default": Defaults(
        encoder="intfloat/e5-small-v2",
        reranker="cross-encoder/ms-marco-MiniLM-L6-v2",
        generator="google/flan-t5-base",
    ),
    "paper": Defaults(
        encoder="facebook/dpr-ctx_encoder-single-nq-base",
        reranker=NO_RERANKER,
        generator="facebook/rag-sequence-nq",
        retrieval="dense",
        chunking=PAPER_CHUNKING,
        generator_encodes_questions=True,
    ),
}
