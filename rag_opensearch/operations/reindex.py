"""Building a new version of an index while the old one serves, comparing them, and swapping.

Both share the records and the write tokens, so a revocation or a delete holds in either.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Final, Protocol, runtime_checkable

from rag_opensearch.acl import UNRESTRICTED
from rag_opensearch.errors import (
    ClusterError,
    InputError,
    NotFoundError,
    RegressionError,
    check_instance,
)
from rag_opensearch.ingest.chunking import EmbedderFor
from rag_opensearch.ingest.copying import Copied, copy_missing
from rag_opensearch.models.protocols import Encoder
from rag_opensearch.settings import (
    DEFAULT_INDEX_SETTINGS,
    MAX_QUESTION_LENGTH,
    Chunking,
    IndexSettings,
    Slice,
)
from rag_opensearch.store import Cluster, Layout, Store, index_versions
from rag_opensearch.store.guard import NO_CONSENT, Consent, RefusedError
from rag_opensearch.store.index_versions import SwapCheck
from rag_opensearch.store.layout import check_index_name, missing_index
from rag_opensearch.store.passages import sample_passages
from rag_opensearch.store.records import RecordFeed
from rag_opensearch.store.search import SearchBy, search
from rag_opensearch.text import sentence_spans
from rag_opensearch.types import EncoderIdentity, Hit

_K: Final = 10
_SAMPLES: Final = 50
_MAX_DROP: Final = 0.1
# A sentence is a smaller part of a larger chunk, so a sound change can cost more of these.
_MAX_SAMPLED_DROP: Final = 0.25
_LEAST_LOSS: Final = 3

_MAX_ROUNDS: Final = 8
_MAX_TAKEOVERS: Final = 3
_SHORT_ROUND_SECONDS: Final = 2
COMMIT_SECONDS: Final = 1.0
"""The time left to a writer that began its commit just before a swap was announced."""

CopyProgress = Callable[[Copied], None]


@runtime_checkable
class Question(Protocol):
    """A question to compare on, as `evaluation.read_questions` gives them."""

    @property
    def text(self) -> str: ...
    @property
    def answers(self) -> Sequence[str]: ...
    @property
    def gold(self) -> Sequence[str]: ...


@dataclass(frozen=True)
class IndexSpec:
    """What a reindex is to build."""

    encoder: EncoderIdentity
    chunking: Chunking
    settings: IndexSettings
    encoder_folder: str | None = None


@dataclass(frozen=True)
class Comparison:
    """For how many questions each index has a right passage among its dense top ten."""

    questions: int
    sampled: bool
    """The questions were sentences of the documents, as none were given."""
    before: int
    after: int

    @property
    def worse(self) -> bool:
        allowed = (_MAX_SAMPLED_DROP if self.sampled else _MAX_DROP) * self.questions
        return self.before - self.after > max(allowed, _LEAST_LOSS - 1)


@dataclass(frozen=True)
class ReindexReport:
    index: str
    """The passages index that was built or caught up."""
    serving: bool
    swapped: bool
    """False if it was serving already, or is left to wait."""
    encoder: EncoderIdentity
    chunking: Chunking
    settings: IndexSettings
    copied: Copied
    comparison: Comparison | None = None


def reindex(
    store: Store,
    spec: IndexSpec,
    embedder_for: EmbedderFor,
    compare: Callable[[Layout, Layout], Comparison] | None = None,
    *,
    swap: bool = True,
    part: Slice | None = None,
    progress: CopyProgress | None = None,
) -> ReindexReport:
    """Build `spec` and swap to it. A rerun continues a killed run, even one that had swapped."""
    check_instance(part, Slice, "part")
    old = store.require()
    # An index of release 0.1.0 names no language, and so gets today's analysis.
    settings = spec.settings.over(old.settings).over(DEFAULT_INDEX_SETTINGS)
    if (spec.encoder, spec.chunking, settings) == (old.encoder, old.chunking, old.settings):
        return _finish(store, _CatchUp(store, old, embedder_for, progress=progress))
    folder = spec.encoder_folder or (old.encoder_folder if spec.encoder == old.encoder else None)
    new = index_versions.create_replacement(
        store.cluster, old, spec.encoder, spec.chunking, settings, folder
    )
    work = _CatchUp(store, new, embedder_for, part, progress)
    work.until_close()
    if part is not None:
        return work.report(serving=False)
    comparison = compare(old, new) if compare else None
    if not swap:
        return work.report(serving=False, comparison=comparison)
    if comparison and comparison.worse:
        raise RegressionError(
            f"The new index finds a right passage in its top {_K} for {comparison.after} of "
            f"{comparison.questions} questions, and the old for {comparison.before}, so the old "
            "still serves. Run this again with --force, or remove the new one with --discard."
        )
    _take_over(store, old, work)
    return _finish(store, work, swapped=True, comparison=comparison)


def rollback(
    store: Store, embedder_for: EmbedderFor, progress: CopyProgress | None = None
) -> ReindexReport:
    """Return to the index before the last reindex, with all that has changed since."""
    current = store.require()
    others = index_versions.read_versions(store.cluster, current)
    for previous in others:
        if previous.index == current.replaces:
            work = _CatchUp(store, previous, embedder_for, progress=progress)
            _take_over(store, current, work)
            return _finish(store, work, swapped=True)
    if any(other.replaces == current.index and other.takeover_until for other in others):
        return _finish(store, _CatchUp(store, current, embedder_for, progress=progress))
    raise NotFoundError(
        f"Index {store.name!r} has no earlier index to return to. `reindex` builds any other."
    )


def discard(store: Store, embedder_for: EmbedderFor) -> list[str]:
    """Remove the rollback and any unfinished build. Returns their names."""
    current = store.require()
    if spare := index_versions.read_spares(store.cluster, current):
        # A swap that was killed may have left a document in one of them alone.
        _CatchUp(store, current, embedder_for).round()
        index_versions.discard(store.cluster, current, spare)
    return [each.index for each in spare]


def swap_to(store: Store, other: str, consent: Consent = NO_CONSENT) -> Layout:
    """Point the name at the corpus of `other`, or with its own name, back at its own."""
    check_index_name(other)
    if (new := index_versions.read_own(store.cluster, other)) is None:
        raise missing_index(other)
    old = store.layout()
    if old is not None and old.index == new.index:
        return old
    check = SwapCheck(
        store.cluster, old, new, index_versions.read_former(store.cluster, store.name)
    )
    if not consent.widen:
        check.run()
        check.run()  # The first may have taken long.
    index_versions.point(store.cluster, store.name, old, new)
    if old and not consent.widen:
        try:
            check.run()
        except RefusedError:  # A revocation came just before the swap.
            index_versions.point(store.cluster, store.name, new, old)
            raise
    return store.require()


def check_questions(questions: Sequence[Question] | None) -> None:
    if questions is None:
        return
    if not isinstance(questions, Sequence) or not all(isinstance(q, Question) for q in questions):
        raise InputError("`questions` must be a list of Questions. Read one with `read_questions`.")
    if not any(question.gold or question.answers for question in questions):
        raise InputError("No question has `answers` or `gold` to compare on. Add some.")


def compare(
    cluster: Cluster,
    encoder_of: Callable[[Layout], Encoder],
    questions: Sequence[Question] | None,
    old: Layout,
    new: Layout,
) -> Comparison:
    """Count the questions that each version retrieves a right passage for."""
    given = _sentences(cluster, old) if questions is None else questions
    asked = [question for question in given if question.gold or question.answers]

    def found(layout: Layout) -> int:
        vectors = (encoder_of(layout).encode_questions([each.text])[0] for each in asked)
        direct = replace(layout, name=layout.passages)
        queries = (SearchBy(vector.tolist(), None) for vector in vectors)
        results = (search(cluster, direct, UNRESTRICTED, query, _K, []) for query in queries)
        return sum(_answers(q, result.dense) for q, result in zip(asked, results, strict=True))

    return Comparison(len(asked), questions is None, found(old), found(new))


class _CatchUp:
    """Copies into `target` what only other versions have, a round of changes at a time."""

    def __init__(
        self,
        store: Store,
        target: Layout,
        embedder_for: EmbedderFor,
        part: Slice | None = None,
        progress: CopyProgress | None = None,
    ) -> None:
        self._cluster, self._embedder_for, self._part = store.cluster, embedder_for, part
        self._progress, self._feed = progress, RecordFeed(store.cluster, target)
        self.target, self.copied = target, Copied()

    def round(self) -> int:
        """Copy what changed since the last round. Return the number of documents."""
        before = self.copied.documents
        for records in self._feed.changes():
            mine = [r for r in records if self._part is None or self._part.holds(r.doc_id)]
            self.copied.add(copy_missing(self._cluster, self.target, mine, self._embedder_for))
            if self._progress:
                self._progress(self.copied)
        return self.copied.documents - before

    def until_close(self) -> None:
        for _ in range(_MAX_ROUNDS):
            started = time.monotonic()
            if not self.round() or time.monotonic() - started < _SHORT_ROUND_SECONDS:
                return

    def report(
        self, *, serving: bool, swapped: bool = False, comparison: Comparison | None = None
    ) -> ReindexReport:
        layout = self.target
        built = layout.encoder, layout.chunking, layout.settings
        return ReindexReport(layout.index, serving, swapped, *built, self.copied, comparison)


def _take_over(store: Store, old: Layout, work: _CatchUp) -> None:
    try:
        for _ in range(_MAX_TAKEOVERS):
            work.until_close()
            deadline = time.monotonic() + index_versions.TAKEOVER_SECONDS / 2
            index_versions.announce_takeover(
                store.cluster, work.target, index_versions.TAKEOVER_SECONDS
            )
            time.sleep(COMMIT_SECONDS)
            while work.round() and time.monotonic() < deadline:
                pass
            if time.monotonic() < deadline:
                break
        index_versions.move_names(store.cluster, old, work.target)
    finally:
        # Otherwise it runs out by itself.
        with suppress(ClusterError):
            index_versions.announce_takeover(store.cluster, work.target, 0)


def _finish(
    store: Store, work: _CatchUp, *, swapped: bool = False, comparison: Comparison | None = None
) -> ReindexReport:
    """Take in the last writes, then keep only the index before this one and those after it."""
    work.round()
    serving = work.target
    versions = index_versions.read_versions(store.cluster, serving)
    if any(each.settings.replicas != serving.settings.replicas for each in versions):
        index_versions.replicate_companions(store.cluster, serving)
    outdated = [
        each
        for each in versions
        if each.index not in (serving.index, serving.replaces) and each.replaces != serving.index
    ]
    index_versions.discard(store.cluster, serving, outdated)
    return work.report(serving=True, swapped=swapped, comparison=comparison)


@dataclass(frozen=True)
class _Sentence:
    text: str
    gold: Sequence[str]
    answers: Sequence[str] = ()


def _sentences(cluster: Cluster, layout: Layout) -> list[_Sentence]:
    sentences = []
    for passage in sample_passages(cluster, layout, _SAMPLES):
        text = passage["text"]
        longest = max((text[a:b] for a, b in sentence_spans(text)), key=len, default=text)
        sentences.append(_Sentence(longest[:MAX_QUESTION_LENGTH], [passage["doc_id"]]))
    return sentences


def _answers(question: Question, hits: Sequence[Hit]) -> bool:
    if question.gold:
        return any(hit.doc_id in question.gold for hit in hits)
    return any(each.casefold() in hit.text.casefold() for each in question.answers for hit in hits)
