"""What the plugin costs: plain searches on a node with it and without, and answers through it."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
from opensearchpy import OpenSearch, helpers

from benchmarks.support.harness import DATA, Run, log, ratio, table
from benchmarks.support.processes import PLUGIN_SECRET, service
from rag_opensearch import Acl, Document
from rag_opensearch.evaluation import Question
from rag_opensearch.local import LocalNode, PluginLink
from rag_opensearch.store import Cluster, pipelines

ARGUMENTS = DATA | {"--questions": 100, "--searches": 2000}
INDEX = "articles"
WARM_UP_PASSES = 2


@contextmanager
def node(documents: Sequence[Document], link: PluginLink | None) -> Iterator[httpx.Client]:
    """A new node with the documents in a plain BM25 index."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        local = LocalNode(folder)
        try:
            url = local.start(log, link).url
            rows = ({"_id": each.id, "title": each.title, "body": each.text} for each in documents)
            helpers.bulk(client := OpenSearch(url, timeout=120), rows, index=INDEX)
            client.indices.forcemerge(index=INDEX, max_num_segments=1)
            client.indices.refresh(index=INDEX)
            if link:
                pipelines.install(Cluster(url))
            with httpx.Client(base_url=f"{url}/{INDEX}", timeout=120) as searcher:
                yield searcher
        finally:
            local.stop()


def search(client: httpx.Client, question: str, pipeline: str = "", answer: bool = False) -> dict:
    body = {"query": {"multi_match": {"query": question, "fields": ["title", "body"]}}}
    if answer:
        body["ext"] = {"rag": {"question": question, "fields": ["body"]}}
    return client.post(f"_search{pipeline}", json=body).raise_for_status().json()


def plain_searches(
    documents: Sequence[Document], linked: httpx.Client, asked: list[str], count: int
) -> dict[str, list[float]]:
    """The seconds of each search. They cannot resume midway, as a new JVM would be cold."""
    methods = {
        "Without the plugin": lambda question: search(bare, question),
        "Without the plugin, again": lambda question: search(bare, question),
        "With the plugin": lambda question: search(linked, question),
        "Through the pipeline": lambda question: search(linked, question, "?search_pipeline=rag"),
    }
    chance = np.random.default_rng(0)
    with node(documents, None) as bare:
        # The passes before the last only warm the JVMs, each with the same number of searches.
        for _ in range(WARM_UP_PASSES + 1):
            seconds = {name: [] for name in methods}
            for question in chance.choice(asked, count).tolist():
                for name in chance.permutation(list(methods)):
                    began = time.perf_counter()
                    methods[name](question)
                    seconds[name].append(time.perf_counter() - began)
    return seconds


def answers(
    run: Run, linked: httpx.Client, direct: httpx.Client, questions: Sequence[Question]
) -> None:
    def sent(hit: dict) -> dict:
        fields = [{"field": "body", "values": [hit["_source"]["body"]]}]
        return {
            "index": INDEX,
            "id": hit["_id"],
            "title": hit["_source"]["title"],
            "fields": fields,
        }

    asked = [question.text for question in questions]
    hits = {text: list(map(sent, search(linked, text)["hits"]["hits"])) for text in asked}

    def from_service(question: str) -> str | None:
        body = {"question": question, "hits": hits[question]}
        return direct.post("/v1/plugin/answer", json=body).json()["text"]

    def from_search(question: str) -> str | None:
        return search(linked, question, "?search_pipeline=rag", answer=True)["ext"]["rag"]["text"]

    methods = {"Through _search": from_search, "The service, given the same hits": from_service}
    run.compare(methods, asked, questions, [tuple(methods)])


def main(run: Run) -> None:
    questions = run.questions(run.options.questions)
    documents = list(run.documents("nq", Acl(public=True)))
    headers = {"Authorization": f"Bearer {PLUGIN_SECRET}"}
    print(f"nq dev, {len(questions)} questions, {len(documents)} passages, ten hits a search")
    with (
        service(run.url, "benchmark-unused") as running,
        httpx.Client(base_url=running.url, headers=headers, timeout=120) as direct,
        node(documents, PluginLink(running.url, PLUGIN_SECRET)) as linked,
    ):
        asked, count = [question.text for question in questions], run.options.searches
        seconds = run.saved("plain", plain_searches, documents, linked, asked, count)
        base = seconds["Without the plugin"]
        table(
            [f"{count} searches without ext.rag", "Mean ms", "Over the first"],
            [[name, f"{1000 * np.mean(s):.2f}", ratio(s, base)] for name, s in seconds.items()],
        )
        answers(run, linked, direct, questions)
