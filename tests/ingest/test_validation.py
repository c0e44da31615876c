from dataclasses import replace
from datetime import UTC, date, datetime

import pytest

from rag_opensearch.acl import Acl
from rag_opensearch.errors import InputError
from rag_opensearch.ingest.pipeline import batches
from rag_opensearch.ingest.validation import validated
from rag_opensearch.types import Document

GOOD = Document("a", "text", acl=Acl(public=True))
CYCLE = {}
CYCLE["again"] = CYCLE


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"id": ""}, "1 to 1024"),
        ({"id": 7}, "must be text"),
        ({"text": " \n"}, "empty"),
        ({"text": b"bytes"}, "must be text"),
        ({"text": "a\ud800"}, "offset 1"),
        ({"text": "a" * 20_000_001}, "Split"),
        ({"title": None}, "must be text"),
        ({"title": "t" * 5000}, "Shorten"),
        ({"acl": None}, "no ACL"),
        ({"acl": {"public": True}}, "must be an Acl"),
        ({"metadata": []}, "must be an object"),
        ({"metadata": {1: 2}}, "key"),
        ({"metadata": {"a": {"b": [float("inf")]}}}, "'metadata.a.b' must be a finite"),
        ({"metadata": {"a": 10**400}}, "finite"),
        ({"metadata": {"a": {1, 2}}}, "is a set"),
        ({"metadata": {"a": "\ud800"}}, "broken Unicode"),
        ({"metadata": {"a": "x" * 300_000}}, "bytes"),
        ({"metadata": CYCLE}, "nested"),
    ],
)
def test_a_bad_document_is_refused_with_its_cause(fields, cause):
    with pytest.raises(InputError, match=cause):
        validated(replace(GOOD, **fields))


def test_dates_become_iso_strings_and_tuples_lists():
    metadata = {"on": (date(2026, 1, 2), datetime(2026, 1, 2, 3, tzinfo=UTC))}
    expected = {"on": ["2026-01-02", "2026-01-02T03:00:00+00:00"]}
    assert validated(replace(GOOD, metadata=metadata)).metadata == expected


def test_a_generator_may_reuse_its_metadata_object():
    shared = {}
    items = (shared.update(n=n) or replace(GOOD, id=str(n), metadata=shared) for n in range(2))
    [batch] = batches(items)
    assert [each.metadata for each in batch.documents.values()] == [{"n": 0}, {"n": 1}]


@pytest.mark.parametrize("fields", [{"text": "a" * 50_000}, {"metadata": {"a": "a" * 250_000}}])
def test_large_documents_make_small_batches(fields):
    items = (replace(GOOD, id=str(n), **fields) for n in range(40))
    assert max(batch.size for batch in batches(items)) <= 16
