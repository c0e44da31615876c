"""Ingest against sentence-transformers with opensearch-py's bulk helper."""

from collections.abc import Sequence
from itertools import islice

from opensearchpy import OpenSearch, helpers

from benchmarks.support.harness import DATA, Run, default_encoder, ratio, table
from rag_opensearch import Document
from rag_opensearch.models.onnx.runtime import Runtime, usable_cores
from rag_opensearch.settings import PROFILES

ARGUMENTS = DATA | {"--documents": 1000, "--rounds": 3}
PEER_INDEX = "benchmark-ingest-peer"
PEER_MAPPING = {
    "settings": {"index.knn": True},
    "mappings": {
        "properties": {
            "title": {"type": "text", "analyzer": "english"},
            "text": {"type": "text", "analyzer": "english"},
            "vector": {
                "type": "knn_vector",
                "dimension": 384,
                "method": {"name": "hnsw", "engine": "lucene", "space_type": "innerproduct"},
            },
        }
    },
}


def main(run: Run) -> None:
    import torch
    from sentence_transformers import SentenceTransformer

    options = run.options
    torch.set_num_threads(usable_cores())
    model = SentenceTransformer(PROFILES["default"].encoder, device="cpu")
    client = OpenSearch(run.url, timeout=120)

    def peer(documents: Sequence[Document]) -> None:
        vectors = model.encode([f"passage: {each.title}\n{each.text}" for each in documents])
        rows = (
            {"_id": each.id, "title": each.title, "text": each.text, "vector": vector.tolist()}
            for each, vector in zip(documents, vectors, strict=True)
        )
        helpers.bulk(client, rows, index=PEER_INDEX)
        client.indices.refresh(index=PEER_INDEX)

    stream = run.documents("wikipedia")
    warm_up = list(islice(stream, 100))
    rounds = [list(islice(stream, options.documents)) for _ in range(options.rounds)]
    client.indices.delete(index=PEER_INDEX, ignore_unavailable=True)
    client.indices.create(index=PEER_INDEX, body=PEER_MAPPING)
    with run.scratch("ingest") as rag:
        _, seconds = run.interleaved("rounds", {"peer": peer, "ours": rag.ingest}, rounds, warm_up)
    client.indices.delete(index=PEER_INDEX)

    total = options.documents * options.rounds
    print(f"{options.rounds} rounds of {options.documents} Wikipedia passages")
    encoder = default_encoder()
    precision = Runtime().precision_of(encoder.folder, encoder.manifest)
    print(f"The peer runs in fp32, and ours in {precision}")
    table(
        ["Method", "Documents a second"],
        [[name, f"{total / sum(times):.1f}"] for name, times in seconds.items()],
    )
    print("\nSpeed-up:", ratio(seconds["peer"], seconds["ours"]))
