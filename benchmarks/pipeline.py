"""A whole `ask` against a Haystack pipeline with the same three models, on nq dev."""

import json

from benchmarks.support.harness import ASKER, DATA, Run
from benchmarks.support.processes import PEERS, json_worker, peer_python
from rag_opensearch import Decoding
from rag_opensearch.models.onnx.runtime import usable_cores
from rag_opensearch.models.protocols import TokenRules
from rag_opensearch.retrieval.ranking import RERANK_MARGIN
from rag_opensearch.retrieval.retriever import CANDIDATES
from rag_opensearch.settings import PROFILES

ARGUMENTS = DATA | {"--questions": 150}
K = 5


def main(run: Run) -> None:
    questions, rag = run.questions(run.options.questions), run.indexed()
    models = PROFILES["default"]
    print(f"nq dev, {len(questions)} questions")
    # Declining can skip the generator, and Haystack never declines.
    always = Decoding(abstain=False, length="short")
    settings = {
        "url": run.url,
        "passages": str(run.file("nq")),
        "encoder": models.encoder,
        "reranker": models.reranker,
        "generator": models.generator,
        "k": K,
        "candidates": CANDIDATES,
        "rerank_depth": K + RERANK_MARGIN,
        "max_tokens": TokenRules.max_tokens,
        "threads": usable_cores(),
    }
    python = peer_python("haystack", (PEERS / "haystack_requirements.txt").read_text())
    command = [python, "-P", PEERS / "haystack_worker.py", json.dumps(settings)]
    with json_worker(command) as peer:
        methods = {
            "Haystack": peer,
            "ask": lambda question: rag.ask(question, ASKER, k=K).text,
            "ask, never declining": lambda question: (
                rag.ask(question, ASKER, k=K, decoding=always).text
            ),
        }
        asked = [question.text for question in questions]
        run.compare(methods, asked, questions, [("Haystack", ours) for ours in [*methods][1:]])
