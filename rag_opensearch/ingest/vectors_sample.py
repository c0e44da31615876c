"""Whether given vectors are the encoder's own, judged by encoding some passages again."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.tools import PassageEncoder
from rag_opensearch.types import EncodedDocument

MOST_SPREAD: Final = 32
# As a share of the vector's length: a cosine of 0.98. An int8 encoder drifts by up to 0.06.
TOLERANCE: Final = 0.2
# Rows that are the same to within rounding cannot be out of step.
ROUNDING: Final = 0.01


class Sample:
    """Passages at even steps through a stream of unknown length, its last, and marked ones."""

    def __init__(self) -> None:
        self._spread: dict[int, EncodedDocument] = {}
        self._marked: dict[int, EncodedDocument] = {}
        self._last: dict[int, EncodedDocument] = {}
        self._seen, self._step = 0, 1

    def offer(self, document: EncodedDocument, marked: bool) -> None:
        self._last = {self._seen: document}
        if marked:
            self._marked |= self._last
        if self._seen % self._step == 0:
            self._spread |= self._last
        if len(self._spread) > MOST_SPREAD:
            self._step *= 2
            self._spread = {n: each for n, each in self._spread.items() if n % self._step == 0}
        self._seen += 1

    def documents(self) -> list[EncodedDocument]:
        chosen = self._spread | self._marked | self._last
        return [chosen[number] for number in sorted(chosen)]


def check_against(encoder: PassageEncoder, documents: Sequence[EncodedDocument]) -> None:
    fresh = encoder.encode_passages([(each.title, each.text) for each in documents])
    given = np.array([each.vector for each in documents], np.float64)
    lengths = np.linalg.norm(fresh, axis=1)
    # distances[i, j]: from the vector given for passage i to the fresh one of passage j.
    distances = np.array([np.linalg.norm(fresh - vector, axis=1) / lengths for vector in given])
    own = distances.diagonal()
    wrong = own > TOLERANCE
    # Where all texts are alike, a neighbour's vector is within the tolerance too.
    if not wrong.any() and (astray := own > distances.min(axis=1) + ROUNDING).mean() > 1 / 3:
        wrong = astray
    if not wrong.any():
        return
    cosines = (given * fresh).sum(axis=1) / (np.linalg.norm(given, axis=1) * lengths)
    if (own > TOLERANCE).any() and cosines.min() > 1 - TOLERANCE**2 / 2:
        remedy = "They differ in length only: normalise them just as the encoder does."
    elif wrong[0]:
        remedy = (
            "Name their model with --encoder, and check that it was given the same titles and "
            "prefix, and that rows and files are in the same order."
        )
    else:
        remedy = "Those before it agree: check that rows and files are in the same order."
    raise InputError(
        f"{wrong.sum()} of {len(documents)} sampled vectors are not what the encoder "
        f"{encoder.identity.name!r} gives for their passages, the first at "
        f"{documents[int(wrong.argmax())].source}. {remedy} Nothing was stored; --no-verify skips "
        "this check."
    )
