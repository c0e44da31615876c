"""What one vector for each long page finds, against encoding every passage.

The source holds the handbook's pages, each with the default encoder's vector of its opening.
"""

import re
from collections.abc import Sequence

from opensearchpy.helpers import bulk

from benchmarks.support.harness import ASKER, DATA, Run, default_encoder, rate, saved_whole, table
from rag_opensearch import Hit, SourceFields
from rag_opensearch.formats.jsonl import read_rows
from rag_opensearch.retrieval.ranking import RERANK_MARGIN
from rag_opensearch.store import Cluster

ARGUMENTS = DATA | {"--split": "dev"}
SOURCE = "benchmark-page-vectors-source"
READ = 5 + RERANK_MARGIN
"""As many as the reranker is given for a question."""


def holds(hits: Sequence[Hit], evidence: str) -> bool:
    """Only its start, as a cut may fall inside it."""
    start, *texts = (re.sub(r"\W+", "", t.lower()) for t in (evidence, *(h.text for h in hits)))
    return any(start[:40] in text for text in texts)


@saved_whole
def main(run: Run) -> None:
    pages, asked = (
        [row.fields for row in read_rows(run.file("handbook", name), "utf-8")]
        for name in ("passages", run.options.split)
    )
    asked = [each for each in asked if each.get("evidence")]
    vectors = default_encoder().encode_passages([(page["title"], page["text"]) for page in pages])
    sources = (page | {"vector": each.tolist()} for page, each in zip(pages, vectors, strict=True))
    client, rows = Cluster(run.url).client, []
    try:
        bulk(client, ({"_source": each} for each in sources), index=SOURCE)
        for name, vector in (("The page's", "vector"), ("Each passage's", None)):
            with run.scratch("page-vectors", reranker="none") as rag:
                rag.attach(
                    SourceFields(SOURCE, text="text", title="title", vector=vector, all_public=True)
                )
                found = (
                    [
                        holds(
                            rag.search(q["question"], ASKER, k=READ, retrieval=how), q["evidence"]
                        )
                        for q in asked
                    ]
                    for how in ("hybrid", "dense")
                )
                rows.append([name, len(asked), *map(rate, found)])
    finally:
        client.indices.delete(index=SOURCE, ignore_unavailable=True)
    table(["Vectors", "Questions", f"Evidence in the hybrid top {READ}", "In the dense"], rows)
