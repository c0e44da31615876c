"""An attached source's own vectors: reading them, and checking that the encoder made them.

The encoder's measure counts, whatever the field's space type. Nobody tells us which text the
vectors were made from, so the check tries the usual ways.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import EndpointError, InputError
from rag_opensearch.ingest.chunking import PassageEncoder
from rag_opensearch.ingest.vectors import parsed_vector
from rag_opensearch.models.prefixes import PrefixedEncoder
from rag_opensearch.settings import SourceFields
from rag_opensearch.store import Cluster
from rag_opensearch.store.source.documents import SAMPLE, sample_source
from rag_opensearch.store.source.fields import Body, matches, read_document, values_at

Vectors = NDArray[np.float32]

_CHECKED: Final = 12
# As a share of the way from an unrelated text's cosine to 1, since e5 gives any two texts 0.7.
# The right encoder reached 0.86 on a text cut or framed otherwise, and a sibling model 0.75.
_LEAST_AGREEMENT: Final = 0.82
_UNRELATED: Final = "Otters hold hands while they sleep, so that the tide does not part them."
# In characters: about what the smallest and the usual contexts hold.
_SHORT, _LONG = 500, 4000


@dataclass(frozen=True)
class _Case:
    doc_id: str
    vector: Vectors
    passages: Sequence[tuple[str, str]]
    """What may have been encoded, the likeliest first."""


@dataclass(frozen=True)
class SourceVectors:
    fields: SourceFields
    encoder: PassageEncoder

    def read(self, body: Body) -> Vectors:
        """The document's vector, or its chunks' in order. Empty if it has none that can be used."""
        try:
            return self._parsed(body)
        except InputError:
            return np.empty((0, self.encoder.identity.dimension), np.float32)

    def check_source(self, cluster: Cluster) -> int:
        return self.check(sample_source(cluster, self.fields, SAMPLE, self.fields.vector)[1])

    def check(self, sample: Iterable[tuple[str, Body]], least: int = 1) -> int:
        """Refuse another encoder's vectors. Return how many were compared: 0 if under `least`."""
        cases: list[_Case] = []
        faults: list[str] = []
        for doc_id, body in sample:
            try:
                cases += self._case(doc_id, body)
            except InputError as error:
                faults.append(f"In document {doc_id!r}: {error}")
            if len(cases) == _CHECKED:
                break
        if not cases and len(faults) >= least:
            raise InputError(f"The vectors in {self.fields.vector!r} cannot be used. {faults[0]}")
        if len(cases) < least:
            return 0
        (unrelated,) = _unit(self.encoder.encode_passages([("", _UNRELATED)]))
        # A few may be stale, as when a text was edited and its vector was not.
        allowed, wrong = len(cases) // 3, []
        for case in cases:
            wrong += [] if self._agrees(case, unrelated) else [case.doc_id]
            if len(wrong) > allowed:
                raise InputError(
                    f"The encoder {self.encoder.identity.name!r} did not make the vectors in "
                    f"{self.fields.vector!r}: it gives others for at least {len(wrong)} of "
                    f"{len(cases)} sampled documents, such as {wrong[0]!r}. Name their model with "
                    "--encoder or --encoder-endpoint, and the text that it read with --text-field, "
                    "or leave out --vector-field. If the index exists, attach under another name "
                    "and `swap` to it."
                )
        return len(cases)

    def _parsed(self, body: Body) -> Vectors:
        identity = self.encoder.identity
        values = (value for value in matches(body, str(self.fields.vector)) if value)
        rows = [parsed_vector(row, identity) for value in values for row in _rows(value)]
        # Zeros stand in for a vector that is yet to come.
        vectors = np.array([row for row in rows if row.any()]).reshape(-1, identity.dimension)
        with np.errstate(all="ignore"):
            usable = (_unit(vectors) if self.encoder.unit_vectors else vectors).astype(np.float32)
        if not np.isfinite(usable).all():
            raise InputError("The vector is not finite. Encode the document again.")
        return usable

    def _case(self, doc_id: str, body: Body) -> Iterator[_Case]:
        if not len(vectors := self._parsed(body)):
            return
        document = read_document(self.fields, doc_id, body)
        # Of several chunks, the first.
        title, text = document.title, document.text[: len(document.text) // len(vectors)]
        if not text.strip():
            return
        stored = (next(values_at(body, path), None) for path in self.fields.text)
        raw = [each for each in stored if isinstance(each, str)]
        texts = [each[:most] for most in (_LONG, _SHORT) for each in (text, *raw)]
        passages = [(heading, each) for each in texts for heading in ("", title)] + [("", title)]
        usable = [each for each in dict.fromkeys(passages) if each[1].strip()]
        yield _Case(doc_id, _unit(vectors)[0], usable)

    def _agrees(self, case: _Case, unrelated: Vectors) -> bool:
        for encoder in self._with_each_prefix():
            for passage in case.passages:
                try:
                    (fresh,) = _unit(encoder.encode_passages([passage]))
                except EndpointError as error:
                    if error.fault != "failed" or len(passage[1]) <= _SHORT:
                        raise
                    continue  # It may be too long for the server.
                if 1 - fresh @ case.vector <= (1 - _LEAST_AGREEMENT) * (1 - fresh @ unrelated):
                    return True
        return False

    def _with_each_prefix(self) -> Iterator[PassageEncoder]:
        """People leave a passage's prefix out, or give it the question's."""
        yield (encoder := self.encoder)
        if isinstance(encoder, PrefixedEncoder):
            for prefix in sorted({"", encoder.prefixes.query} - {encoder.prefixes.passage}):
                yield encoder.for_index(None, passage=prefix)


def digest_of(vectors: Vectors) -> str:
    return hashlib.sha256(vectors.tobytes()).hexdigest()[:16] if len(vectors) else ""


def _rows(value: object) -> Sequence[object]:
    return value if isinstance(value, list) and isinstance(value[0], list) else [value]


def _unit(vectors: NDArray[np.floating]) -> Vectors:
    unit: Vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return unit
