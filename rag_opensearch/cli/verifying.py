"""The command that checks a claim."""

from typing import Annotated, Final

from typer import Argument

from rag_opensearch.cli import render
from rag_opensearch.cli.options import Finding, Json, K, Target, Who
from rag_opensearch.cli.terminal import show
from rag_opensearch.generation.claims_verdict import Verdict

_HEADLINES: Final = {
    "supports": "Supported.",
    "refutes": "Refuted.",
    "not_enough_information": (
        "Not enough information. No passage that you may see settles this claim."
    ),
}


def verify(
    claim: Annotated[str, Argument(metavar="CLAIM", help="One statement. Put it in quotes.")],
    who: Who,
    finding: Finding,
    target: Target,
    k: K = 5,
    json: Json = False,
) -> None:
    """Check a claim against what a user may see."""
    reader, query = who.reader(), finding.query()
    with target.open() as rag:
        verdict = rag.verify(claim, reader, k=k, retrieval=finding.retrieval, filter=query)
    show(verdict, text(verdict), json)


def text(verdict: Verdict) -> str:
    shares = verdict.probabilities
    parts = [_HEADLINES[verdict.label], render.quotes(verdict.citations)]
    if verdict.opposing:
        parts.append("Other passages say the opposite:")
        parts.append(render.quotes(verdict.opposing, len(verdict.citations) + 1))
    parts.append(
        f"Supports {shares.supports:.2f}, refutes {shares.refutes:.2f}, not enough information "
        f"{shares.not_enough_information:.2f}, in {verdict.timings['total']:.2f} s."
    )
    return "\n\n".join(filter(None, parts))
