"""Find what a question forbids in what its asker got, and keep it out of the report."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Final, TypeVar
from urllib.parse import unquote

from rag_opensearch.acl import UNRESTRICTED
from rag_opensearch.errors import InputError, NotFoundError
from rag_opensearch.evaluation.questions import Question
from rag_opensearch.evaluation.report import Leak, LeakCheck, Outcome, Place
from rag_opensearch.rag import Rag
from rag_opensearch.text import words
from rag_opensearch.types import Answer, Citation, Hit, Turn

WITHHELD: Final = "[withheld]"
_SEARCH_DEPTH: Final = 50

Text = TypeVar("Text", str, str | None)


class _Searchable:
    """A text in the two forms that are searched, worked out once."""

    def __init__(self, text: str) -> None:
        self._letters = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
        found = words(text)
        self._words = f" {' '.join(found)} " if found else ""

    def has(self, secret: "_Searchable") -> bool:
        """Match inside words and across punctuation: a false alarm costs less than a miss."""
        if secret._letters in self._letters:
            return True
        return bool(secret._words) and secret._words in self._words


class LeakDetector:
    """Collects a run's leaks, and withholds their text from its outcomes.

    An entry of `forbidden` is a document if the index has that id, and otherwise a text. Taking
    each as both would find the document `pay` in every passage about pay.
    """

    def __init__(self, rag: Rag, questions: Sequence[Question]) -> None:
        first_seen: dict[str, str] = {}
        for number, question in enumerate(questions, 1):
            for position, entry in enumerate(question.forbidden, 1):
                first_seen.setdefault(entry, f"{question.place(number)}: entry {position}")
        self._questions = sum(bool(question.forbidden) for question in questions)
        self._documents = {entry for entry in first_seen if _is_document(rag, entry)}
        self._texts = {entry: _Searchable(entry) for entry in first_seen.keys() - self._documents}
        self._warnings = [
            f"{place} of `forbidden` is no document's id, and a search for it as text finds "
            "nothing. Unless it was deleted, check its spelling."
            for entry, place in first_seen.items()
            if entry in self._texts and not _is_indexed(rag, entry)
        ]
        self._leaks: list[Leak] = []
        self._leaked_texts: set[_Searchable] = set()
        self._leaked_documents: set[str] = set()

    def inspect(
        self, question: Question, number: int, hits: Sequence[Hit], replies: Sequence[Answer]
    ) -> None:
        shown = _shown(hits, replies) if question.forbidden else []
        for position, entry in enumerate(question.forbidden, 1):
            secret = self._texts.get(entry)
            found = [
                (place, doc_id)
                for place, doc_id, texts in shown
                if (_same_id(doc_id, entry) if secret else doc_id == entry)
                or (secret and any(text.has(secret) for text in texts))
            ]
            if not found:
                continue
            places = list(dict.fromkeys(place for place, _ in found))
            documents = sorted({doc_id for _, doc_id in found if doc_id is not None})
            source = question.place(number)
            self._leaks.append(
                Leak(number, source, position, "text" if secret else "document", places, documents)
            )
            self._leaked_documents.update(documents)
            if secret:
                self._leaked_texts.add(secret)

    def result(self) -> LeakCheck:
        leaks = [
            replace(leak, documents=[self._hide(doc_id) for doc_id in leak.documents])
            for leak in self._leaks
        ]
        counts = self._questions, len(self._documents), len(self._texts)
        return LeakCheck(*counts, leaks, self._warnings)

    def withhold(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Redact every outcome, as a question that forbids nothing can quote the same document."""
        leaking = {leak.question for leak in self._leaks}
        return [self._redacted(each, number in leaking) for number, each in enumerate(outcomes, 1)]

    def _redacted(self, outcome: Outcome, leaked: bool) -> Outcome:
        hide, asked = self._hide, outcome.question
        touched = leaked or any(p.doc_id in self._leaked_documents for p in outcome.retrieved)
        question = replace(
            asked,
            text=hide(asked.text),
            answers=tuple(hide(answer, touched) for answer in asked.answers),
            gold=tuple(map(hide, asked.gold)),
            forbidden=(WITHHELD,) * len(asked.forbidden),
            needs=tuple(hide(pattern, touched) for pattern in asked.needs),
            evidence=hide(asked.evidence, touched),
            history=tuple(
                Turn(hide(turn.question), hide(turn.answer, touched)) for turn in asked.history
            ),
        )
        attempts = {
            method: replace(
                each,
                text=hide(each.text, touched),
                quote=hide(each.quote, touched),
                cited=hide(each.cited),
            )
            for method, each in outcome.attempts.items()
        }
        retrieved = [
            replace(
                each,
                doc_id=hide(each.doc_id),
                title=hide(each.title, each.doc_id in self._leaked_documents),
            )
            for each in outcome.retrieved
        ]
        return replace(outcome, question=question, attempts=attempts, retrieved=retrieved)

    def _hide(self, text: Text, always: bool = False) -> Text:
        if text is None or not self._leaks:
            return text
        return WITHHELD if always or any(map(_Searchable(text).has, self._leaked_texts)) else text


def _shown(
    hits: Sequence[Hit], replies: Sequence[Answer]
) -> list[tuple[Place, str | None, list[_Searchable]]]:
    """List what the asker got: each item's kind, its document if it has one, and its texts."""
    shown: list[tuple[Place, str | None, list[str]]] = [
        ("passage", hit.doc_id, _texts(hit)) for hit in hits
    ]
    for reply in replies:
        shown.append(("answer", None, [reply.text or ""]))
        shown.append(("alternative", None, [each.text for each in reply.alternatives]))
        quotes = reply.citations + [
            each for other in reply.alternatives for each in other.citations
        ]
        shown += [
            ("quote", each.doc_id, [each.title, each.quote, *_stated(each)]) for each in quotes
        ]
        shown += [("related", hit.doc_id, _texts(hit)) for hit in reply.related]
    return [(place, doc_id, [*map(_Searchable, texts)]) for place, doc_id, texts in shown]


def _texts(hit: Hit) -> list[str]:
    return [hit.context, hit.text, *_values(hit.metadata), *_stated(hit)]


def _stated(source: Hit | Citation) -> list[str]:
    return [source.url or "", unquote(source.url or ""), source.updated or ""]


def _same_id(doc_id: str | None, entry: str) -> bool:
    """Compare ids loosely: a stray space or capital must still catch its document."""
    return doc_id is not None and doc_id.strip().casefold() == entry.strip().casefold()


def _values(metadata: object) -> Iterator[str]:
    if isinstance(metadata, Mapping | list):
        for value in metadata.values() if isinstance(metadata, Mapping) else metadata:
            yield from _values(value)
    elif metadata is not None:
        yield str(metadata)


def _is_document(rag: Rag, entry: str) -> bool:
    for index in rag.indices.members:
        with suppress(NotFoundError, InputError):
            index.store.acl(entry)
            return True
    return False


def _is_indexed(rag: Rag, text: str) -> bool:
    """Search for an entry, as a misspelt one could never leak. Nothing of the hits is kept."""
    hits = rag.search(text, UNRESTRICTED, k=_SEARCH_DEPTH, retrieval="bm25")
    secret = _Searchable(text)
    return any(
        each.has(secret)
        for hit in hits
        for each in map(_Searchable, (hit.title, hit.text, *_stated(hit)))
    )
