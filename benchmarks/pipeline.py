"""A whole `ask` against a Haystack pipeline with the same three models, on nq dev."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.support.harness import ASKER, DATA, Run
from benchmarks.support.processes import json_worker
from rag_opensearch import Decoding
from rag_opensearch.models.onnx.runtime import usable_cores
from rag_opensearch.models.protocols import TokenRules
from rag_opensearch.retrieval.ranking import RERANK_MARGIN
from rag_opensearch.retrieval.retriever import CANDIDATES
from rag_opensearch.settings import PROFILES, cache_folder

ARGUMENTS = DATA | {"--questions": 150}
K = 5
PEERS = Path(__file__).parent / "support" / "peers"


def haystack_python() -> Path:
    """The interpreter of an environment of its own, installed on first use."""
    folder = cache_folder() / "benchmarks" / "haystack"
    python, wanted = folder / "bin" / "python", PEERS / "haystack_requirements.txt"
    installed = folder / wanted.name
    if not installed.exists() or installed.read_text() != wanted.read_text():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", wanted], check=True)
        shutil.copy(wanted, installed)
    return python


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
    command = [haystack_python(), "-P", PEERS / "haystack_worker.py", json.dumps(settings)]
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
