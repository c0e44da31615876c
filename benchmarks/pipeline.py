"""A whole `ask` against a Haystack pipeline with the same three models, on nq dev."""

from benchmarks.support.harness import ASKER, DATA, Run
from benchmarks.support.peers.haystack_process import haystack
from rag_opensearch import Decoding
from rag_opensearch.models.onnx.runtime import usable_cores
from rag_opensearch.retrieval.retriever import CANDIDATES, RERANK_MARGIN
from rag_opensearch.settings import PROFILES, TokenRules

ARGUMENTS = DATA | {"--questions": 150}
K = 5


def main(run: Run) -> None:
    questions, rag = run.questions(run.options.questions), run.indexed()
    models = PROFILES["default"]
    print(f"nq dev, {len(questions)} questions")
    # Declining skips the generator, which would flatter our time.
    always = Decoding(abstain=False)
    with haystack(
        url=run.url,
        passages=str(run.file("nq")),
        encoder=models.encoder,
        reranker=models.reranker,
        generator=models.generator,
        k=K,
        candidates=CANDIDATES,
        rerank_depth=K + RERANK_MARGIN,
        max_tokens=TokenRules.max_tokens,
        threads=usable_cores(),
    ) as peer:
        methods = {
            "Haystack": peer,
            "ask": lambda question: rag.ask(question, ASKER, k=K, decoding=always).text,
        }
        asked = [question.text for question in questions]
        run.compare(methods, asked, questions, [("Haystack", "ask")])
