"""Recall, answers and time of a corpus that is split over several indices, against one index."""

from functools import partial

import numpy as np

from benchmarks.support.harness import ASKER, DATA, Run, log, ratio, table
from rag_opensearch import Decoding, Document, Rag
from rag_opensearch.evaluation import Question
from rag_opensearch.evaluation.metrics import f1, first_rank
from rag_opensearch.types import Retrieval

ARGUMENTS = DATA | {
    "--split": "train",
    "--questions": 100,
    "--reranked": 40,
    "--other-encoder": "sentence-transformers/all-MiniLM-L6-v2",
}
SETS = ("squad2", "emanual")
RETRIEVALS: tuple[Retrieval, ...] = ("hybrid", "dense", "bm25")


def layouts(run: Run) -> dict[str, str]:
    """The indices of each way to split the two sets. They are kept for the next run."""

    def stored(name: str, documents: list[Document], encoder: str | None = None) -> str:
        with Rag(f"benchmark-several-{name}", url=run.url, encoder=encoder, notify=log) as rag:
            rag.ingest(documents)
            return rag.index

    articles, manual = (list(run.documents(name)) for name in SETS)
    every, first = articles + manual, stored("articles", articles)
    other = stored("other", manual, run.options.other_encoder)
    return {
        "One index": stored("all", every),
        "Two, by subject": f"{first},{stored('manual', manual)}",
        "Two, with an encoder each": f"{first},{other}",
        "Three, dealt in turn": ",".join(stored(str(n), every[n::3]) for n in range(3)),
    }


def questions(run: Run, count: int) -> list[Question]:
    """Half from each set."""
    each = (run.questions(None, name, run.options.split) for name in SETS)
    return [q for asked in each for q in [q for q in asked if q.gold][: count // len(SETS)]]


def gold_rank(rag: Rag, retrieval: Retrieval, question: Question) -> int | None:
    hits = rag.search(question.text, ASKER, k=5, retrieval=retrieval)
    return first_rank(hit.doc_id in question.gold for hit in hits)


def recalls(ranks: list[int | None]) -> str:
    return " / ".join(f"{100 * np.mean([0 < (n or 0) <= k for n in ranks]):.0f}" for k in (1, 5))


def without_reranker(run: Run, names: dict[str, str]) -> None:
    asked, rows = questions(run, run.options.questions), []
    for way, name in names.items():
        with Rag(name, url=run.url, reranker="none") as rag:
            ranks = (run.each((way, r), partial(gold_rank, rag, r), asked) for r in RETRIEVALS)
            rows.append([way, *map(recalls, ranks)])
    table([f"No reranker, {len(asked)} questions: recall@1 / @5", *RETRIEVALS], rows)


def with_reranker(run: Run, names: dict[str, str]) -> None:
    asked = questions(run, run.options.reranked)
    rags = {way: Rag(name, url=run.url) for way, name in names.items()}
    methods = {way: partial(rag.retrieve, who=ASKER) for way, rag in rags.items()}
    found, seconds = run.interleaved("retrieve", methods, [each.text for each in asked])
    one, rows = next(iter(rags)), []
    answer = partial(rags[one].answer, decoding=Decoding(max_hops=1))
    texts = {way: run.each(way, lambda each: answer(each).text, found[way]) for way in rags}
    for way in rags:
        pairs = zip(found[way], asked, strict=True)
        ranks = [first_rank(hit.doc_id in q.gold for hit in each.hits) for each, q in pairs]
        scores = [f1(text, q.answers) for text, q in zip(texts[way], asked, strict=True)]
        same = sum(a == b for a, b in zip(texts[way], texts[one], strict=True))
        time = ratio(seconds[way], seconds[one])
        rows.append([way, recalls(ranks), f"{100 * np.mean(scores):.1f}", same, time])
    table([f"{len(asked)} questions", "Recall@1 / @5", "F1", "Same answer", "Retrieval time"], rows)


def main(run: Run) -> None:
    names = layouts(run)
    without_reranker(run, names)
    with_reranker(run, names)
