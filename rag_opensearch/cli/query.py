"""Commands that read an index as one user: search, ask, verify and the like."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rag_opensearch.acl import UNRESTRICTED
from rag_opensearch.cli import render
from rag_opensearch.cli.options import (
    AnswerOptions,
    AskerOptions,
    Beams,
    DocId,
    HistoryOptions,
    Json,
    K,
    SearchOptions,
    Target,
)
from rag_opensearch.cli.terminal import GrowingResult, show
from rag_opensearch.errors import EndpointError, RagError
from rag_opensearch.settings import Decoding
from rag_opensearch.types import AnswerPart, Mode, Retrieved

if TYPE_CHECKING:
    from rag_opensearch.rag import Rag

_Question = Annotated[str, Argument(metavar="QUESTION", help="Put it in quotes.")]
_Mode = Annotated[Mode | None, Option(help="RAG-Sequence, RAG-Token or Fusion-in-Decoder.")]


def search(
    question: _Question,
    who: AskerOptions,
    searching: SearchOptions,
    target: Target,
    k: K = 10,
    ids: Annotated[
        bool, Option("--ids", help="Show each file's whole id, as `acl set` and `delete` take it.")
    ] = False,
    json: Json = False,
) -> None:
    """Find the best passages that a user may see."""
    asker, options = who.asker(target), searching.keywords()
    with target.open() as rag:
        hits = rag.search(question, asker, k=k, **options)
    show(hits, render.hits(hits, replace(_naming(rag), whole_id=ids)), json)


def ask(
    question: _Question,
    who: AskerOptions,
    searching: SearchOptions,
    conversation: HistoryOptions,
    answering: AnswerOptions,
    target: Target,
    mode: _Mode = None,
    k: K = 5,
    json: Json = False,
) -> None:
    """Answer with citations from what a user may see, or abstain."""
    asker, options, decoding = who.asker(target), searching.keywords(), answering.decoding()
    options |= {"history": conversation.history(), "second_hop": answering.second_hop}
    with target.open() as rag, _passages_on_failure(rag, json):
        rag.indices.prefetch()
        found = rag.retrieve(question, asker, k=k, **options)
        if json:
            show(rag.answer(found, mode=mode, decoding=decoding), "", json)
        else:
            _print_as_written(rag, found, mode, decoding)


def verify(
    claim: Annotated[str, Argument(metavar="CLAIM", help="One statement. Put it in quotes.")],
    who: AskerOptions,
    searching: SearchOptions,
    target: Target,
    k: K = 5,
    json: Json = False,
) -> None:
    """Check a claim against what a user may see."""
    asker, options = who.asker(target), searching.keywords()
    with target.open() as rag, _passages_on_failure(rag, json):
        verdict = rag.verify(claim, asker, k=k, **options)
    show(verdict, render.verdict(verdict, _naming(rag)), json)


def write_question(
    answer: Annotated[str, Argument(metavar="ANSWER", help="A name, a number or a short phrase.")],
    who: AskerOptions,
    searching: SearchOptions,
    target: Target,
    mode: _Mode = None,
    beams: Beams = None,
    k: K = 5,
    json: Json = False,
) -> None:
    """Write a question that has this answer, from what a user may see."""
    asker, options, decoding = who.asker(target), searching.keywords(), Decoding(beams=beams)
    with target.open() as rag:
        written = rag.question_for(answer, asker, mode=mode, k=k, decoding=decoding, **options)
    show(written, render.question(written, _naming(rag)), json)


def text(doc_id: DocId, who: AskerOptions, target: Target, json: Json = False) -> None:
    """Print the text of a document that a user may see. Offsets refer to the one in --json."""
    asker = who.asker(target)
    with target.open() as rag:
        found = rag.text(doc_id, asker)
    show(found, found.text, json)


def status(who: AskerOptions, target: Target, json: Json = False) -> None:
    """Describe an index. Counts cover everything, or what --user may see."""
    asker = who.asker(target) if who.named else UNRESTRICTED
    with target.open() as rag:
        found = rag.status(asker)
    show(found, render.status(found), json)


def _naming(rag: "Rag") -> render.Naming:
    return render.Naming(index=len(rag.indices.members) > 1)


def _print_as_written(rag: "Rag", found: Retrieved, mode: Mode | None, decoding: Decoding) -> None:
    from rag_opensearch.generation.pending import Pending

    parts, result = list[AnswerPart](), GrowingResult()
    rewritten = found.question if found.rewritten else None

    def show_part(part: AnswerPart) -> None:
        parts.append(part)
        result.show(render.so_far(rewritten, parts))

    pending = Pending(found, mode, decoding=decoding, on_part=show_part)
    try:
        rag.settle([pending])
        answer = pending.answer.result()
    except (RagError, KeyboardInterrupt):
        if parts:  # They stand, so their markers need their sources.
            result.show(render.unfinished(rewritten, parts, _naming(rag)), "\n\n")
        raise
    result.show(render.answer(answer, _naming(rag)), "\n")


@contextmanager
def _passages_on_failure(rag: "Rag", as_json: bool) -> Iterator[None]:
    """Without the generator's endpoint, what was found can still be read."""
    try:
        yield
    except EndpointError as error:
        cause = {"type": "unavailable", "message": str(error)}
        if as_json or error.related:
            to_read = render.to_read(error.related, _naming(rag))
            show({"error": cause, "related": error.related}, to_read, as_json)
        raise
