import threading
from datetime import date

import numpy as np
import pytest

from rag_opensearch.errors import ModelError
from rag_opensearch.ingest import pipeline
from rag_opensearch.store import bulk
from rag_opensearch.types import EncodedDocument, Failure, IngestError, IngestReport, Place
from tests.support.store import ANN, BOB, HR, LEGAL, doc, lines, split_lines


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_ITEMS", 2)
    monkeypatch.setattr(pipeline, "MAX_GROWTH", 1)


def run(site, items, progress=None):
    return pipeline.Ingestion.with_encoder(site.store, site.encoder, split_lines).store(
        items, progress
    )


def test_unchanged_documents_and_acl_changes_cost_no_encoding(site):
    documents = [doc("a", lines("a", 2), HR), doc("b", acl=HR, metadata={"x": 1, "y": 2})]
    assert site.ingest(*documents) == IngestReport(written=2, passages=3)
    before = site.search(ANN).dense
    assert site.ingest(*documents) == IngestReport(unchanged=2)
    moved = [doc("a", lines("a", 2), LEGAL), doc("b", acl=LEGAL, metadata={"y": 2, "x": 1})]
    assert site.ingest(*moved) == IngestReport(acl_changed=2)
    assert len(site.encoder.calls) == 1
    assert site.search(BOB).dense == before
    assert site.search(BOB, k=3).dense == before
    assert site.ids(ANN) == set()


def test_only_passages_whose_context_or_text_changed_are_encoded_again(site):
    def given(*texts, **fields):
        site.encoder.calls.clear()
        site.ingest(doc("a", "\n".join(texts), **fields))
        for each in site.stored():
            assert np.allclose(each["vector"], site.encoder.vector(each["text"]))
        return [pair for call in site.encoder.calls for pair in call]

    assert len(given("one", "two", "three")) == 3
    assert given("zero", "three", "one") == [("", "zero")]
    assert given("zero", "three", "one", metadata={"year": 2026}) == []
    assert given("zero", "one", places=[Place(0, page=2), Place(5, heading="H")]) == [("H", "one")]
    assert given("zero", "one", title="T") == [("T", "zero"), ("T", "one")]


def test_an_imported_vector_is_neither_kept_nor_overruled(site):
    imported = EncodedDocument(**vars(doc("a", "one")), vector=np.ones(16, np.float32))
    site.ingest(doc("a", "one\ntwo"))
    site.ingest(imported)
    assert [each["vector"] for each in site.stored()] == [[1] * 16]
    site.ingest(doc("a", "one\ntwo"))
    assert site.encoder.calls == [[("", "one"), ("", "two")]] * 2


def test_a_new_title_text_or_metadata_is_a_new_revision(site):
    revisions = set()
    for fields in ({}, {"title": "T"}, {"text": "leave"}, {"metadata": {"on": date(2026, 1, 2)}}):
        assert site.ingest(doc("a", **fields)).written == 1
        [hit] = site.search().dense
        revisions.add(hit.revision)
    assert len(revisions) == 4
    assert hit.metadata == {"on": "2026-01-02"}


def test_a_rewrite_from_eight_passages_to_three_leaves_three(site):
    site.client.indices.put_settings(index=site.name, body={"refresh_interval": "-1"})
    site.ingest(doc("a", lines("old", 8)))
    site.ingest(doc("a", lines("new", 3)))
    assert site.texts() == lines("new", 3)
    assert len(site.stored()) == 3


def test_the_last_of_a_repeated_id_wins_within_and_across_batches(site, small_batches):
    site.ingest(*(doc(id, f"leave {n}") for n, id in enumerate("aabacab")))
    assert site.hits() == [("a", "leave 5"), ("b", "leave 6"), ("c", "leave 4")]
    assert len(site.stored()) == 3


def test_good_documents_are_stored_and_bad_ones_named(site):
    unread = [Failure(f"rows.jsonl:{n}", "Not JSON.") for n in range(300)]
    with pytest.raises(IngestError) as raised:
        site.ingest(doc("a", acl=None, source="x.jsonl:3"), doc("b", " "), {}, *unread, doc("c"))
    report = raised.value.report
    assert (report.written, report.failed, len(report.failures)) == (1, 303, 100)
    sources = [failure.source for failure in report.failures[:4]]
    assert sources == ["x.jsonl:3", "document 'b'", "item 3", "rows.jsonl:0"]
    assert site.ids() == {"c"}


def test_what_came_before_an_iterators_exception_is_stored(site, small_batches):
    def items():
        yield from (doc("a"), doc("b"), doc("c"))
        raise OSError("the disk went away")

    with pytest.raises(OSError, match="went away"):
        run(site, items())
    assert site.ids() == {"a", "b", "c"}


def test_the_stream_is_read_no_further_than_two_batches_ahead(site, small_batches):
    read, seen = [], []
    items = (read.append(n) or doc(f"d{n}") for n in range(10))
    run(site, items, lambda report: seen.append((report.written, len(read))))
    assert seen == [(2, 4), (4, 6), (6, 8), (8, 10), (10, 10)]


def test_one_batch_is_encoded_while_the_last_is_written(site, small_batches):
    encode, both = site.encoder.encode_passages, threading.Barrier(2, timeout=60)

    def encode_passages(passages):
        if site.encoder.calls:
            both.wait()
        return encode(passages)

    site.encoder.encode_passages = encode_passages
    site.before(lambda request: request.is_bulk_to("passages"), both.wait)
    assert site.ingest(doc("a"), doc("b"), doc("c")).written == 3


def test_a_long_document_goes_in_bounded_parts_and_appears_at_once(site, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_PASSAGES", 10)
    monkeypatch.setattr(bulk, "MAX_REQUEST_BYTES", 2000)
    sizes, seen, reader = [], [], site.another()
    site.hook = lambda request, send: (sizes.append(len(request.body or "")), send())[1]
    site.ingest(
        doc("a", lines("a", 25)),
        progress=lambda report: seen.append((report.passages, len(reader.hits()))),
    )
    assert [len(call) for call in site.encoder.calls] == [10, 10, 5]
    assert seen == [(10, 0), (20, 0), (25, 25)]
    assert max(sizes) <= 2000


def test_vectors_are_stored_to_the_last_bit(site):
    vector = np.random.default_rng(0).normal(size=16) * 10.0 ** np.arange(-12, 4)
    site.encoder.encode_passages = lambda passages: vector[None].astype(np.float32)
    site.ingest(doc("a"))
    site.store.set_acl("a", HR)
    assert np.array_equal(np.float32(site.stored()[0]["vector"]), np.float32(vector))


def test_an_encoder_that_gives_no_numbers_stores_nothing(site):
    with pytest.raises(ModelError, match="finite"):
        site.ingest(doc("a", "= nan"))
    assert site.stored() == []
