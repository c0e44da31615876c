"""The words that an encoder expects before a question and before a passage."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from typing import Final, NamedTuple, Self

from rag_opensearch.types import EncoderIdentity


class Prefixes(NamedTuple):
    query: str = ""
    passage: str = ""


_SEARCHING: Final = "Represent this sentence for searching relevant passages: "
_TASK: Final = (
    "Instruct: Given a web search query, retrieve relevant passages that answer the query"
)

EXPORTED: Final = {
    r"\be5-(small|base|large)(?!.*instruct)": Prefixes("query: ", "passage: "),
    r"\bbge-(small|base|large)-en": Prefixes(_SEARCHING),
}
"""Those that an export takes into its fingerprint. One more would refuse the indices that exist."""
_IN_MODEL_CARDS: Final = EXPORTED | {
    r"\b(nomic-embed-text|modernbert-embed)": Prefixes("search_query: ", "search_document: "),
    r"\be5-\S*instruct": Prefixes(f"{_TASK}\nQuery: "),
    r"\bbge-(small|base|large)-zh(?!.*noinstruct)": Prefixes(
        "为这个句子生成表示以用于检索相关文章\N{FULLWIDTH COLON}"
    ),
}


def prefixes_by_name(name: str, known: dict[str, Prefixes] = _IN_MODEL_CARDS) -> Prefixes:
    found = (each for pattern, each in known.items() if re.search(pattern, name, re.IGNORECASE))
    return next(found, Prefixes())


class PrefixedEncoder(ABC):
    """An encoder whose prefixes an index may replace. They are then part of its identity."""

    prefixes: Prefixes
    declared: Prefixes
    """The model's own."""

    @property
    @abstractmethod
    def bare_identity(self) -> EncoderIdentity:
        """With the prefixes that it declares."""

    @property
    def identity(self) -> EncoderIdentity:
        bare = self.bare_identity
        if self.prefixes == self.declared:
            return bare
        pairs = zip(self.prefixes, self.declared, strict=True)
        query, passage = (None if used == own else used for used, own in pairs)
        digest = hashlib.sha256(json.dumps([query, passage]).encode()).hexdigest()[:8]
        fingerprint = f"{bare.fingerprint}.{digest}"
        return replace(bare, fingerprint=fingerprint, query_prefix=query, passage_prefix=passage)

    def for_index(
        self, built: EncoderIdentity | None, query: str | None = None, passage: str | None = None
    ) -> Self:
        """With these prefixes, else those of an index that this model built, else its card's."""
        bare, usual = self.bare_identity, self.declared
        if built is not None and built.model == bare.fingerprint:
            usual = _over(usual, built.query_prefix, built.passage_prefix)
        elif not any(usual):
            usual = prefixes_by_name(bare.name)
        if (wanted := _over(usual, query, passage)) == self.prefixes:
            return self
        other = copy(self)
        other.prefixes = wanted
        return other


def _over(usual: Prefixes, query: str | None, passage: str | None) -> Prefixes:
    return Prefixes(
        usual.query if query is None else query, usual.passage if passage is None else passage
    )
