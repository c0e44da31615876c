"""From nothing to a cited answer, on an invented company's handbook."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rag_opensearch.acl import Principal
from rag_opensearch.cli import render
from rag_opensearch.cli.options import Json, Setup
from rag_opensearch.cli.terminal import notify, show
from rag_opensearch.errors import InputError

INDEX = "rag-opensearch-demo-handbook"
HANDBOOK = Path(__file__).with_name("handbook.jsonl")
QUESTION = "How large is the signing bonus for a senior engineer?"
ASKERS = (Principal("recruiter", ["staff", "hr"]), Principal("intern", ["staff"]))


def demo(
    setup: Setup,
    serve: Annotated[
        bool, Option("--serve", help="Stay up with the plugin, the service and the page.")
    ] = False,
    port: Annotated[int | None, Option(help="The service's port, with --serve.")] = None,
    json: Json = False,
) -> None:
    """Ask a sample handbook one question, as two different users."""
    if serve:
        from rag_opensearch.cli.demo_service import serve_demo

        serve_demo(setup, port, json)
    elif port is not None:
        raise InputError("--port is the service's. Pass --serve with it.")
    else:
        _ask_twice(setup, json)


def _ask_twice(setup: Setup, json: bool) -> None:
    from rag_opensearch.ingest.files import read_documents

    # There is no --index, so the sample cannot land among anyone's own documents.
    with setup.open_index(INDEX) as rag:
        notify(f"Storing a sample handbook in the index {INDEX}.")
        rag.ingest(read_documents([HANDBOOK]))
        rag.load()
        replies = [(asker, rag.ask(QUESTION, asker)) for asker in ASKERS]

    parts = [f"Question: {QUESTION}"]
    for asker, answer in replies:
        parts.append(f"--- Asked by {asker.user} (groups: {', '.join(asker.groups)})")
        parts.append(render.answer(answer))
    parts.append(
        "Only the group hr may see the page on pay. Ask your own question, with the same options:\n"
        f"  rag-opensearch ask 'How long is parental leave?' --index {INDEX} "
        "--user intern --group staff"
    )
    answers = [{"principal": asker, "answer": answer} for asker, answer in replies]
    show({"index": INDEX, "question": QUESTION, "answers": answers}, "\n\n".join(parts), json)
