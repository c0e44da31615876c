"""Creating, defining and dropping the indices of a name."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from rag_opensearch.acl import UNRESTRICTED
from rag_opensearch.errors import ClusterError, IncompatibleIndexError, InputError, NotFoundError
from rag_opensearch.local.launch import FOLDER_OPTION
from rag_opensearch.settings import Chunking, IndexSettings
from rag_opensearch.store import Counts, layout
from rag_opensearch.store.layout import definition
from rag_opensearch.types import EncodedDocument, EncoderIdentity
from tests.support.store import ANN, HR, LEGAL, Crash, HashEncoder, Site, doc


@pytest.mark.parametrize("name", ["", "*", "a*", "a,b", "A", "_all", "-a", "a~b", "a\n", "..", 7])
def test_a_name_that_could_reach_other_indices_is_refused(name):
    with pytest.raises(InputError, match="not an index name"):
        Site("http://127.0.0.1:9200", name)


def test_the_layout_keeps_the_encoder_and_the_chunking(blank):
    assert blank.store.layout() is None
    encoder = EncoderIdentity("ctx", "abc", 16, query_encoder="question")
    blank.store.create(encoder, Chunking("words", 100))
    layout = blank.another().store.layout()
    assert vars(layout.encoder) == vars(encoder)
    assert layout.chunking == Chunking("words", 100)


def test_another_encoder_or_chunking_is_refused_naming_both(site):
    other = site.another(encoder=HashEncoder("other"))
    for attempt in (other.create, other.search, lambda: other.ingest(doc("a"))):
        with pytest.raises(IncompatibleIndexError, match=r"'hash'.*'other'"):
            attempt()
    with pytest.raises(IncompatibleIndexError, match=r"sentences with size 256.*words.*100"):
        site.store.create(site.encoder.identity, Chunking("words", 100))


def test_every_call_on_a_missing_index_says_so_and_creates_nothing(blank):
    store = blank.store
    calls = [
        blank.search,
        lambda: store.counts(ANN),
        lambda: store.acl("a"),
        lambda: store.set_acl("a", HR),
        lambda: store.delete("a"),
        lambda: blank.ingest(doc("a")),
    ]
    for call in calls:
        with pytest.raises(NotFoundError, match="no index"):
            call()
    assert store.drop() is False
    assert blank.indices() == []


def test_a_creator_that_loses_the_race_uses_the_winners_index(blank):
    winner = blank.another()
    blank.before(lambda request: request.method == "PUT", winner.create)
    assert blank.create().store.layout() == winner.store.layout()
    assert len(blank.indices()) == 2


def test_concurrent_creators_all_write_to_one_index(blank):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: blank.another().create().ingest(doc(f"d{n}")), range(4)))
    assert len(blank.indices()) == 2
    assert blank.ids() == {"d0", "d1", "d2", "d3"}


def test_a_creation_killed_midway_is_finished_by_the_next(blank):
    blank.crash_before(lambda request: request.method == "PUT" and "~records~" in request.url)
    with pytest.raises(Crash):
        blank.create()
    assert blank.ids() == set()
    blank.create().ingest(doc("a"))
    assert blank.ids() == {"a"}
    assert len(blank.indices()) == 2


@pytest.mark.parametrize("as_alias", [False, True])
def test_a_strangers_index_is_neither_used_nor_dropped(blank, as_alias):
    index = f"{blank.name}-theirs" if as_alias else blank.name
    blank.client.indices.create(index=index, body={"aliases": {blank.name: {}} if as_alias else {}})
    for call in (blank.store.layout, blank.create, blank.search, blank.store.drop):
        with pytest.raises(IncompatibleIndexError, match="did not create"):
            call()
    assert blank.indices() == [index]


def test_an_unknown_format_is_refused_but_can_be_dropped(site):
    meta = {**site.store.layout().meta, "format": 99}
    site.client.indices.put_mapping(index=site.name, body={"_meta": {"rag_opensearch": meta}})
    with pytest.raises(IncompatibleIndexError, match="format 99"):
        site.store.layout()
    assert site.store.drop() is True
    assert site.indices() == []


def test_drop_spares_names_that_share_its_prefix(site):
    neighbour = site.another(f"{site.name}-records").create()
    neighbour.ingest(doc("a"))
    site.client.indices.create(index=f"{site.name}~theirs")
    assert site.store.drop() is True
    assert site.store.drop() is False
    assert site.indices() == [*neighbour.indices(), f"{site.name}~theirs"]
    assert neighbour.ids() == {"a"}


@pytest.mark.parametrize("kind", ["passages", "records"])
def test_a_write_after_a_drop_recreates_nothing(site, kind):
    site.before(lambda request: request.is_bulk_to(kind), site.another().store.drop)
    with pytest.raises(NotFoundError):
        site.ingest(doc("a"))
    assert site.indices() == []


def test_a_write_under_way_never_lands_in_a_recreated_index(site):
    other = site.another(encoder=HashEncoder("other"))
    site.before(lambda r: r.is_bulk_to("passages"), lambda: (other.store.drop(), other.create()))
    with pytest.raises(NotFoundError):
        site.ingest(doc("a"))
    assert other.stored() == []


def test_a_running_reader_notices_a_drop_and_each_replacement(site):
    site.ingest(doc("old"))
    assert site.ids() == {"old"}
    site.another().store.drop()
    site.another().create().ingest(doc("new"))
    assert site.ids() == {"new"}
    for dimension in (16, 8):
        reader = site.another()
        reader.store._known = site.store._known
        other = site.another(encoder=HashEncoder("other", dimension))
        other.store.drop()
        other.create().ingest(doc("foreign"))
        with pytest.raises(IncompatibleIndexError, match="'other'"):
            reader.search()
    site.another().store.drop()
    with pytest.raises(NotFoundError):
        site.search()


def test_a_moved_alias_brings_the_other_corpus_with_its_own_records(site):
    other = site.another(f"{site.name}-other").create()
    site.ingest(doc("a", "leave then"))
    other.ingest(doc("a", "leave now", HR))
    admin = site.another()
    admin.store.layout()
    assert site.texts(ANN) == "leave then"
    actions = [
        {"remove": {"index": site.another().store.layout().index, "alias": site.name}},
        {"add": {"index": other.store.layout().index, "alias": site.name}},
    ]
    site.client.indices.update_aliases(body={"actions": actions})
    assert site.texts(ANN) == "leave now"
    admin.store.set_acl("a", LEGAL)
    assert site.ids(ANN) == other.ids(ANN) == set()
    assert site.store.drop() is True
    assert site.store.layout() is None
    assert other.store.counts(UNRESTRICTED) == Counts(1, 1)


class WithoutKnn(BaseHTTPRequestHandler):
    def do_GET(self):
        self.fail(404, "index_not_found_exception", "no such index")

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.creations += 1
        self.fail(400, "settings_exception", "unknown setting [index.knn] please check that ...")

    def fail(self, status, kind, reason):
        error = {"type": kind, "reason": reason}
        body = json.dumps({"error": {**error, "root_cause": [error]}, "status": status}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def test_a_cluster_without_knn_is_named_as_the_cause_and_gets_no_index():
    with HTTPServer(("127.0.0.1", 0), WithoutKnn) as server:
        server.creations = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with pytest.raises(ClusterError, match="no k-NN plugin"):
                Site(f"http://127.0.0.1:{server.server_port}", "handbook").create()
        finally:
            server.shutdown()
    assert server.creations == 1


FAISS = IndexSettings(engine="faiss", quantisation="scalar")


def create(site, **settings):
    site.store.create(site.encoder.identity, Chunking(), IndexSettings(**settings))


def index_settings(site):
    reply = site.client.indices.get_settings(index=f"{site.name}~*")
    return [each["settings"]["index"] for each in reply.values()]


def vector_mapping(site, settings):
    """It creates nothing: a Faiss index would halt a node that lacks the library."""
    body = definition("passages")
    layout.configure_vectors(site.cluster, body, settings)
    return body["mappings"]["properties"]["vector"]


def test_shards_and_replicas_hold_for_passages_and_records(blank):
    create(blank, shards=2, replicas=3)
    for settings in index_settings(blank):
        assert (settings["number_of_shards"], settings["number_of_replicas"]) == ("2", "3")
        assert "auto_expand_replicas" not in settings
    assert len(blank.indices()) == 2


@pytest.mark.parametrize(("quantisation", "walked"), [("none", "vec"), ("scalar", "veq")])
def test_sharded_search_keeps_recall_and_true_scores_at_the_estimated_cost(
    blank, quantisation, walked
):
    site = blank.another(encoder=HashEncoder(dimension=64))
    create(site, shards=2, quantisation=quantisation)
    random = np.random.default_rng(0)
    # Like an encoder's, they share a long common part, which leaves 7 bits little to tell apart.
    vectors = (3 * random.normal(size=64) + 0.2 * random.normal(size=(1510, 64))).astype("f4")
    queries, vectors = vectors[:10], vectors[10:]
    site.ingest(
        *(
            EncodedDocument(str(n), "leave", acl=HR if n % 10 else LEGAL, vector=vector)
            for n, vector in enumerate(vectors)
        )
    )
    site.client.indices.forcemerge(index=f"{site.name}~*", max_num_segments=1)
    site.client.indices.refresh(index=f"{site.name}~*")

    for query in [*queries, -queries[0]]:
        scores = np.where(np.arange(len(vectors)) % 10, vectors @ query, -np.inf)
        hits = site.store.search(
            ANN, encoder=site.encoder.identity, vector=query, text=None, k=10
        ).dense
        assert [hit.score for hit in hits] == pytest.approx(np.sort(scores)[::-1][:10], rel=1e-5)
        assert [hit.score for hit in hits] == pytest.approx(
            [scores[int(hit.doc_id)] for hit in hits], rel=1e-5
        )

    stats = site.client.indices.stats(
        index=f"{site.name}~*", metric="segments", include_segment_file_sizes=True
    )
    files = stats["_all"]["primaries"]["segments"]["file_sizes"]
    size = {kind: file["size_in_bytes"] / len(vectors) for kind, file in files.items()}
    cost = layout.estimate_cost(IndexSettings(quantisation=quantisation), 64, len("leave"))
    assert cost.disk == pytest.approx(sum(size.values()), rel=0.25)
    assert 0 < cost.memory - size[walked] - size["vex"] < layout.GRAPH_BYTES


def test_quantisation_is_refused_where_lucene_cannot_rescore(blank):
    def older(request, send):
        reply = send()
        if request.url.startswith("/_nodes"):
            reply["nodes"]["not yet upgraded"] = {"version": "2.19.1"}
        return reply

    blank.hook = older
    with pytest.raises(ClusterError, match=r"2\.19\.1 cannot rescore"):
        create(blank, quantisation="scalar")
    assert blank.indices() == []


def test_faiss_is_refused_if_a_node_is_a_local_one(blank):
    def with_options(*options):
        def hook(request, send):
            reply = send()
            for node in reply["nodes"].values():
                node["jvm"]["input_arguments"] = options
            return reply

        return hook

    blank.hook = with_options("-Xss1m", f"{FOLDER_OPTION}node")
    with pytest.raises(ClusterError, match="--engine lucene"):
        vector_mapping(blank, FAISS)
    blank.hook = with_options("-Xss1m")
    vector = vector_mapping(blank, FAISS)
    assert (vector["method"]["engine"], vector["compression_level"]) == ("faiss", "2x")
