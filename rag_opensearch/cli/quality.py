"""Commands for the models and their quality."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final, cast

from typer import Argument, Exit, Option

from rag_opensearch.cli.options import Encoding, Finding, Generating, Json, K, Target, Who
from rag_opensearch.cli.terminal import notify, one_line, progress, show
from rag_opensearch.errors import InputError

if TYPE_CHECKING:
    from rag_opensearch.evaluation import Gate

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
    from rag_opensearch.cli import scores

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
        show(report, scores.report(report), json)
        for warning in report.leak_check.warnings:
            notify(f"Warning: {one_line(warning)}")
        for failure in report.failures:
            notify(f"Failed: {one_line(failure)}")
    if not report.passed:
        raise Exit(GATE_FAILED)
