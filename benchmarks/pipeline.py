"""A whole `ask` against a Haystack pipeline with the same three models, on nq dev."""

import harness
from harness import READER
from peers.haystack_process import haystack

from rag_opensearch import Decoding
from rag_opensearch.models.onnx.runtime import usable_cores
from rag_opensearch.retrieval.retriever import CANDIDATES, RERANK_MARGIN
from rag_opensearch.settings import PROFILES, TokenRules

K = 5


def main() -> None:
    options = harness.arguments(__doc__, questions=150)
    questions, rag, models = (
        harness.questions(options),
        harness.indexed(options),
        PROFILES["default"],
    )
    print(f"nq dev, {len(questions)} questions")
    # Declining skips the generator, which would flatter our time.
    always = Decoding(abstain=False)
    with haystack(
        url=options.url,
        passages=str(options.data / "nq" / "passages.jsonl.gz"),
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
            "ask": lambda question: rag.ask(question, READER, k=K, decoding=always).text,
        }
        asked = [question.text for question in questions]
        harness.compare(methods, asked, questions, [("Haystack", "ask")])


if __name__ == "__main__":
    main()
