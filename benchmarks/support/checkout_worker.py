"""Runs a benchmark's calls, one JSON line each, with the rag_opensearch of PYTHONPATH.

That may be the release, so this file and its helpers import only names that the release has too.
"""

import json
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import islice

from pages import markdown_pages
from synthetic import Space, whole_text

from rag_opensearch import UNRESTRICTED, Acl, Principal, Rag, read_documents
from rag_opensearch.evaluation import evaluate, read_questions
from rag_opensearch.ingest import pipeline
from rag_opensearch.store import Cluster, Store
from rag_opensearch.types import Retrieval

ASKER = Principal("reader", ["staff"])
STAFF_ONLY, LEGAL_ONLY = Acl(allow=["group:staff"]), Acl(allow=["group:legal"])
CANDIDATES = 20


class Worker:
    def __init__(self, url: str) -> None:
        self.url = url
        self.rag = cache(partial(Rag, url=url, notify=partial(print, file=sys.stderr)))
        self.stores = cache(partial(Store, Cluster(url)))
        self.space = cache(self._space)

    def _space(self, index: str) -> Space:
        """Synthetic vectors under the real encoder's name, so that `Rag.search` takes the index."""
        identity = self.rag(index).status(UNRESTRICTED).encoder
        space = Space(identity.dimension)
        space.identity = identity
        return space

    def ingest(self, index: str, file: str, group: str, ids: Sequence[str] | None = None) -> None:
        rows = read_documents([file], Acl(allow=[f"group:{group}"]))
        self.rag(index).ingest(each for each in rows if ids is None or each.id in ids)

    def ingest_pages(self, index: str, file: str, group: str) -> None:
        self.rag(index).ingest(markdown_pages(file, Acl(allow=[f"group:{group}"])))

    def fill(self, index: str, file: str, count: int) -> None:
        """Each row is one passage, and every tenth is hidden from the asker."""
        self.rag(index).ingest([])  # Creates the index.
        store, space = self.stores(index), self.space(index)
        if store.counts(UNRESTRICTED).passages != count:
            rows = enumerate(islice(read_documents([file], STAFF_ONLY), count))
            documents = (each if n % 10 else replace(each, acl=LEGAL_ONLY) for n, each in rows)
            if hasattr(pipeline, "ingest"):  # The release.
                pipeline.ingest(documents, store, space, whole_text)
            else:
                space.store(store, documents)

    def drop(self, index: str) -> None:
        self.rag(index).drop()

    def hits(self, index: str, question: str, retrieval: Retrieval) -> list[tuple[str, int]]:
        hits = self.rag(index).search(question, ASKER, k=5, retrieval=retrieval)
        return [(hit.doc_id, hit.start) for hit in hits]

    def recall(self, index: str, file: str, count: int, retrieval: Retrieval) -> list[dict]:
        """As `quality` takes it: only hybrid search is reranked."""
        rag = Rag(index, url=self.url, reranker=None if retrieval == "hybrid" else "none")
        found = evaluate(rag, read_questions(file, count), ASKER, [], retrieval=retrieval)
        scores = found.retrieval
        return [*map(asdict, (scores.recall_at_1, scores.recall_at_k, scores.mrr))]

    def ask(self, index: str, question: str) -> tuple[float, bool]:
        """The seconds, and whether it was answered."""
        rag, began = self.rag(index), time.perf_counter()
        answer = rag.ask(question, ASKER)
        return time.perf_counter() - began, not answer.abstained

    def whole(self, index: str, question: str, groups: Sequence[str], _seed: int) -> float:
        rag, who = self.rag(index), Principal("reader", groups)
        began = time.perf_counter()
        rag.search(question, who)
        return time.perf_counter() - began

    def store(self, index: str, question: str, groups: Sequence[str], seed: int) -> float:
        store, space = self.stores(index), self.space(index)
        who, (vector,) = Principal("reader", groups), space.queries(1, seed)
        began = time.perf_counter()
        store.search(who, encoder=space.identity, vector=vector, text=question, k=CANDIDATES)
        return time.perf_counter() - began


def main() -> None:
    worker = Worker(os.environ["CLUSTER"])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
