"""What marginalising gains over the top passage alone, and how many passages it reads for that."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.support.harness import ASKER, DATA, Run, log, percent, table
from benchmarks.tuning import Remembering
from rag_opensearch import Decoding, Rag
from rag_opensearch.calibration import DEFAULT_CALIBRATION
from rag_opensearch.evaluation import Question
from rag_opensearch.evaluation.metrics import exact_match, f1, paired_difference
from rag_opensearch.models.folders import exported
from rag_opensearch.models.onnx.runtime import Runtime

COUNTS = {"tatqa": 300, "covidqa": 100, "squad2": 0, "nq": 488}
ARGUMENTS = (
    DATA
    | {f"--{name}": count for name, count in COUNTS.items()}
    | {"--split": "dev", "--temperature": DEFAULT_CALIBRATION.temperature}
)
METHODS = ("The top passage alone", "Every passage answers", "Doubt kept")
GUESSING = Decoding(abstain=False, length="short")


def main(run: Run) -> None:
    generator = Remembering(exported("generator", DEFAULT_CALIBRATION.generator, log), Runtime())
    answering = Rag(generator=generator)
    # With no weight the checker is not asked, so every prompt that is counted is a passage.
    unweighted = {"weights": {}, "answerable": None}
    kept = replace(DEFAULT_CALIBRATION, temperature=run.options.temperature, **unweighted)

    def measure(rag: Rag, question: Question) -> list[tuple[float, ...]]:
        """For each method: EM, F1, passages read, and whether the top one is gold."""
        generator.forget()
        found = replace(rag.retrieve(question.text, ASKER), calibrations=(kept,))
        gold = any(hit.doc_id in question.gold for hit in found.hits[:1])
        scores = []
        # All have the same prompt, so that only the mixing differs.
        for given in (
            replace(found, hits=found.hits[:1], log_prior=[0.0][: len(found.hits)]),
            replace(found, calibrations=(replace(kept, keeps_doubt=False),)),
            found,
        ):
            generator.prompts.clear()
            text, answers = answering.answer(given, decoding=GUESSING).text, question.answers
            scores.append(
                (exact_match(text, answers), f1(text, answers), len(generator.prompts), gold)
            )
        return scores

    rows = []
    for name in COUNTS:
        if not (count := getattr(run.options, name)):
            continue
        asked = [each for each in run.questions(None, name, run.options.split) if each.answers]
        scored = np.array(run.each(name, partial(measure, run.indexed(name)), asked[:count]), float)
        alone = scored[:, 0].T
        label = f"{name}, n={len(scored)}, top is gold for {alone[3].mean():.0%}"
        for method, own in zip(METHODS, scored.transpose(1, 2, 0), strict=True):
            gains = (percent(paired_difference(own[n].tolist(), alone[n].tolist())) for n in (0, 1))
            means = (f"{100 * own[n].mean():.1f}" for n in (0, 1))
            rows.append([label, method, *means, *gains, f"{own[2].mean():.2f}"])
    table(["Set", "Method", "EM", "F1", "Gain in EM", "Gain in F1", "Passages read"], rows)
