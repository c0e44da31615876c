"""Commands for the models and their quality."""

from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

from rag_opensearch.cli import scores
from rag_opensearch.cli.options import Encoding, Finding, Generating, Json, K, Target, Who
from rag_opensearch.cli.terminal import progress, show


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
        Path, Argument(metavar="FILE", help="JSON Lines with `question`, `answers` and `gold`.")
    ],
    who: Who,
    finding: Finding,
    generating: Generating,
    target: Target,
    mode: Annotated[
        list[str] | None,
        Option(metavar="sequence|token", help="What to score. Repeatable. Default: both."),
    ] = None,
    baselines: Annotated[
        bool, Option("--baselines", help="Add no-retrieval, top-passage and one-prompt.")
    ] = False,
    limit: Annotated[int | None, Option(help="Use only this many of the first questions.")] = None,
    k: K = 5,
    encoding: Encoding = "utf-8",
    json: Json = False,
) -> None:
    """Score retrieval, answers, citations and latency."""
    from rag_opensearch import evaluation

    reader, query, decoding = who.reader(), finding.query(), generating.decoding()
    questions = evaluation.read_questions(file, limit, encoding=encoding)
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
        )
    show(report, scores.report(report), json)
