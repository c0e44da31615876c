"""Forbidden documents move no hit, no score and no answer."""

import random
from dataclasses import replace

import pytest

from rag_opensearch import Acl, Chunking, IndexSettings, Principal, Rag, read_documents
from rag_opensearch.cli.demo import HANDBOOK
from rag_opensearch.driver import Driver
from rag_opensearch.retrieval.retriever import some_passages
from rag_opensearch.training.data import CandidateSearch
from rag_opensearch.types import Place
from tests.support.operations import Attached
from tests.support.store import HR, LEGAL, Crash, doc

ANN = Principal("ann", ["hr"], "acme")
PERMITTED = [HR, Acl(public=True), Acl(["user:ann"], ["group:legal"], tenant="acme")]
FORBIDDEN = [
    LEGAL,
    Acl(),
    Acl(public=True, tenant="globex"),
    Acl(["group:hr"], ["user:ann"]),
    Acl(public=True, deny=["group:hr"], tenant="acme"),
]
NAMES = ["Abara", "Bruno", "Costa", "Dogan", "Engel", "Fazio", "Gupta", "Haile"]
MEMO = "We will dismiss Abara and Costa."


def some_words(rng, most):
    return " ".join(f"w{int(30 * rng.random() ** 2)}" for _ in range(rng.randint(1, most)))


def some_documents(rng, prefix, count, acls, most_words):
    for n in range(count):
        text = "\n".join(some_words(rng, most_words) for _ in range(rng.randint(1, 3)))
        yield doc(
            f"{n}{prefix}",
            text,
            rng.choice(acls),
            title=rng.choice(["", some_words(rng, 2)]),
            metadata={"odd": n % 2},
            places=rng.choice([[], [Place(0, heading=some_words(rng, 2))]]),
        )


def by_words(site, question, k=10):
    found = site.store.search(ANN, encoder=None, vector=None, text=question, k=k)
    return [hit.doc_id for hit in found.lexical]


@pytest.mark.parametrize("shards", [1, 3])
def test_random_forbidden_documents_change_nothing_that_a_search_finds(blank, shards):
    rng, site = random.Random(shards), blank
    permitted = list(some_documents(rng, "p", 60, PERMITTED, 5))
    # Longer, so that they would move the mean length too. The copies tie with permitted ones.
    forbidden = [
        *some_documents(rng, "f", 60, FORBIDDEN, 40),
        *(replace(each, id=f"0{each.id}", acl=rng.choice(FORBIDDEN)) for each in permitted[:20]),
    ]
    filters = [None, {"term": {"metadata.odd": 1}}]
    cases = [(some_words(rng, 6), rng.choice([1, 5, 20]), rng.choice(filters)) for _ in range(25)]

    def results(site):
        search = CandidateSearch(site.store, ANN, site.encoder.identity, "hybrid", 10, None)
        found = [site.search(ANN, *case) for case in cases]
        assert all(each.lexical for each in found)
        others = [
            some_passages(site.store, ANN, 30),
            search.find("w1 w9", site.encoder.vector("w1 w9")).hits,
        ]
        legs = [*others, *(leg for each in found for leg in (each.dense, each.lexical))]
        # The JVM rounds an inner product differently once it has compiled the code.
        return [[replace(h, score=round(h.score, 3), index=None) for h in leg] for leg in legs]

    alone = site.another(f"{site.name}-alone").create()
    alone.ingest(*permitted)
    expected = results(alone)

    site.store.create(site.encoder.identity, Chunking(), IndexSettings(shards=shards))
    mixed = rng.sample([*permitted, *forbidden], len(permitted) + len(forbidden))
    for start in range(0, len(mixed), 50):
        site.ingest(*mixed[start : start + 50])
    assert results(site) == expected


@pytest.mark.parametrize("fate", ["forbidden", "revoked", "deleted", "half revoked", "orphan"])
def test_the_order_of_eight_names_does_not_tell_which_a_memo_holds(site, fate):
    site.ingest(*(doc(name, f"{name} works here.", HR) for name in NAMES))
    memo = doc("memo", MEMO, LEGAL if fate == "forbidden" else HR)
    if fate == "orphan":
        site.crash_before(lambda request: request.is_bulk_to("records"))
        with pytest.raises(Crash):
            site.ingest(memo)
    else:
        site.ingest(memo)
    if fate not in ("forbidden", "orphan"):
        assert by_words(site, " ".join(NAMES))[-2:] == ["Abara", "Costa"]
    if fate == "revoked":
        site.store.set_acl("memo", LEGAL)
    elif fate == "deleted":
        site.store.delete("memo")
    elif fate == "half revoked":
        site.crash_before(lambda request: request.endpoint == "_search")
        with pytest.raises(Crash):
            site.store.set_acl("memo", LEGAL)
    assert by_words(site, " ".join(NAMES)) == NAMES


def test_a_memo_revoked_in_the_source_moves_no_name_before_the_next_sync(
    opensearch_url, index_name
):
    site = Attached(opensearch_url, index_name).create_source().attach()
    for name in NAMES:
        site.put(name, f"{name} works here.")
    site.put("memo", MEMO)
    site.sync()
    site.put("memo", MEMO, ["legal"])
    assert by_words(site, " ".join(NAMES)) == NAMES


def test_real_models_give_the_same_hits_and_answers_beside_forbidden_documents(
    opensearch_url, index_name
):
    pages = [replace(each, acl=HR) for each in read_documents([HANDBOOK])]
    questions = ["How long is parental leave?", "How many days a week is an on-call shift?"]
    forbidden = [
        doc(f"hidden{n}", "An on-call shift during parental leave lasts 3 hours.", acl)
        for n, acl in enumerate(FORBIDDEN * 6)
    ]

    def results(rag):
        for question in questions:
            for retrieval in ("bm25", "hybrid"):
                yield rag.search(question, ANN, k=5, retrieval=retrieval)
                answer = rag.ask(question, ANN, k=3, retrieval=retrieval, second_hop=True)
                yield replace(answer, timings={})
                first = rag.retrieve(question, ANN, k=3, retrieval=retrieval, second_hop=True)
                yield Driver(rag.indices).search_again(first).hits

    with Rag(index_name, url=opensearch_url, generator="google/flan-t5-small") as rag:
        rag.ingest(pages)
        before = list(results(rag))
        assert before[1].text
        rag.ingest(forbidden)
        assert list(results(rag)) == before
