import numpy as np
import pytest

from rag_opensearch.errors import ClusterError
from rag_opensearch.local.launch import FOLDER_OPTION
from rag_opensearch.settings import Chunking, IndexSettings
from rag_opensearch.store import layout
from rag_opensearch.store.layout import definition
from rag_opensearch.types import EncodedDocument
from tests.support.store import ANN, HR, LEGAL, HashEncoder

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
        return {"version": {"number": "2.19.1"}} if request.url == "/" else send()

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
