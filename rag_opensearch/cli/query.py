"""Commands that read an index as one user: search, ask, verify and the like."""

from typing import Annotated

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
from rag_opensearch.cli.terminal import show
from rag_opensearch.settings import Decoding
from rag_opensearch.types import Mode

_Question = Annotated[str, Argument(metavar="QUESTION", help="Put it in quotes.")]
_Mode = Annotated[Mode | None, Option(help="RAG-Sequence, RAG-Token or Fusion-in-Decoder.")]


def search(
    question: _Question,
    who: AskerOptions,
    searching: SearchOptions,
    target: Target,
    k: K = 10,
    json: Json = False,
) -> None:
    """Find the best passages that a user may see."""
    asker, options = who.asker(), searching.keywords()
    with target.open() as rag:
        hits = rag.search(question, asker, k=k, **options)
    show(hits, render.hits(hits), json)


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
    asker, options, decoding = who.asker(), searching.keywords(), answering.decoding()
    history = conversation.history()
    with target.open() as rag:
        answer = rag.ask(
            question,
            asker,
            mode=mode,
            k=k,
            decoding=decoding,
            history=history,
            second_hop=answering.second_hop,
            **options,
        )
    show(answer, render.answer(answer), json)


def verify(
    claim: Annotated[str, Argument(metavar="CLAIM", help="One statement. Put it in quotes.")],
    who: AskerOptions,
    searching: SearchOptions,
    target: Target,
    k: K = 5,
    json: Json = False,
) -> None:
    """Check a claim against what a user may see."""
    asker, options = who.asker(), searching.keywords()
    with target.open() as rag:
        verdict = rag.verify(claim, asker, k=k, **options)
    show(verdict, render.verdict(verdict), json)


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
    asker, options, decoding = who.asker(), searching.keywords(), Decoding(beams=beams)
    with target.open() as rag:
        written = rag.question_for(answer, asker, mode=mode, k=k, decoding=decoding, **options)
    show(written, render.question(written), json)


def text(doc_id: DocId, who: AskerOptions, target: Target, json: Json = False) -> None:
    """Print the text of a document that a user may see. Offsets refer to the one in --json."""
    asker = who.asker()
    with target.open() as rag:
        found = rag.text(doc_id, asker)
    show(found, found.text, json)


def status(who: AskerOptions, target: Target, json: Json = False) -> None:
    """Describe an index. Counts cover everything, or what --user may see."""
    asker = who.asker() if who.named else UNRESTRICTED
    with target.open() as rag:
        found = rag.status(asker)
    show(found, render.status(found), json)
