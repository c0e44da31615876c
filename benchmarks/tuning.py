"""On nq train: what the prior's temperature and each stopping rule cost."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from benchmarks.support.harness import ASKER, DATA, Run, log, table
from rag_opensearch import Decoding, Rag
from rag_opensearch.evaluation import Question
from rag_opensearch.evaluation.metrics import exact_match
from rag_opensearch.models.folders import exported
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.models.onnx.seq2seq import Seq2SeqModel
from rag_opensearch.retrieval.ranking import log_softmax
from rag_opensearch.settings import PROFILES
from rag_opensearch.types import Tokens

ARGUMENTS = DATA | {"--questions": 400}
TEMPERATURES = (0.5, 1.0, 2.0)
MASSES = (0.8, 0.9, 0.95, 1.0)
METHODS = (("sequence", "thorough"), ("sequence", "fast"), ("token", "thorough"))


class Remembering(Seq2SeqModel):
    """Runs the model once for what several settings ask of it."""

    def forget(self) -> None:
        self._contexts: dict[Tokens, Any] = {}
        self._rows: dict[Any, Any] = {}
        self.prompts: set[Tokens] = set()

    def encode(self, prompts: Sequence[Tokens]) -> list[Any]:
        self.prompts.update(prompts)
        new = [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._contexts]
        self._contexts.update(zip(new, super().encode(new), strict=True))
        return [self._contexts[prompt] for prompt in prompts]

    def predict(self, queries: Sequence[Any]) -> list[Any]:
        new = [query for query in queries if query not in self._rows]
        self._rows.update(zip(new, super().predict(new), strict=True))
        return [self._rows[query] for query in queries]


def main(run: Run) -> None:
    rag = run.indexed()
    folder = exported("generator", PROFILES["default"].generator, log)
    generator = Remembering(folder, Runtime())
    answering = Rag(generator=generator)

    def measure(question: Question) -> dict[tuple, list[int]]:
        scores = {}
        generator.forget()
        retrieved = rag.retrieve(question.text, ASKER)
        logits = [hit.score for hit in retrieved.hits]
        for temperature, mass, (mode, rescoring) in product(TEMPERATURES, MASSES, METHODS):
            weighed = replace(retrieved, log_prior=log_softmax(logits, temperature))
            decoding = Decoding(
                prior_mass=mass,
                rescoring=rescoring,
                abstain=False,
                calibrated=False,
                length="short",
            )
            answer = answering.answer(weighed, mode=mode, decoding=decoding)
            right = exact_match(answer.text, question.answers)
            kept = bool(retrieved.relevant) and bool(answer.citations)
            read = sum(passage.posterior is not None for passage in answer.passages)
            scores[mode, rescoring, temperature, mass] = [right, right and kept, read]
        return scores

    scored = run.each("settings", measure, run.questions(run.options.questions, split="train"))
    table(
        ["Mode", "Rescoring", "Temperature", "Prior mass", "EM", "EM, declining", "Passages read"],
        [
            [
                *setting,
                *(np.mean([each[setting] for each in scored], axis=0) * [100, 100, 1]).round(2),
            ]
            for setting in sorted(scored[0])
        ],
    )
