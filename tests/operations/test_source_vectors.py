"""`attach --vector-field`: the source's own vectors, and the check that the encoder made them."""

import json

import numpy as np
import pytest
from opensearchpy import helpers
from sentence_transformers import SentenceTransformer
from typer.testing import CliRunner

from rag_opensearch import UNRESTRICTED, Chunking, IndexSettings, Principal, Rag, SourceFields
from rag_opensearch.cli import app
from rag_opensearch.cli.demo import HANDBOOK
from rag_opensearch.errors import InputError, RagError
from rag_opensearch.ingest.source_vectors import SourceVectors
from rag_opensearch.settings import PROFILES
from tests.support.embeddings import DIMENSION, embedded, embeddings_server
from tests.support.store import ANN, Site

CAR, LEAVE = "A car may stay overnight.", "Parental leave lasts 20 weeks."
DEEP = "The towing fee is 90 euros."
LONG = "Every car needs a permit. " * 300 + DEEP + " Every car is listed." * 100
# The default engine is Faiss, which would halt the local node.
KNN = {"type": "knn_vector", "dimension": DIMENSION, "method": {"name": "hnsw", "engine": "lucene"}}


class Source:
    def __init__(self, url, name, server):
        self.url, self.name, self.server, self.index = url, name, server, f"{name}-source"
        self.client = Site(url, name).client
        self.fields = SourceFields(self.index, text="body", vector="v", allow_groups="groups")

    def create(self, field=KNN, **mappings):
        body = {
            "settings": {"index.knn": True},
            "mappings": {"properties": {"v": field}} | mappings,
        }
        self.client.indices.create(index=self.index, body=body)
        return self

    def put(self, vector=embedded, groups="hr", **texts):
        rows = (
            {"_id": id, "_source": {"body": text, "groups": groups, "v": vector(text)}}
            for id, text in texts.items()
        )
        helpers.bulk(self.client, rows, index=self.index)
        return self

    def rag(self, model="words"):
        encoder = self.server.endpoint(model)
        return Rag(self.name, url=self.url, encoder=encoder, reranker="none")

    def attach(self):
        report = self.rag().attach(self.fields)
        self.server.texts()
        return report

    def found(self, question="automobile", retrieval="dense", who=ANN, model="words"):
        return self.rag(model).search(question, who, retrieval=retrieval)

    def nearest(self, question="automobile", **options):
        return [hit.doc_id for hit in self.found(question, **options)]


@pytest.fixture
def source(opensearch_url, index_name):
    with embeddings_server() as server:
        yield Source(opensearch_url, index_name, server)


def many(count):
    return {f"n{n}": f"Room {n} has {n + 100} chairs." for n in range(count)}


def other_model(text):
    return embedded(text, weights=1)


def test_only_a_sample_is_encoded_and_lengths_do_not_count(source):
    source.create(KNN | {"space_type": "l2"}).put(car=CAR, **many(60))
    source.put(lambda text: [1000 * n for n in embedded(text)], bus="A bus, or a car, or a tram.")
    source.put(groups="board", secret="The car, car, car.")
    assert source.rag().attach(source.fields).written == 63
    assert len(source.server.texts()) <= 13
    hits = source.found("an automobile may stay overnight")
    assert hits[0].doc_id == "car"
    assert 0.6 < hits[0].score <= 1
    assert "secret" not in source.nearest()

    source.server.texts()
    source.put(leave=LEAVE, car="A van may stay.")
    assert source.rag().sync().written == 2
    assert not source.server.texts()
    assert source.rag().doctor().healthy


def test_a_long_document_is_found_deep_and_crowds_nobody_out(source):
    source.create().put(long=LONG, car=CAR, leave=LEAVE, **many(3))
    assert source.attach().passages > 12
    assert source.nearest("every automobile permit").count("long") <= 2
    assert "car" in source.nearest("every automobile permit")
    for retrieval in ("dense", "hybrid"):
        best = next(h for h in source.found("automobile towing", retrieval) if h.doc_id == "long")
        assert DEEP in best.text
    assert source.rag().text("long", ANN).text == LONG
    narrowed = source.rag().search("automobile towing", ANN, filter={"ids": {"values": ["car"]}})
    assert [hit.doc_id for hit in narrowed] == ["car"]


def test_documents_without_a_usable_vector_are_counted_and_found_by_words(source):
    source.create({"type": "object", "enabled": False}).put(car=CAR, **many(3))
    faults = [None, [], [0] * DIMENSION, [1, 2], "pending", [[]], ["1"] * DIMENSION, {"a": 1}]
    for number, fault in enumerate(faults):
        source.put(lambda _, fault=fault: fault, **{f"bad{number}": LEAVE})
    report = source.attach()
    assert (report.written, report.without_vector, report.examples) == (12, 8, ())
    assert len(source.nearest("parental", retrieval="bm25")) == 8
    assert len(source.nearest()) == 4
    (finding,) = (each for each in source.rag().doctor().findings if each.check == "vectors")
    assert finding.level == "warning"

    source.put(bad0=LEAVE)
    assert source.rag().sync().without_vector == 7
    assert source.nearest("parental leave")[0] == "bad0"


def test_a_new_vector_hides_nothing_and_is_never_fetched_by_a_read(source, monkeypatch):
    source.create().put(car=CAR, leave=LEAVE).attach()
    source.put(lambda _: embedded("car"), leave=LEAVE)
    source.put(groups=["hr", "legal"], car=CAR)
    rag, bodies = source.rag(), []
    client = rag.handle.store.cluster.client
    mget = client.mget
    monkeypatch.setattr(client, "mget", lambda **it: bodies.append(it["body"]) or mget(**it))
    assert [hit.doc_id for hit in rag.search("automobile", ANN)] == ["car", "leave"]
    assert '"body"' in json.dumps(bodies)
    assert '"v"' not in json.dumps(bodies)
    report = rag.sync()
    assert (report.written, report.acl_changed) == (1, 1)
    assert source.nearest() == ["leave", "car"]
    assert source.nearest(who=Principal("bob", ["legal"])) == ["car"]


def test_chunks_vectors_go_to_the_passages_where_they_lie(source):
    chunks = [f"{topic} is described here. " * 45 for topic in ("Leave", "Pay", "A car", "Lunch")]
    source.create({"type": "nested", "properties": {"knn": KNN}})
    source.put(lambda _: [{"knn": embedded(each)} for each in chunks], long="".join(chunks))
    with pytest.raises(InputError, match="Name a field inside it"):
        source.attach()
    source.fields = SourceFields(source.index, text="body", vector="v.knn", all_public=True)
    source.attach()
    assert "A car is" in source.found()[0].text


def test_byte_vectors_are_used(source):
    def in_bytes(text):
        vector = np.array(embedded(text))
        return np.rint(127 * vector / abs(vector).max()).astype(int).tolist()

    source.create(KNN | {"data_type": "byte"}).put(in_bytes, car=CAR, leave=LEAVE).attach()
    assert source.nearest() == ["car", "leave"]


@pytest.mark.parametrize(
    ("mapping", "vector", "cause"),
    [
        ({}, other_model, "did not make the vectors"),
        ({"field": {"type": "float"}}, lambda text: embedded(text)[:48], "has 48 numbers"),
        ({"_source": {"excludes": ["v"]}}, embedded, "out of `_source`"),
        ({"field": KNN | {"dimension": 768}}, lambda _: None, "have 768 dimensions"),
        ({"field": {"type": "rank_features"}}, lambda _: {"car": 1}, "sparse"),
        ({"field": KNN | {"data_type": "binary"}}, lambda _: [1] * (DIMENSION // 8), "binary"),
    ],
)
def test_vectors_that_cannot_be_used_are_refused_and_nothing_is_created(
    source, mapping, vector, cause
):
    source.create(**mapping).put(vector, car=CAR)
    for job in (source.rag().preview, source.rag().attach):
        with pytest.raises(RagError, match=cause):
            job(source.fields)
    assert not source.rag().drop()


def test_an_empty_source_is_checked_when_its_first_vectors_come(source):
    source.create().attach()
    source.put(lambda _: None, leave=LEAVE)
    assert source.rag().sync().without_vector == 1
    source.put(other_model, car=CAR)
    for _ in range(2):
        with pytest.raises(InputError, match="did not make the vectors"):
            source.rag().sync()
    assert source.nearest() == []
    source.put(car=CAR)
    source.rag().sync()
    assert source.nearest() == ["car"]


def test_a_source_that_is_encoded_again_by_another_model_stops_the_sync(source):
    source.create().put(**many(20)).attach()
    source.put(groups="legal", **many(20))
    assert source.rag().sync().acl_changed == 20
    assert not source.server.texts()
    source.put(other_model, **many(20))
    with pytest.raises(InputError, match="did not make the vectors"):
        source.rag().sync()
    assert "vectors" in [f.check for f in source.rag().doctor().findings if f.level == "error"]


def test_a_reindex_keeps_the_vectors_and_refuses_an_encoder_that_gives_others(source):
    source.create().put(long=LONG, car=CAR, leave=LEAVE).put(lambda _: None, bare="No vector.")
    source.attach()
    before = source.nearest()
    for change in ({"chunking": Chunking(size=64)}, {"index_settings": IndexSettings(shards=2)}):
        assert source.rag().reindex(force=True, **change).swapped
        assert source.nearest() == before
    assert set(source.server.texts()) == {"automobile"}
    assert source.rag("renamed").reindex(force=True).swapped
    assert source.nearest(model="renamed") == before
    assert not source.rag("renamed").sync(full=True).written
    source.server.weights = 1
    with pytest.raises(InputError, match="attach under another name"):
        source.rag("another").reindex(force=True)


def test_the_check_copes_with_a_server_that_refuses_long_texts(source):
    source.server.longest = 600
    assert source.create().put(long=LONG).attach().written == 1


def test_the_command_line_previews_and_counts(source):
    source.create().put(car=CAR).put(lambda _: None, leave=LEAVE)
    words = ["attach", source.index, "--text-field", "body", "--vector-field", "v", "--public"]
    words += ["--url", source.url, "--index", source.name]
    words += ["--encoder-endpoint", source.server.url, "--encoder-endpoint-model", "words"]
    assert "none, as the source's" in CliRunner().invoke(app, [*words, "--dry-run"]).stdout
    assert "usable vector: 1 documents" in CliRunner().invoke(app, words).stdout
    assert source.rag().status(UNRESTRICTED).lag.without_vector == 1


@pytest.fixture(scope="module")
def e5():
    """Ours, and the library that a user would have made the vectors with."""
    return Rag().handle.encoder(None), SentenceTransformer(PROFILES["default"].encoder)


def handbook_pages():
    rows = map(json.loads, HANDBOOK.read_text().splitlines()[:3])
    return [
        {"title": row["title"], "body": f"<div><p>{row['text']}</p></div>"} | row for row in rows
    ]


def check(encoder, model, written):
    fields = SourceFields("pages", text="body", title="title", vector="v", all_public=True)
    pages = [page | {"v": model.encode(written(page)).tolist()} for page in handbook_pages()]
    return SourceVectors(fields, encoder).check((page["title"], page) for page in pages)


@pytest.mark.parametrize(
    "written",
    [
        "{text}",
        "passage: {title}. {text}",
        "query: {text}",
        "{body}",
        "passage: {text:.200}",
        "{title}",
    ],
)
def test_e5_passes_however_its_texts_were_written(e5, written):
    assert check(*e5, written.format_map) == 3


def test_e5_is_refused_where_a_mere_cosine_would_be_high(e5):
    with pytest.raises(InputError, match="did not make"):
        check(*e5, lambda _: "passage: The moon is covered in fine grey dust.")
    another = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    with pytest.raises(InputError, match="did not make"):
        check(e5[0], another, "{text}".format_map)
