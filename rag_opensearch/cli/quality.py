"""Commands for the models and their quality."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final, cast

from typer import Argument, Exit, Option

from rag_opensearch.cli import render
from rag_opensearch.cli.options import Encoding, Finding, Generating, Json, K, Target, Who
from rag_opensearch.cli.terminal import notify, one_line, progress, show
from rag_opensearch.errors import InputError
from rag_opensearch.settings import Learner, Marginal, Objective, Training

if TYPE_CHECKING:
    from rag_opensearch.evaluation import Gate
    from rag_opensearch.evaluation.calibrating import CalibrationReport
    from rag_opensearch.training import TrainingReport


GATE_FAILED: Final = 3


@dataclass(frozen=True, kw_only=True)
class Gating:
    minimum: Annotated[
        list[str] | None,
        Option("--min", metavar="SCORE=VALUE", help="Fail below this, as in em=0.6. Repeatable."),
    ] = None
    maximum: Annotated[
        list[str] | None,
        Option("--max", metavar="SCORE=VALUE", help="Fail above this, as in ece=0.1. Repeatable."),
    ] = None
    against: Annotated[
        Path | None, Option(metavar="FILE", help="Fail on a drop from this saved --json output.")
    ] = None
    tolerance: Annotated[
        float, Option(help="The drop that --against allows: 0.02 is two points.")
    ] = 0.0

    def gate(self) -> "Gate":
        from rag_opensearch.evaluation import Gate

        return Gate(
            minimum=_limits(self.minimum, "--min"),
            maximum=_limits(self.maximum, "--max"),
            against=self.against,
            tolerance=self.tolerance,
        )


def _limits(entries: list[str] | None, option: str) -> dict[str, float]:
    limits = {}
    for entry in entries or ():
        name, _, value = (part.strip() for part in entry.lower().partition("="))
        if name in limits:
            raise InputError(f"{option} names {name!r} twice. Keep one.")
        try:
            limits[name] = float(value)
        except ValueError:
            raise InputError(
                f"{option} {entry!r} cannot be read. Write a score and a share, as in em=0.6, "
                "and repeat the option for each score."
            ) from None
    return limits


def export(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    target: Target,
    json: Json = False,
) -> None:
    """Write the models to a folder that works offline."""
    with target.open() as rag:
        folder = rag.export(out)
    show({"out": folder}, f"Wrote {folder}. Pass it to other commands as --models.", json)


def evaluate(
    file: Annotated[
        Path, Argument(metavar="FILE", help="Rows with `question`, `answers` and `gold`.")
    ],
    who: Who,
    finding: Finding,
    generating: Generating,
    gating: Gating,
    target: Target,
    mode: Annotated[
        list[str] | None,
        Option(metavar="sequence|token|fusion", help="Repeatable. Default: sequence and token."),
    ] = None,
    baselines: Annotated[
        bool, Option("--baselines", help="Add no-retrieval, top-passage and one-prompt.")
    ] = False,
    limit: Annotated[int | None, Option(help="Use only this many of the first questions.")] = None,
    k: K = 5,
    encoding: Encoding = "utf-8",
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a report of each miss to this file.")
    ] = None,
    json: Json = False,
) -> None:
    """Score retrieval, answers, citations and latency. Exit with 3 on a leak or a failed gate."""
    from rag_opensearch import evaluation

    # Rows may name their own readers; `evaluate` refuses one that is left with none.
    reader = who.reader() if who.named or who.unrestricted else None
    query, decoding, gate = finding.query(), generating.decoding(), gating.gate()
    questions = evaluation.read_questions(file, limit, encoding=encoding)
    if html:
        evaluation.check_destination(html, inputs=filter(None, [file, gating.against]))
    # `evaluate` refuses a name that it does not know.
    methods = cast(
        "list[evaluation.Method]",
        [*(mode or evaluation.MODES), *(evaluation.BASELINES if baselines else ())],
    )
    with target.open() as rag, progress("Loading the models") as update:
        report = evaluation.evaluate(
            rag,
            questions,
            reader,
            methods,
            k,
            finding.retrieval,
            lambda done, total: update(f"Question {done:,} of {total:,}"),
            filter=query,
            decoding=decoding,
            gate=gate,
            second_hop=generating.second_hop,
        )
    try:
        if html:
            evaluation.write_html(report, html)
            notify(f"Wrote {html}. It holds text that the questions' readers may see.")
    finally:
        # A full disk must not cost the scores of a long run.
        show(report, render.report(report), json)
        for warning in report.leak_check.warnings:
            notify(f"Warning: {one_line(warning)}")
        for failure in report.failures:
            notify(f"Failed: {one_line(failure)}")
    if not report.passed:
        raise Exit(GATE_FAILED)


# ~ The command that fits confidence and abstention.


_ROWS: Final = 12
_BAR: Final = 50


def calibrate(
    who: Who,
    target: Target,
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="Questions as for `eval`. Without it, some are written."),
    ] = None,
    error_rate: Annotated[float, Option(help="The share of answers that may be wrong.")] = 0.1,
    hide: Annotated[
        float, Option(help="The share of questions also asked without their documents.")
    ] = 0.25,
    limit: Annotated[
        int | None, Option(help="The most questions to read, or to write (200).")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Fit and show, but store nothing.")] = False,
    reset: Annotated[bool, Option("--reset", help="Remove the index's calibration.")] = False,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Fit confidence, and the point at which to decline, to your own questions."""
    from rag_opensearch import evaluation

    if reset:
        if file or dry_run:
            raise InputError("--reset stands alone. Leave out the file and --dry-run.")
        with target.open() as rag:
            rag.set_calibration(None)
        show({"index": target.index, "calibration": None}, "Removed the calibration.", json)
        return
    reader = who.reader()
    questions = evaluation.read_questions(file, limit, encoding=encoding) if file else None
    with target.open() as rag, progress("Loading the models") as update:
        report = evaluation.calibrate(
            rag,
            questions,
            reader,
            error_rate=error_rate,
            hide=hide,
            count=200 if limit is None else limit,
            save=not dry_run,
            progress=update,
        )
    show(report, _calibration_text(report), json)


def _calibration_text(report: "CalibrationReport") -> str:
    fitted, curve, risk = report.calibration, report.curve, report.risk
    spread = {curve[(len(curve) * step - 1) // _ROWS] for step in range(1, _ROWS + 1)}
    rows = [
        [
            f"{point.threshold:.2f}",
            f"{point.coverage:.0%}",
            f"{point.risk:.0%}",
            "#" * round(point.risk * _BAR) + "  <- chosen" * (point.threshold == fitted.threshold),
        ]
        for point in curve
        if point in spread or point.threshold == fitted.threshold
    ]
    kind = "model-labelled questions" if report.model_labelled else "questions"
    lines = [
        f"{report.questions:,} {kind}, and {report.hidden:,} of them again with no source.",
        "",
        render.table([["Threshold", "Answered", "Of those, wrong", ""], *rows]),
        "",
        f"Threshold {fitted.threshold:.2f}, prior temperature {fitted.temperature:g}, "
        f"calibration error {report.calibration_error:.3f}.",
    ]
    if risk:
        lines.append(f"Wrong answers: {risk.value:.0%} ({risk.low:.0%} to {risk.high:.0%}).")
    if report.model_labelled:
        lines.append("The generator wrote these questions, so real ones will be harder.")
    lines.append("Stored in the index." if report.saved else "Nothing was stored.")
    return "\n".join(lines)


# ~ The command that fine-tunes the query encoder and the generator.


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
    show(report, training_text(report), json)


def training_text(report: "TrainingReport") -> str:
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
        render.table(
            [[f"{report.held_out:,} held out", "Before", "After", "Change (95%)"], *rows, loss]
        ),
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
