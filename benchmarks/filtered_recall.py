"""Recall@10 of dense search against exact search, for users who see little or much."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from opensearchpy.helpers import scan

from benchmarks.support.harness import DATA, Run, default_encoder, saved_whole, table
from rag_opensearch import Acl, Document, Principal
from rag_opensearch.store import Cluster

ARGUMENTS = DATA | {"--passages": 10_000, "--questions": 200}
SHARES = (0.001, 0.01, 0.1, 0.9)
K = 10


def stored(cluster: Cluster, index: str) -> tuple[list[tuple[str, int]], NDArray[np.float32]]:
    """Every passage's (document, start) and vector, read back for a search in NumPy."""
    query = {"_source": ["doc_id", "start", "vector"]}
    rows = [hit["_source"] for hit in scan(cluster.client, query, index=index)]
    vectors = np.array([row["vector"] for row in rows], np.float32)
    return [(row["doc_id"], row["start"]) for row in rows], vectors


def granted(documents: Sequence[Document], sees: dict[str, set[str]]) -> list[Document]:
    return [
        Document(
            each.id,
            each.text,
            each.title,
            acl=Acl(allow=[f"user:{user}" for user, ids in sees.items() if each.id in ids]),
        )
        for each in documents
    ]


@saved_whole
def main(run: Run) -> None:
    documents = list(islice(run.documents("wikipedia", Acl(public=True)), run.options.passages))
    asked = [question.text for question in run.questions(run.options.questions)]
    queries = default_encoder().encode_questions(asked)

    shuffled = np.random.default_rng(0).permutation([each.id for each in documents]).tolist()
    sees = {
        f"a random {share:.1%}": set(shuffled[: int(share * len(shuffled))]) for share in SHARES
    }
    cluster = Cluster(run.url)
    with run.scratch("recall") as rag:
        rag.ingest(granted(documents, sees))
        places, vectors = stored(cluster, rag.index)
        # The hard case for a graph: what is hidden lies between the questions and the rest.
        by_distance = [places[row][0] for row in np.argsort(vectors @ queries.mean(axis=0))]
        for share in SHARES:
            sees[f"the farthest {share:.1%}"] = set(by_distance[: int(share * len(by_distance))])
        rag.ingest(granted(documents, sees))
        # One large graph is harder than the many small ones that an ingest leaves.
        cluster.client.indices.forcemerge(index=rag.index, max_num_segments=1, request_timeout=900)
        cluster.client.indices.refresh(index=rag.index)

        rows = []
        for user, ids in sees.items():
            visible = np.flatnonzero([doc_id in ids for doc_id, _ in places])
            recalls = []
            for question, query in zip(asked, queries, strict=True):
                best = {places[row] for row in visible[np.argsort(-vectors[visible] @ query)[:K]]}
                hits = rag.search(question, Principal(user), k=K, retrieval="dense")
                if len(hits) != len(best) or any(hit.doc_id not in ids for hit in hits):
                    raise SystemExit(f"Short or forbidden hits for {user}: {question}")
                recalls.append(len(best & {(hit.doc_id, hit.start) for hit in hits}) / len(best))
            rows.append([user, len(visible), f"{np.mean(recalls):.4f}", f"{min(recalls):.1f}"])
    print(f"{len(places)} Wikipedia passages in one segment, {len(asked)} nq dev questions")
    table(["The user sees", "Passages", "Recall@10", "Worst question"], rows)
