"""A Haystack pipeline with the same three models. It runs in an environment of its own.

Its one argument is JSON settings. It then answers each line of its input: `["a question"]`.
"""

import gzip
import json
import os
import sys
from contextlib import redirect_stdout
from typing import Any

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"

import torch
from haystack import Document, Pipeline
from haystack.components.builders import PromptBuilder
from haystack.components.embedders import (
    SentenceTransformersDocumentEmbedder,
    SentenceTransformersTextEmbedder,
)
from haystack.components.generators import HuggingFaceLocalGenerator
from haystack.components.joiners import DocumentJoiner
from haystack.components.rankers import SentenceTransformersSimilarityRanker
from haystack_integrations.components.retrievers.opensearch import (
    OpenSearchBM25Retriever,
    OpenSearchEmbeddingRetriever,
)
from haystack_integrations.document_stores.opensearch import OpenSearchDocumentStore

TEMPLATE = (
    "Answer the question from the context.\n\nContext: "
    "{% for each in documents %}{{ each.meta.title }}: {{ each.content }}\n\n{% endfor %}"
    "Question: {{ query }}?\nAnswer:"
)


def filled_store(settings: dict[str, Any]) -> OpenSearchDocumentStore:
    store = OpenSearchDocumentStore(
        hosts=settings["url"],
        index="benchmark-haystack",
        embedding_dim=384,
        method={"name": "hnsw", "engine": "lucene", "space_type": "innerproduct"},
        timeout=120,
    )
    with gzip.open(settings["passages"]) as lines:
        documents = [
            Document(id=row["id"], content=row["text"], meta={"title": row["title"]})
            for row in map(json.loads, lines)
        ]
    if store.count_documents() != len(documents):
        embedder = SentenceTransformersDocumentEmbedder(
            settings["encoder"], prefix="passage: ", meta_fields_to_embed=["title"]
        )
        store.write_documents(embedder.run(documents)["documents"])
    return store


def pipeline(settings: dict[str, Any]) -> Pipeline:
    store, built = filled_store(settings), Pipeline()
    components = {
        "embedder": SentenceTransformersTextEmbedder(
            settings["encoder"], prefix="query: ", progress_bar=False
        ),
        "dense": OpenSearchEmbeddingRetriever(document_store=store, top_k=settings["candidates"]),
        "bm25": OpenSearchBM25Retriever(document_store=store, top_k=settings["candidates"]),
        "joiner": DocumentJoiner("reciprocal_rank_fusion", top_k=settings["rerank_depth"]),
        "ranker": SentenceTransformersSimilarityRanker(
            model=settings["reranker"], top_k=settings["k"], meta_fields_to_embed=["title"]
        ),
        "prompt": PromptBuilder(TEMPLATE, required_variables="*"),
        "generator": HuggingFaceLocalGenerator(
            settings["generator"],
            task="text2text-generation",
            generation_kwargs={"max_new_tokens": settings["max_tokens"], "num_beams": 1},
        ),
    }
    for name, component in components.items():
        built.add_component(name, component)
    built.connect("embedder.embedding", "dense.query_embedding")
    built.connect("dense", "joiner")
    built.connect("bm25", "joiner")
    built.connect("joiner", "ranker")
    built.connect("ranker.documents", "prompt.documents")
    built.connect("prompt", "generator")
    return built


def main() -> None:
    settings, replies = json.loads(sys.argv[1]), sys.stdout
    torch.set_num_threads(settings["threads"])
    with redirect_stdout(sys.stderr):
        ask = pipeline(settings)
        for (question,) in map(json.loads, sys.stdin):
            result = ask.run({"text": question, "query": question})
            print(json.dumps(result["generator"]["replies"][0]), file=replies, flush=True)


if __name__ == "__main__":
    main()
