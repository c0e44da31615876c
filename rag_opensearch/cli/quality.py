"""Commands for the models and their quality: eval, calibrate, train and export."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final, cast

from typer import Argument, Exit, Option

from rag_opensearch.cli import render
from rag_opensearch.cli.options import (
    AnswerOptions,
    AskerOptions,
    Encoding,
    Json,
    K,
    SearchOptions,
    Target,
)
from rag_opensearch.cli.terminal import notify, one_line, progress, show
from rag_opensearch.errors import InputError
from rag_opensearch.settings import Learner, Objective, Training
from rag_opensearch.types import Mode

if TYPE_CHECKING:
    from rag_opensearch.evaluation import Gate

_GATE_FAILED: Final = 3


@dataclass(frozen=True, kw_only=True)
class _GateOptions:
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


@dataclass(frozen=True, kw_only=True)
class _TrainingOptions:
    learn: Annotated[Learner | None, Option(help="Which models learn. Default: both.")] = None
    objective: Annotated[
        Objective, Option(help="The paper's loss, or distillation from a frozen generator.")
    ] = Training.objective
    mode: Annotated[Mode, Option(help="RAG-Sequence, RAG-Token or Fusion-in-Decoder.")] = (
        Training.mode
    )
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


def evaluate(
    file: Annotated[
        Path, Argument(metavar="FILE", help="Rows with `question`, `answers` and `gold`.")
    ],
    who: AskerOptions,
    searching: SearchOptions,
    answering: AnswerOptions,
    gating: _GateOptions,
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
    encoding: Encoding = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a report of each miss to this file.")
    ] = None,
    json: Json = False,
) -> None:
    """Score retrieval, answers, citations and latency. Exit with 3 on a leak or a failed gate."""
    from rag_opensearch import evaluation

    # Rows may name their own askers; `evaluate` refuses one that is left with none.
    asker = who.asker(target) if who.named or who.unrestricted else None
    query, decoding, gate = searching.clause(), answering.decoding(), gating.gate()
    questions = evaluation.read_questions(file, limit, encoding=encoding, notify=notify)
    if html:
        evaluation.check_destination(html, inputs=filter(None, [file, gating.against]))
    with target.open() as rag, progress("Loading the models") as update:
        # `evaluate` refuses a name that it does not know.
        methods = cast(
            "list[evaluation.Method]",
            [*(mode or evaluation.usual_modes(rag)), *(evaluation.BASELINES if baselines else ())],
        )
        report = evaluation.evaluate(
            rag,
            questions,
            asker,
            methods,
            k,
            searching.retrieval,
            lambda done, total: update(f"Question {done:,} of {total:,}"),
            filter=query,
            decoding=decoding,
            gate=gate,
            second_hop=answering.second_hop,
        )
    try:
        if html:
            evaluation.write_html(report, html)
            notify(f"Wrote {html}. It holds text that the questions' readers may see.")
    finally:
        # A full disk must not cost the scores of a long run.
        show(report, render.evaluation(report), json)
        for warning in report.leak_check.warnings:
            notify(f"Warning: {one_line(warning)}")
        for failure in report.failures:
            notify(f"Failed: {one_line(failure)}")
    if not report.passed:
        raise Exit(_GATE_FAILED)


def calibrate(
    who: AskerOptions,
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
    encoding: Encoding = None,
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
    asker = who.asker(target)
    questions = None
    if file:
        questions = evaluation.read_questions(file, limit, encoding=encoding, notify=notify)
    with target.open() as rag, progress("Loading the models") as update:
        report = evaluation.calibrate(
            rag,
            questions,
            asker,
            error_rate=error_rate,
            hide=hide,
            count=200 if limit is None else limit,
            save=not dry_run,
            progress=update,
        )
    show(report, render.calibration(report), json)


def train(
    file: Annotated[
        Path,
        Argument(metavar="FILE", help="Rows with `question` and `answers`, or claims."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    who: AskerOptions,
    learning: _TrainingOptions,
    searching: SearchOptions,
    target: Target,
    validation_file: Annotated[
        Path | None, Option(metavar="FILE", help="Validate on these rows, and hold out no share.")
    ] = None,
    limit: Annotated[int | None, Option(help="The most rows to read.")] = None,
    restart: Annotated[bool, Option("--restart", help="Discard an unfinished run.")] = False,
    encoding: Encoding = None,
    json: Json = False,
) -> None:
    """Fine-tune the query encoder and the generator on your own examples."""
    from rag_opensearch.extras import require_extra

    require_extra("train", "Training")  # Before the local node starts.
    asker, query = who.asker(target), searching.clause()
    options = Training(**asdict(learning), retrieval=searching.retrieval)
    from rag_opensearch import training

    examples = training.read_examples(file, limit, encoding=encoding, notify=notify)
    held = None
    if validation_file:
        held = training.read_examples(validation_file, encoding=encoding, notify=notify)
    with target.open() as rag, progress("Loading the models") as update:
        report = training.train(
            rag,
            examples,
            asker,
            out,
            options,
            validation=held,
            filter=query,
            restart=restart,
            progress=update,
        )
    show(report, render.training(report), json)


def export(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    target: Target,
    json: Json = False,
) -> None:
    """Write the models to a folder that works offline."""
    with target.open() as rag:
        folder = rag.export(out)
    show({"out": folder}, f"Wrote {folder}. Pass it to other commands as --models.", json)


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
