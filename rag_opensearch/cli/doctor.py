"""The command that checks an index and its cluster."""

import textwrap
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from rag_opensearch.cli.options import Json, Target
from rag_opensearch.cli.terminal import one_line, progress, show

if TYPE_CHECKING:
    from rag_opensearch.operations.doctor import Finding

WIDTH = 100
INDENT = 32


def doctor(
    target: Target,
    fix: Annotated[bool, Option("--fix", help="Repair what is safe to repair.")] = False,
    json: Json = False,
) -> None:
    """Check an index and its cluster, and give a remedy for each fault."""
    with target.open() as rag, progress("Checking") as update:
        diagnosis = rag.doctor(fix=fix, progress=update)
    findings = diagnosis.findings
    states = Counter(map(_state, findings))
    summary = ", ".join(f"{state}: {count}" for state, count in sorted(states.items()))
    text = "\n".join([*map(_entry, findings), "", f"{summary.capitalize()}."])
    show({**vars(diagnosis), "healthy": diagnosis.healthy}, text, json)
    if not diagnosis.healthy:
        raise typer.Exit(1)


def _state(finding: "Finding") -> str:
    return "fixed" if finding.fixed else finding.level.replace("_", " ")


def _entry(finding: "Finding") -> str:
    lines = [_wrapped(f"{_state(finding):13}{finding.check}", finding.found)]
    if finding.remedy and not finding.fixed:
        lines.append(_wrapped("", f"Remedy: {finding.remedy}"))
    return "\n".join(lines)


def _wrapped(label: str, text: str) -> str:
    return textwrap.fill(
        one_line(text),
        WIDTH,
        initial_indent=label.ljust(INDENT),
        subsequent_indent=" " * INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
