"""The command that fits confidence and abstention."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

from typer import Argument, Option

from rag_opensearch.cli.options import Encoding, Json, Target, Who
from rag_opensearch.cli.render import table
from rag_opensearch.cli.terminal import progress, show
from rag_opensearch.errors import InputError

if TYPE_CHECKING:
    from rag_opensearch.evaluation.calibrating import CalibrationReport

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
    show(report, _render(report), json)


def _render(report: "CalibrationReport") -> str:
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
        table([["Threshold", "Answered", "Of those, wrong", ""], *rows]),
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
