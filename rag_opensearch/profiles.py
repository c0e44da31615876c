"""Named sets of models, each with the settings that suit them."""

from dataclasses import dataclass, field, replace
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


_DEFAULT: Final = Defaults(
    encoder="intfloat/e5-small-v2",
    reranker="cross-encoder/ms-marco-MiniLM-L6-v2",
    generator="google/flan-t5-base",
)

PROFILES: Final[dict[Profile, Defaults]] = {
    "fast": replace(_DEFAULT, generator="google/flan-t5-small"),
    "default": _DEFAULT,
    "accurate": replace(_DEFAULT, generator="google/flan-t5-large"),
    "multilingual": replace(
        _DEFAULT,
        encoder="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        reranker="cross-encoder/mmarco-mMiniLMv2-L12-H384-v1",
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
