"""Commands that read an index."""

from typing import Annotated, Final

from typer import Argument, Option

from rag_opensearch.acl import UNRESTRICTED
from rag_opensearch.cli import render
from rag_opensearch.cli import render as render_operations
from rag_opensearch.cli.documents import DocId
from rag_opensearch.cli.options import Conversation, Finding, Generating, Json, K, Target, Who
from rag_opensearch.cli.terminal import show
from rag_opensearch.generation.claims_verdict import Verdict
from rag_opensearch.settings import Decoding
from rag_opensearch.types import Mode

Question = Annotated[str, Argument(metavar="QUESTION", help="Put it in quotes.")]
ChosenMode = Annotated[Mode | None, Option(help="RAG-Sequence, RAG-Token or Fusion-in-Decoder.")]


def search(
    question: Question, who: Who, finding: Finding, target: Target, k: K = 10, json: Json = False
) -> None:
    """Find the best passages that a user may see."""
    reader, query = who.reader(), finding.query()
    with target.open() as rag:
        hits = rag.search(question, reader, k=k, retrieval=finding.retrieval, filter=query)
    show(hits, render.hits(hits), json)


def ask(
    question: Question,
    who: Who,
    finding: Finding,
    conversation: Conversation,
    generating: Generating,
    target: Target,
    mode: ChosenMode = None,
    k: K = 5,
    json: Json = False,
) -> None:
    """Answer with citations from what a user may see, or abstain."""
    reader, query, decoding = who.reader(), finding.query(), generating.decoding()
    history = conversation.history()
    with target.open() as rag:
        answer = rag.ask(
            question,
            reader,
            mode=mode,
            k=k,
            retrieval=finding.retrieval,
            filter=query,
            decoding=decoding,
            history=history,
            second_hop=generating.second_hop,
        )
    show(answer, render.answer(answer), json)


def write_question(
    answer: Annotated[str, Argument(metavar="ANSWER", help="A name, a number or a short phrase.")],
    who: Who,
    finding: Finding,
    target: Target,
    mode: ChosenMode = None,
    beams: Annotated[int | None, Option(help="Beams to search with; 1 is greedy.")] = None,
    k: K = 5,
    json: Json = False,
) -> None:
    """Write a question that has this answer, from what a user may see."""
    reader, query, decoding = who.reader(), finding.query(), Decoding(beams=beams)
    with target.open() as rag:
        written = rag.question_for(
            answer,
            reader,
            mode=mode,
            k=k,
            retrieval=finding.retrieval,
            filter=query,
            decoding=decoding,
        )
    show(written, render.question(written), json)


def text(doc_id: DocId, who: Who, target: Target, json: Json = False) -> None:
    """Print the text of a document that a user may see. Offsets refer to the one in --json."""
    reader = who.reader()
    with target.open() as rag:
        found = rag.text(doc_id, reader)
    show(found, found.text, json)


def status(who: Who, target: Target, json: Json = False) -> None:
    """Describe an index. Counts cover everything, or what --user may see."""
    reader = who.reader() if who.named else UNRESTRICTED
    with target.open() as rag:
        found = rag.status(reader)
    show(found, render_operations.status(found), json)


# ~ The command that checks a claim.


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
    show(verdict, verdict_text(verdict), json)


def verdict_text(verdict: Verdict) -> str:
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
