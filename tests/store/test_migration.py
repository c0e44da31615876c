"""The older formats, as they are parsed. `tests/released` opens whole indices of them."""

from dataclasses import replace

import pytest

from rag_opensearch.acl import Acl
from rag_opensearch.errors import IncompatibleIndexError
from rag_opensearch.settings import Chunking, SourceFields
from rag_opensearch.store.layout import META_KEY, Layout, definition, parse_layout
from rag_opensearch.store.migration import ADDED_FIELDS, FORMAT, fit_record, migrate_meta
from rag_opensearch.store.permissions import acl_source
from rag_opensearch.store.records import DELETE, parse_record
from rag_opensearch.types import Filing
from tests.support.store import HR, HashEncoder

INGESTED = Layout("a", "a~passages~0", "a~records~0~alias", HashEncoder().identity, Chunking())
ATTACHED = replace(INGESTED, source=SourceFields("wiki", text="body", all_public=True))
HOLD_FIELDS = frozenset({"filing", "hold", "hidden"})
STORED = {"doc_id": "d", "revision": "r", "generation": 1, "acl": acl_source(HR), "deleted": False}
FILE = {"file": "/d.txt", "file_stamp": "s", "own_acl": False}


def parsed(meta, without=()):
    properties = definition("passages")["mappings"]["properties"]
    kept = {name: body for name, body in properties.items() if name not in without}
    return parse_layout("a", "a~passages~0", {"_meta": {META_KEY: meta}, "properties": kept})


def record(source):
    return parse_record("d", {"_source": source, "_seq_no": 0, "_primary_term": 1})


@pytest.mark.parametrize(("layout", "old_format"), [(INGESTED, 1), (ATTACHED, 2)])
def test_one_format_is_written_and_an_older_one_reads_the_same(layout, old_format):
    old = layout.meta | {"format": old_format}
    assert layout.meta["format"] == FORMAT
    assert migrate_meta(old) == migrate_meta(old | {"records_format": 2}) == layout.meta
    assert parsed(old) == parsed(layout.meta) == layout
    assert parsed(old).stored_format == old_format


@pytest.mark.parametrize(
    "meta",
    [
        ATTACHED.meta | {"format": 2, "source": None},
        ATTACHED.meta | {"source": {}},
        {key: value for key, value in ATTACHED.meta.items() if key != "source"},
    ],
)
def test_an_index_that_lost_its_source_is_not_taken_for_an_ingested_one(meta):
    with pytest.raises(IncompatibleIndexError, match="damaged"):
        parsed(meta)


def test_only_an_older_format_has_unmapped_fields():
    first, attached = INGESTED.meta | {"format": 1}, ATTACHED.meta | {"format": 2}
    assert not parsed(INGESTED.meta).unmapped
    assert not parsed(attached | {"records_format": 2}).unmapped
    assert parsed(attached).unmapped == HOLD_FIELDS
    assert parsed(first).unmapped == {*HOLD_FIELDS, "origin"}
    earliest = parsed(first, without=ADDED_FIELDS["passages"])
    assert earliest.unmapped == {*ADDED_FIELDS["passages"], *ADDED_FIELDS["records"]}


def test_an_old_record_may_have_had_its_whole_acl_from_the_options():
    assert record(STORED | FILE).filing == Filing("/d.txt", HR, HR, root="", stamp="s")
    assert record(STORED | FILE | {"deleted": True}).filing.acl == Acl()
    assert record(STORED).filing is None


@pytest.mark.parametrize(
    ("revision", "generation", "hold"), [(None, 2, DELETE), (None, 1, None), ("r", 2, None)]
)
def test_an_old_tombstone_of_a_stored_document_may_be_an_operators(revision, generation, hold):
    assert record({"deleted": True, "revision": revision, "generation": generation}).hold == hold


def test_a_delete_outlasts_a_mapping_without_holds():
    deleted = STORED | FILE | {"deleted": True, "generation": 2, "hold": DELETE, "filing": {}}
    fitted = fit_record(deleted, HOLD_FIELDS)
    assert HOLD_FIELDS.isdisjoint(fitted)
    assert record(fitted).hold == DELETE
    assert fit_record(deleted, frozenset()) == deleted
