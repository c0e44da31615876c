"""Generation and whole answers against transformers and CTranslate2, on nq dev.

Every generation method gets the same passages, prior, prompt and threads. Nothing declines.
"""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.support.harness import ASKER, DATA, Run, log
from rag_opensearch import Decoding, Rag
from rag_opensearch.generation.spelling import respelled
from rag_opensearch.models.folders import exported
from rag_opensearch.models.onnx.runtime import Runtime, usable_cores
from rag_opensearch.models.onnx.seq2seq import Seq2SeqModel
from rag_opensearch.settings import PROFILES
from rag_opensearch.types import Retrieved, Tokens

ARGUMENTS = DATA | {"--questions": 30}
K, PAPER_K = 5, 50
MODELS = PROFILES["default"]
# Each is the time of the first method over the time of the second.
RATIOS = [
    ("transformers RAG-Sequence", "RAG-Sequence"),
    ("transformers RAG-Sequence", "RAG-Sequence, exact fp32"),
    ("transformers RAG-Token", "RAG-Token"),
    ("CTranslate2 int8, one prompt", "RAG-Sequence"),
    ("CTranslate2 int8, five passages", "int8, five passages"),
    ("CTranslate2 fp32, five passages", "fp32, five passages"),
    ("transformers RAG-Sequence", "whole ask"),
    ("RAG-Sequence, k = 50", "RAG-Sequence"),
    ("whole ask, k = 50", "whole ask"),
]


@dataclass(frozen=True)
class Case:
    top: Retrieved
    deep: Retrieved


Method = Callable[[Case], str | None]


def ours(default: Rag, fp32: Rag, int8: Rag) -> dict[str, Method]:
    def generate(rag: Rag, mode: str = "sequence", deep: bool = False, **options: object) -> Method:
        decoding = Decoding(abstain=False, calibrated=False, length="short", **options)
        return lambda case: (
            rag.answer(case.deep if deep else case.top, mode=mode, decoding=decoding).text
        )

    def ask(k: int) -> Method:
        decoding = Decoding(abstain=False, length="short")
        return lambda case: default.ask(case.top.question, ASKER, k=k, decoding=decoding).text

    every_passage = {"prior_mass": 1, "stop_early": False, "rescoring": "fast"}
    return {
        "RAG-Sequence": generate(default),
        "RAG-Sequence, exact fp32": generate(fp32, prior_mass=1, rescoring="thorough"),
        "RAG-Sequence, k = 50": generate(default, deep=True),
        "RAG-Token": generate(default, "token"),
        "int8, five passages": generate(int8, **every_passage),
        "fp32, five passages": generate(fp32, **every_passage),
        "whole ask": ask(K),
        "whole ask, k = 50": ask(PAPER_K),
    }


def generation_peers(generator: Seq2SeqModel) -> dict[str, Method]:
    # Here, as they need torch and the `benchmarks` extra.
    from benchmarks.support.peers.ctranslate import CTranslate
    from benchmarks.support.peers.transformers_rag import TransformersRag

    limits = generator.rules.max_tokens, usable_cores()
    reference = TransformersRag(MODELS.generator, K, *limits)
    int8, fp32 = (CTranslate(MODELS.generator, kind, *limits) for kind in ("int8", "float32"))

    def method(generate: Callable[..., Tokens], one_prompt: bool = False) -> Method:
        def answer(case: Case) -> str:
            top = case.top
            passages = [(hit.title, hit.text) for hit in top.hits]
            readings = [passages] if one_prompt else [[passage] for passage in passages]
            prompts = [generator.prompt(top.question, shown) for shown in readings]
            tokens = generate(prompts, [0.0] if one_prompt else top.log_prior)
            return respelled(generator.text(tokens), top.hits)

        return answer

    return {
        "transformers RAG-Sequence": method(lambda *given: reference.generate("sequence", *given)),
        "transformers RAG-Token": method(lambda *given: reference.generate("token", *given)),
        "CTranslate2 int8, one prompt": method(int8.generate, one_prompt=True),
        "CTranslate2 int8, five passages": method(int8.generate),
        "CTranslate2 fp32, five passages": method(fp32.generate),
    }


def main(run: Run) -> None:
    questions = run.questions(run.options.questions)
    default = run.indexed()
    cases = [
        Case(*(default.retrieve(question.text, ASKER, k=k) for k in (K, PAPER_K)))
        for question in questions
    ]
    generator = Seq2SeqModel(exported("generator", MODELS.generator, log), Runtime())
    precision = Runtime().precision_of(generator.folder, generator.manifest)
    print(f"nq dev, {len(cases)} questions, in {precision}")
    methods = ours(default, Rag(precision="fp32"), Rag(precision="int8"))
    run.compare(methods | generation_peers(generator), cases, questions, RATIOS)
