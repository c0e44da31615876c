import math
import random
from collections import Counter
from datetime import date, timedelta

import numpy as np
import pytest

from rag_opensearch.acl import UNRESTRICTED, Acl, Principal
from rag_opensearch.errors import ClusterError, ConflictError, InputError
from rag_opensearch.ingest.pipeline import Ingestion
from rag_opensearch.store import lexical, search
from rag_opensearch.types import Hit, Place
from tests.support.store import ANN, Crash, doc, split_lines

METADATA = {"": 1, "a.b": {"c": [[], {}, None]}, "a": 10**40, "é*": [-0.1, 1e22, True, "\0"]}
SEARCH_DAMAGE = [
    lambda reply: reply["responses"][0].update(timed_out=True),
    lambda reply: reply["responses"][1]["_shards"].update(failed=1),
    lambda reply: reply["responses"][0]["_shards"].update(total=2),
    lambda reply: reply["responses"][1].update(error={"type": "broken"}),
]
LANGUAGES = {
    "ZÜRICH": "Das Büro in Zürich öffnet um neun.",
    "l'été": "Le bureau ferme pendant l'été.",
    "отпуск": "Отпуск длится четыре недели.",
    "إجازة": "لكل موظف إجازة سنوية",
    'צה"ל': 'שירות צה"ל נחשב לוותק',
    "छुट्टी": "हर साल छुट्टी मिलती है",
    "วันลา": "พนักงานมี วันลา สิบวัน",
    "年假": "员工每年有十天年假。",
    "オフィス": "東京のオフィスはここです",
    "휴가": "직원의 휴가 기간",
}


@pytest.fixture(scope="module")
def corpus(shared_site):
    shared_site.ingest(
        doc("minus", "= -2"),
        doc("zero", "= 0 1"),
        doc("plus", "= 80"),
        doc("titled", "= -5\n= -6", title="Running dogs", metadata=METADATA),
        *(doc(f"tie{n}", "= -9 0 9") for n in (3, 1, 4, 0, 2)),
    )
    return shared_site


@pytest.mark.parametrize(("k", "trips"), [(3, 2), (400, 3)], ids=["approximate", "exact"])
def test_dense_scores_are_the_inner_products(corpus, k, trips):
    corpus.requests.clear()
    hits = corpus.search(ANN, "= 1", k).dense[:3]
    assert [hit.score for hit in hits] == pytest.approx([80, 0, -2], abs=1e-5)
    assert corpus.requests == ["_msearch"] * trips + ["_mget"]


def test_bm25_stems_titles_and_shows_only_the_rank(corpus):
    found = corpus.store.search(ANN, encoder=None, vector=None, text="the dog's run", k=5)
    revision = found.lexical[0].revision
    assert found.dense == []
    assert found.lexical == [
        Hit(
            "titled", revision, "Running dogs", "= -5", 0, 4, 1.0, METADATA, index=corpus.store.name
        ),
        Hit(
            "titled", revision, "Running dogs", "= -6", 5, 9, 0.5, METADATA, index=corpus.store.name
        ),
    ]


def test_ties_are_broken_by_document_id(corpus):
    dense = corpus.search(ANN, "= 0 0 1", k=3).dense
    lexical = corpus.search(ANN, "9", k=3).lexical
    assert [hit.doc_id for hit in dense + lexical] == ["tie0", "tie1", "tie2"] * 2


def test_the_order_by_words_follows_the_formula_whatever_the_filter(site):
    rng = random.Random(0)

    def some(most):
        return [f"w{int(12 * rng.random() ** 2)}" for _ in range(rng.randint(1, most))]

    rows = {f"d{n:02}": [some(15), some(2), some(2)] for n in range(40)}
    texts = {id: [" ".join(words) for words in fields] for id, fields in rows.items()}
    site.ingest(
        *(doc(id, a, title=b, places=[Place(0, heading=c)]) for id, (a, b, c) in texts.items())
    )
    holding = Counter(word for fields in rows.values() for word in set().union(*fields))
    rarity = {word: math.log(1 + (40 - n + 0.5) / (n + 0.5)) for word, n in holding.items()}
    mean = np.mean([len(text) for text, _, _ in texts.values()])

    def score(id, asked):
        fields = [
            weight * sum(rarity[w] * words.count(w) / (words.count(w) + 1) for w in asked)
            for weight, words in zip([1, 1.3, 1], rows[id], strict=True)
        ]
        return (max(fields) + sum(fields)) / (1.6 + 0.4 * len(texts[id][0]) / mean)

    for asked in (some(6) for _ in range(10)):
        for ids in (list(rows), rng.sample(list(rows), 15)):
            found = site.search(ANN, " ".join(asked), 40, {"ids": {"values": ids}}).lexical
            expected = sorted(filter(None, (score(id, asked) for id in ids)), reverse=True)
            assert [score(hit.doc_id, asked) for hit in found] == pytest.approx(expected)


def test_words_are_cut_where_the_analyser_cuts_them(corpus):
    rng = random.Random(0)
    odd = "aZé9٣.,;:'\u2019\"_-·/ @カーｶ한中々あไทยक्ि\u0301\xad\u200b\u200c²\uff11\uff21#"
    texts = [*LANGUAGES.values(), "AB-12.5/x, 1,000.50 and U.S.A.'s a@b.org וכו' 👍🏽 🇩🇪 👩‍💻"]
    text = "\n".join([*texts, *("".join(rng.choices(odd, k=6)) for _ in range(1500))])
    tokens = corpus.client.indices.analyze(body={"tokenizer": "standard", "text": text})["tokens"]
    # Underscores alone are passed on, and the analyser drops them.
    words = [word for word in lexical.split_words(text) if word.strip("_ि्\u0301\xad\u200c")]
    assert words == [token["token"] for token in tokens]


def test_a_value_is_found_among_thousands_of_like_rows(site):
    days = [date(2020, 1, 1) + timedelta(n) for n in range(2000)]
    spelt = ["%Y-%m-%d", "%d.%m.%Y", "%B %d, %Y", "%Y-%m-%dT09:30", "%d/%m/%Y"]
    rows = [
        f"Ticket: {'QX'[n % 2]}AT-{n // 2}; Version: v{n // 100}.{n % 100}; {day:{spelt[n % 5]}}"
        for n, day in enumerate(days)
    ]
    site.ingest(doc("log", "\n".join(rows)))
    asked = {"Who has XAT-12?": 25, "What is in version 12.10?": 1210, "Who has qat999?": 1998}
    asked |= {f"What came in on {days[n]:%d %b %Y}?": n for n in range(1175, 1180)}
    for question, row in asked.items():
        assert site.search(ANN, question).lexical[0].text == rows[row]


def test_one_shared_word_finds_a_passage_in_any_script(site):
    site.ingest(*(doc(word, text) for word, text in LANGUAGES.items()))
    for word in LANGUAGES:
        assert site.search(ANN, f"absent-{word}?").lexical[0].doc_id == word


@pytest.mark.parametrize(
    "many",
    [
        *("".join(chr(0x4E00 + n) for n in range(count)) for count in (170, 1995)),
        *(" ".join(chr(0xAC00 + 28 * n) + "가는" for n in range(count)) for count in (30, 399)),
        " ".join(f"2025-{month:02}-{day}" for month in range(1, 13) for day in range(13, 28)),
    ],
    ids=["with headings", "without", "Korean", "more Korean", "dates"],
)
def test_the_longest_question_fits_beside_the_widest_filter_and_many_groups(site, many):
    site.ingest(doc("a", many, title=many, places=[Place(0, heading=many)], metadata={"a": "z"}))
    words = [{"match": {"title": f"w{n}"}} for n in range(49)]
    ranges = [{"range": {"metadata.a.keyword": {"gt": str(n)}}} for n in range(100)]
    widest = {"bool": {"should": words + ranges}}
    reader = Principal("ann", [f"g{n}" for n in range(5000)], "acme")
    assert len(site.search(reader, many, filter=widest).lexical) == 1


@pytest.mark.parametrize("question", ["the ?", "?", "_" * 2000, "absent"])
def test_a_question_with_no_word_to_find_has_only_dense_hits(corpus, question):
    found = corpus.search(ANN, question, k=2)
    assert (len(found.dense), found.lexical) == (2, [])


@pytest.mark.parametrize(
    "arguments",
    [
        {"k": 0},
        {"k": 401},
        {"vector": np.zeros(3)},
        {"vector": np.full(16, np.nan)},
        {"encoder": None},
        {"vector": None, "text": None},
    ],
)
def test_a_malformed_search_is_refused(corpus, arguments):
    good = {"encoder": corpus.encoder.identity, "vector": np.ones(16), "text": "a", "k": 1}
    with pytest.raises(InputError):
        corpus.store.search(ANN, **good | arguments)


@pytest.mark.parametrize(
    ("trip", "damage"),
    [
        *((trip, damage) for trip in (1, 2) for damage in SEARCH_DAMAGE),
        (3, lambda reply: reply["docs"][-1].update(error={"type": "broken"})),
    ],
)
def test_a_partial_reply_fails_closed(corpus, trip, damage):
    def hook(request, send):
        reply = send()
        if len(reader.requests) == 1 + trip:  # The first reads the layout.
            damage(reply)
        return reply

    reader = corpus.another()
    reader.hook = hook
    with pytest.raises(ClusterError, match="did not complete"):
        reader.search(ANN, "dogs", k=2)


def test_hits_that_the_graph_misses_are_found_exactly(corpus):
    def hook(request, send):
        reply = send()
        if request.endpoint == "_msearch" and "knn" in request.lines[1]["query"]:
            reply["responses"][0]["hits"]["hits"].clear()
        return reply

    reader = corpus.another()
    reader.hook = hook
    assert [hit.doc_id for hit in reader.search(ANN, "= 1", 2).dense] == ["plus", "zero"]


def test_orphans_are_skipped_until_k_is_reached_or_the_search_fails(site, monkeypatch):
    site.ingest(*(doc(f"real{n}", f"some other kind of leave {n}") for n in range(3)))
    site.crash_before(lambda request: request.is_bulk_to("records"))
    with pytest.raises(Crash):
        site.ingest(*(doc(f"orphan{n}") for n in range(250)))
    found = site.search(ANN, k=2)
    assert [hit.doc_id[:4] for hit in found.dense + found.lexical] == ["real"] * 4
    monkeypatch.setattr(search, "MAX_ROUNDS", 2)
    with pytest.raises(ConflictError, match="unfinished ingest"):
        site.search(ANN, k=2)


def test_filtered_recall_holds_however_little_a_reader_sees(site):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(10, 16))
    topics = rng.integers(10, size=4000)
    vectors = (centres[topics] + 0.4 * rng.normal(size=(4000, 16))).astype(np.float32)
    copies = np.arange(4000) < 600
    vectors[copies] = 1.5 * centres[0] + 0.01 * rng.normal(size=(600, 16))
    draws = rng.random(4000)
    masks = {str(share): draws < share for share in (0.001, 0.01, 0.1, 0.9)}
    masks |= {"not-the-topic": (topics != 0) & ~copies, "not-the-copies": ~copies}
    members = {}
    for n in range(4000):
        members.setdefault(tuple(g for g, mask in masks.items() if mask[n]), []).append(n)
    documents = [
        doc(str(groups), "\n".join(map(str, rows)), Acl([f"group:{g}" for g in groups]))
        for groups, rows in members.items()
    ]
    site.encoder.encode_passages = lambda passages: vectors[[int(text) for _, text in passages]]
    Ingestion.with_encoder(site.store, site.encoder, split_lines).store(documents)
    assert site.store.counts(UNRESTRICTED).passages == 4000
    # Small segments are searched exactly, which would prove nothing.
    site.client.indices.forcemerge(index=site.name, max_num_segments=1)
    site.client.indices.refresh(index=site.name)

    for group, mask in masks.items():
        recalls = []
        for query in centres[0] + 0.4 * rng.normal(size=(10, 16)):
            rows = np.flatnonzero(mask)
            best = set(rows[np.argsort(-vectors[rows] @ query)[:10]])
            found = site.store.search(
                Principal("u", [group]),
                encoder=site.encoder.identity,
                vector=query,
                text=None,
                k=10,
            )
            assert len(found.dense) == len(best)
            recalls.append(len(best & {int(hit.text) for hit in found.dense}) / len(best))
        assert np.mean(recalls) >= 0.99, group
