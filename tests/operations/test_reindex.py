"""A reindex and a rollback keep every write and every revocation."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from rag_opensearch import UNRESTRICTED, EncodedDocument, IndexSettings, IngestError, Slice
from rag_opensearch.errors import (
    ConflictError,
    IncompatibleIndexError,
    NotFoundError,
    RegressionError,
)
from rag_opensearch.ingest.pipeline import Ingestion
from rag_opensearch.operations import reindex
from rag_opensearch.operations.reindex import Comparison
from rag_opensearch.store.layout import definition
from tests.support.operations import BY_LINE, BY_PAIR, Corpus, counts
from tests.support.store import (
    ANN,
    BOB,
    HR,
    LEGAL,
    PUBLIC,
    Crash,
    HashEncoder,
    doc,
    lines,
)

TEXT = "leave one\nleave two\nleave three\nleave four"


def swaps(request):
    return request.endpoint == "_aliases"


def writes_passages(request):
    return request.is_bulk_to("passages")


def commits(request):
    return request.is_bulk_to("records")


def passages_indices(site):
    return [index for index in site.indices() if "~passages~" in index]


def test_a_new_chunking_quotes_the_text_as_it_was_given(corpus):
    corpus.ingest(doc("a", TEXT, title="Leave", metadata={"year": 2026}))
    before = corpus.search().dense[0]
    report = corpus.reindex("wide", BY_PAIR)
    assert (report.swapped, report.copied.documents, report.copied.passages) == (True, 1, 2)
    hits = corpus.search(filter={"term": {"metadata.year": 2026}}).dense
    assert sorted(hit.text for hit in hits) == ["leave one\nleave two", "leave three\nleave four"]
    for hit in hits:
        assert TEXT[hit.start : hit.end] == hit.text
        assert (hit.title, hit.revision) == (before.title, before.revision)
    assert corpus.store.counts(UNRESTRICTED).passages == 2
    assert corpus.ingest(doc("a", TEXT, title="Leave", metadata={"year": 2026})).unchanged == 1


def test_new_shards_cost_no_encoding(corpus):
    corpus.ingest(doc("a", TEXT))
    before = corpus.search().dense
    corpus.encoded()
    corpus.reindex("hash", settings=IndexSettings(shards=2, replicas=0))
    assert (corpus.search().dense, corpus.encoded()) == (before, [])
    [settings] = corpus.client.indices.get_settings(index=corpus.name).values()
    assert settings["settings"]["index"]["number_of_shards"] == "2"


@pytest.mark.parametrize("moment", [writes_passages, lambda r: r.endpoint == "_mapping" and r.body])
def test_changes_during_the_build_are_in_the_new_index(corpus, moment):
    corpus.ingest(*(doc(id, f"leave {id}", HR) for id in "abcd"))
    other = corpus.another()

    def change():
        other.store.set_acl("a", LEGAL)
        other.store.delete("b")
        other.ingest(doc("c", "leave anew", HR), doc("e", "leave e", HR))

    corpus.before(moment, change)
    corpus.reindex()
    assert corpus.hits(ANN) == [("c", "leave anew"), ("d", "leave d"), ("e", "leave e")]
    assert corpus.ids(BOB) == {"a"}
    assert corpus.all_texts() == sorted(2 * ["leave a", "leave anew", "leave d", "leave e"])


def test_a_write_at_the_moment_of_the_swap_is_searchable_when_it_returns(corpus):
    corpus.ingest(doc("a"))
    writer, waiting, futures = corpus.another(), Event(), []

    def note_start(request, send):
        reply = send()
        if "~passages~*" in request.url:
            waiting.set()
        return reply

    def write_and_read():
        writer.hook = note_start
        writer.ingest(doc("late"))
        return writer.store.require().encoder.name, writer.ids()

    with ThreadPoolExecutor(1) as thread:

        def start_writing():
            futures.append(thread.submit(write_and_read))
            waiting.wait(30)
            # Dying here leaves the writer to finish its own work.
            corpus.crash_before(lambda request: not swaps(request))

        corpus.before(swaps, start_writing)
        with pytest.raises(Crash):
            corpus.reindex()
        assert futures[0].result() == ("wide", {"a", "late"})


def test_a_document_replaced_across_a_swap_is_never_absent(corpus):
    corpus.ingest(doc("a", "leave old"))
    other = corpus.another()

    def swap_then_die_after_the_commit():
        other.reindex()
        corpus.before(commits, lambda: corpus.crash_before(lambda request: True))

    corpus.before(writes_passages, swap_then_die_after_the_commit)
    with pytest.raises(Crash):
        corpus.ingest(doc("a", "leave new"))
    assert other.hits() == [("a", "leave new")]


def test_a_swap_between_a_writers_last_look_and_its_commit_loses_nothing(corpus):
    corpus.ingest(doc("a", "leave old"))
    corpus.before(commits, corpus.another().reindex)
    corpus.ingest(doc("a", "leave new"))
    assert corpus.hits() == [("a", "leave new")]


def test_an_ingest_that_began_before_the_swap_undoes_no_revocation(corpus):
    corpus.ingest(doc("a", acl=HR))
    other = corpus.another()

    def revoke():
        other.store.set_acl("b", LEGAL)

    def swap_then_revoke_after_the_commit():
        other.reindex()
        corpus.before(commits, lambda: corpus.before(lambda request: True, revoke))

    corpus.before(writes_passages, swap_then_revoke_after_the_commit)
    assert corpus.ingest(doc("b", "leave b", HR)).written == 1
    assert (corpus.ids(ANN), corpus.ids(BOB)) == ({"a"}, {"b"})


def test_a_rollback_keeps_what_changed_since_and_can_be_undone_cheaply(corpus):
    corpus.ingest(*(doc(id, f"leave {id}", HR) for id in "abc"))
    with pytest.raises(NotFoundError, match="no earlier index"):
        corpus.rollback()
    corpus.reindex("wide", BY_PAIR)
    corpus.store.set_acl("a", LEGAL)
    corpus.store.delete("b")
    corpus.ingest(doc("d", TEXT, HR))
    assert "leave b" not in corpus.all_texts()

    assert corpus.rollback().encoder.name == "hash"
    assert (corpus.ids(ANN), corpus.ids(BOB)) == ({"c", "d"}, {"a"})
    assert corpus.store.counts(ANN).passages == 5
    assert not corpus.rollback().swapped
    corpus.encoded()
    assert corpus.reindex("wide", BY_PAIR).swapped
    assert corpus.encoded() == []


def test_only_one_rollback_is_kept_and_discard_removes_it(corpus):
    corpus.ingest(doc("a"))
    kept = corpus.reindex("wide").index
    newest = corpus.reindex("wide", BY_PAIR).index
    assert passages_indices(corpus) == sorted([kept, newest])
    assert reindex.discard(corpus.store, corpus.embedder) == [kept]
    assert (passages_indices(corpus), corpus.ids()) == ([newest], {"a"})
    corpus.store.drop()
    assert corpus.indices() == []


def test_slices_build_and_a_last_run_swaps(corpus):
    corpus.ingest(*(doc(f"d{n}", f"leave {n}") for n in range(20)))
    corpus.encoded()
    shares = [corpus.reindex(part=Slice(n, 2)) for n in (1, 2)]
    assert not any(share.serving for share in shares)
    assert corpus.store.require().encoder.name == "hash"
    last = corpus.reindex()
    assert (last.swapped, last.copied.documents, len(corpus.encoded())) == (True, 0, 20)


def test_a_worse_index_is_not_swapped_in(corpus):
    corpus.ingest(doc("a"))
    with pytest.raises(RegressionError, match="for 30 of 50 questions, and the old for 40"):
        corpus.reindex(compare=lambda old, new: Comparison(50, False, 40, 30))
    assert corpus.store.require().encoder.name == "hash"
    assert corpus.reindex(compare=lambda old, new: Comparison(50, False, 40, 36)).swapped


def test_of_two_reindexes_the_later_swap_is_refused(corpus):
    corpus.ingest(doc("a"))
    other = corpus.another()
    corpus.before(swaps, lambda: other.reindex("hash", BY_PAIR))
    with pytest.raises(ConflictError, match="moved or dropped"):
        corpus.reindex()
    assert (corpus.store.require().chunking, corpus.ids()) == (BY_PAIR, {"a"})


def test_an_attached_index_is_reindexed_and_goes_on_following(attached):
    attached.put_many("abc")
    attached.sync()
    attached.put("a", "leave a", ["legal"])
    attached.reindex()
    assert attached.ids(ANN) == {"b", "c"}
    attached.put("d", "leave d")
    assert counts(attached.sync()) == (1, 1, 0)
    attached.remove("b")
    attached.rollback()
    assert (attached.ids(ANN), attached.ids(BOB)) == ({"c", "d"}, {"a"})


def create_as_first_released(site):
    """Format 1 before it had `total`, `gap`, `old_cuts`, `origin` and the later `_meta` keys."""
    passages, records = definition("passages"), definition("records")
    for field in ("total", "gap", "old_cuts"):
        del passages["mappings"]["properties"][field]
    del records["mappings"]["properties"]["origin"]
    passages["mappings"]["properties"]["vector"]["dimension"] = 16
    meta = {"format": 1, "name": site.name}
    records["mappings"]["_meta"] = {"rag_opensearch": meta}
    passages["mappings"]["_meta"] = {
        "rag_opensearch": meta
        | {
            "records": f"{site.name}~records~0~alias",
            "encoder": {"name": "hash", "fingerprint": "hash-print", "dimension": 16},
            "chunking": {"unit": "sentences", "size": 256},
        }
    }
    passages["aliases"] = {site.name: {"is_write_index": True}, f"{site.name}~passages~0~alias": {}}
    records["aliases"] = {f"{site.name}~records~0~alias": {}}
    site.client.indices.create(index=f"{site.name}~passages~0", body=passages)
    site.client.indices.create(index=f"{site.name}~records~0", body=records)
    return site.create()


def test_an_index_without_gaps_keeps_its_cuts_until_it_is_ingested_again(
    opensearch_url, index_name
):
    site = create_as_first_released(Corpus(opensearch_url, index_name))
    documents = [doc("a", TEXT), doc("b", "leave b")]
    site.ingest(*documents)
    assert site.ingest(*documents).unchanged == 2
    before = site.hits()

    assert site.reindex("wide", BY_PAIR).copied.old_cuts == 1
    assert site.hits() == before
    assert site.ingest(*documents).written == 1
    assert len(site.hits()) == 3
    assert site.rollback().chunking == BY_LINE
    assert site.hits() == before


def test_a_document_that_lost_passages_is_reported_and_ingest_restores_it(corpus):
    documents = [doc("a", lines("a", 3)), doc("b")]
    corpus.ingest(*documents)
    lost = {"query": {"match_phrase": {"text": "leave a 1"}}}
    corpus.client.delete_by_query(index=corpus.name, body=lost, refresh=True)
    assert corpus.reindex().copied.missing == 1
    corpus.before(commits, lambda: corpus.another().store.set_acl("a", PUBLIC))
    with pytest.raises(IngestError, match="Another writer"):
        corpus.ingest(*documents)
    assert corpus.ingest(*documents).written == 1
    assert len(corpus.hits()) == 4


def test_a_name_swaps_between_corpora_and_follows_their_reindexes(corpus):
    corpus.ingest(doc("own"))
    other = corpus.another(f"{corpus.name}-2026").create()
    other.ingest(doc("borrowed"))
    reindex.swap_to(corpus.store, other.name)
    assert corpus.ids() == {"borrowed"}
    other.reindex()
    assert (corpus.store.require().encoder.name, corpus.ids()) == ("wide", {"borrowed"})
    with pytest.raises(NotFoundError, match="no index"):
        reindex.swap_to(corpus.store, f"{corpus.name}-typo")
    reindex.swap_to(corpus.store, corpus.name)
    assert corpus.ids() == {"own"}
    corpus.store.drop()
    assert other.ids() == {"borrowed"}


def test_discard_spares_an_index_that_was_swapped_in_meanwhile(corpus):
    corpus.ingest(doc("a"))
    corpus.reindex(swap=False)
    corpus.before(swaps, corpus.another().reindex)
    with pytest.raises(ConflictError, match="moved or dropped"):
        reindex.discard(corpus.store, corpus.embedder)
    assert (corpus.store.require().encoder.name, corpus.ids()) == ("wide", {"a"})


def test_an_ingest_outlasts_the_index_that_it_began_in(corpus):
    other = corpus.another()

    def documents():
        other.reindex()
        reindex.discard(other.store, other.embedder)
        yield doc("a")

    Ingestion(corpus.cluster, corpus.store.require(), corpus.embedder).store(documents())
    assert corpus.ids() == {"a"}


def test_the_records_replicas_follow_a_swap_and_its_rollback(corpus):
    def expansion():
        [found] = corpus.client.indices.get_settings(index=corpus.store.require().records).values()
        return found["settings"]["index"]["auto_expand_replicas"]

    corpus.reindex("hash", settings=IndexSettings(replicas=0))
    assert expansion() == "false"
    corpus.rollback()
    assert expansion() == "0-1"


def test_precomputed_vectors_do_not_follow_a_swap_to_another_encoder(corpus):
    corpus.encoders["twin"] = HashEncoder("twin")
    ingestion = Ingestion(corpus.cluster, corpus.store.require(), corpus.embedder)
    corpus.reindex("twin")
    with pytest.raises(IncompatibleIndexError, match="'twin'"):
        ingestion.store([EncodedDocument("a", "leave", acl=PUBLIC, vector=[1.0] * 16)])
