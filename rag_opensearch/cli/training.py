"""The command that fine-tunes the query encoder and the generator."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

from typer import Argument, Option

from rag_opensearch.cli.options import Encoding, Finding, Json, Target, Who
from rag_opensearch.cli.render import table
from rag_opensearch.cli.terminal import progress, show
from rag_opensearch.training_options import Learner, Marginal, Objective, Training

if TYPE_CHECKING:
    from rag_opensearch.training import TrainingReport

_SCORES: Final = {
    "accuracy": "Accuracy",
    "wrong_verdicts": "Wrong verdicts",
    "f1": "F1",
    "exact_match": "Exact match",
    "answered": "Answered",
    "recall": "Recall@5",
    "dense_recall": "Dense recall@5",
}


@dataclass(frozen=True, kw_only=True)
class Learning:
    learn: Annotated[Learner | None, Option(help="Which models learn. Default: both.")] = None
    objective: Annotated[
        Objective, Option(help="The paper's loss, or distillation from a frozen generator.")
    ] = Training.objective
    mode: Annotated[Marginal, Option(help="RAG-Sequence or RAG-Token.")] = Training.mode
    k: Annotated[int, Option("-k", "--k", help="Passages read for each example.")] = Training.k
    candidates: Annotated[int, Option(help="Passages that each search brings to the prior.")] = (
        Training.candidates
    )
    lora: Annotated[
        int | None, Option(metavar="RANK", help="Train adapters of this rank, such as 16.")
    ] = None
    epochs: Annotated[int, Option(help="The most passes over the examples.")] = Training.epochs
    batch_size: Annotated[int, Option(help="Examples in a step.")] = Training.batch_size
    encoder_rate: Annotated[float | None, Option(help="The encoder's learning rate.")] = None
    generator_rate: Annotated[float | None, Option(help="The generator's learning rate.")] = None
    validation: Annotated[float, Option(help="The share of examples to hold out.")] = (
        Training.validation
    )
    patience: Annotated[int, Option(help="Stop after so many validations without a gain.")] = (
        Training.patience
    )
    hide: Annotated[
        float, Option(help="The share of questions also shown a passage that lacks the answer.")
    ] = Training.hide
    bf16: Annotated[
        bool, Option("--bf16", help="Run the generator in bfloat16, if the hardware has it.")
    ] = False
    seed: Annotated[int, Option(help="The same seed gives the same run.")] = Training.seed


def train(
    file: Annotated[
        Path,
        Argument(metavar="FILE", help="Rows with `question` and `answers`, or claims."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    who: Who,
    learning: Learning,
    finding: Finding,
    target: Target,
    validation_file: Annotated[
        Path | None, Option(metavar="FILE", help="Validate on these rows, and hold out no share.")
    ] = None,
    limit: Annotated[int | None, Option(help="The most rows to read.")] = None,
    restart: Annotated[bool, Option("--restart", help="Discard an unfinished run.")] = False,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Fine-tune the query encoder and the generator on your own examples."""
    reader, query = who.reader(), finding.query()
    options = Training(**asdict(learning), retrieval=finding.retrieval)
    from rag_opensearch import training

    examples = training.read_examples(file, limit, encoding=encoding)
    held = training.read_examples(validation_file, encoding=encoding) if validation_file else None
    with target.open() as rag, progress("Loading the models") as update:
        report = training.train(
            rag,
            examples,
            reader,
            out,
            options,
            validation=held,
            filter=query,
            restart=restart,
            progress=update,
        )
    show(report, render(report), json)


def render(report: "TrainingReport") -> str:
    from rag_opensearch.training.report import harms

    start, kept = report.checks[0], report.kept
    rows = [
        [
            _SCORES[name],
            f"{100 * score.before:.1f}",
            f"{100 * score.after:.1f}",
            f"{100 * score.gain.value:+.1f} "
            f"({100 * score.gain.low:+.1f} to {100 * score.gain.high:+.1f})",
        ]
        for name, score in report.scores.items()
    ]
    loss = ["Loss", f"{start.loss:.3f}", f"{kept.loss:.3f}", f"{kept.loss - start.loss:+.3f}"]
    main = next(iter(report.scores.values()))
    lines = [
        f"Learnt from {report.examples:,} examples. Kept the weights after {kept.epoch:.3g} epochs"
        + (
            f", and stopped early at {report.checks[-1].epoch:.3g}."
            if report.stopped_early
            else "."
        ),
        "",
        table([[f"{report.held_out:,} held out", "Before", "After", "Change (95%)"], *rows, loss]),
        "",
    ]
    if report.worse:
        lines.append("The result is WORSE than its start. Keep serving the models that you had.")
        lines += harms(report.scores)
    elif main.gain.low <= 0:
        lines.append("The answers show no clear gain. Check with `eval` on other questions.")
    if report.collapsed:
        lines.append("Retrieval COLLAPSED: different questions now find the same passages.")
    if report.restricted:
        lines.append(
            "The generator has seen restricted passages, so it answers only the training user. "
            "--share-with allows others."
        )
    advice = "" if report.worse else " Pass it to other commands as --models."
    return "\n".join([*lines, f"Wrote {report.out}.{advice}"])
