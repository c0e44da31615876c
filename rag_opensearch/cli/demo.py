"""From nothing to a cited answer, on an invented company's handbook.

`--serve` adds the service, its page, and the local node's plugin with its pipeline.
"""

import os
import shlex
from contextlib import closing, suppress
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

from typer import Option

from rag_opensearch.acl import Principal
from rag_opensearch.cli import render
from rag_opensearch.cli.options import Json, Setup
from rag_opensearch.cli.serve import run_until_signal
from rag_opensearch.cli.terminal import log_to_stderr, notify, show
from rag_opensearch.errors import InputError
from rag_opensearch.settings import DEFAULT_SERVICE_PORT
from rag_opensearch.types import Document

if TYPE_CHECKING:
    from rag_opensearch.local import NodeStatus, PluginLink
    from rag_opensearch.rag import Rag
    from rag_opensearch.server import Server

# There is no --index, so the sample cannot land among anyone's own documents.
INDEX = "rag-opensearch-demo-handbook"
HANDBOOK = Path(__file__).with_name("handbook.jsonl")
# Steps, a table, links, and two dated pages that disagree, for the page to show.
_INTRANET = HANDBOOK.with_name("intranet.jsonl")
QUESTION = "How large is the signing bonus for a senior engineer?"
_ASKERS = (Principal("recruiter", ["staff", "hr"]), Principal("intern", ["staff"]))
_PAGE_USERS = [*_ASKERS, Principal("engineer", ["staff", "engineering"]), Principal("visitor")]
_PAGE_QUESTIONS = [
    QUESTION,
    "How long is parental leave?",
    "Can I work from another country?",
    "How do I book the survey boat?",
    "What are the hotel limits?",
    "How much is the bicycle allowance?",
    "How soon must an alert be acknowledged?",
]
_ARTICLES = "rag-opensearch-demo-articles"
_SEARCH = {
    "query": {"match": {"body": "parental leave"}},
    "ext": {"rag": {"question": "How long is parental leave?", "fields": ["body"]}},
}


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
        _serve(setup, port, json)
    elif port is not None:
        raise InputError("--port is the service's. Pass --serve with it.")
    else:
        _ask_twice(setup, json)


def _ask_twice(setup: Setup, json: bool) -> None:
    with setup.open_index(INDEX) as rag:
        rag.indices.models.prefetch()
        _store_handbook(rag)
        rag.load()
        replies = [(asker, rag.ask(QUESTION, asker)) for asker in _ASKERS]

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


def _serve(setup: Setup, port: int | None, as_json: bool) -> None:
    import secrets

    from rag_opensearch import local
    from rag_opensearch.local.launch import NETRC
    from rag_opensearch.operations.index import chosen_url

    log_to_stderr()
    url = chosen_url(setup.url or None)
    on_local_node = url is None or url.rstrip("/") == local.status().url
    # The same link as last time spares the node a restart.
    last = local.plugin_link() if on_local_node else None
    secret = last.secret if last else secrets.token_hex(32)
    with setup.open_index(INDEX) as rag:
        wanted = [last and urlsplit(last.url).port, DEFAULT_SERVICE_PORT]
        server = _open_server(rag, secret, port, [each for each in wanted if each])
        rag.indices.models.prefetch()
        parts = [f"The page, where you can switch users:\n  {server.url}/"]
        facts: dict[str, object] = {"index": INDEX, "page": f"{server.url}/"}
        if on_local_node:
            if last and last.url != server.url:
                notify(
                    f"The local node's plugin called {last.url}, and will now call the demo. To "
                    f"undo that: rag-opensearch local start --plugin --service-url {last.url}"
                )
            node = _link_node(local.PluginLink(server.url, secret))
            facts |= {"url": node.url, "curl": _curl(node.url)}
            # People paste this one, and their shell's history keeps it.
            curl = _curl(node.address, "--netrc-file", str(node.folder / NETRC))
            parts.append(f"An answer inside _search, from an ordinary index:\n{curl}")
        else:
            parts.append(
                "The plugin is set up only on the local node. Leave the URL out to try it."
            )
        _store_handbook(rag, _INTRANET)
        parts.append(
            f"Chat clients take the base URL {server.url}/v1, and a user's name as the API key. "
            f"Agents call {server.url}/mcp."
        )
        facts["report"] = f"rag-opensearch feedback report --index {INDEX} --unrestricted"
        parts.append(
            "What the page's users marked as wrong, and what went unanswered. Add any --url "
            f"that you gave here:\n  {facts['report']}"
        )
        parts.append("Press Ctrl-C to stop. `rag-opensearch local stop` then stops OpenSearch.")
        run_until_signal(server, lambda: show(facts, "\n\n".join(parts), as_json))


def _store_handbook(rag: "Rag", *more: Path) -> None:
    from rag_opensearch.ingest.files import read_documents

    notify(f"Storing a sample handbook in the index {INDEX}.")
    rag.ingest(read_documents([HANDBOOK, *more]))


def _open_server(rag: "Rag", secret: str, port: int | None, wanted: list[int]) -> "Server":
    """Listen on `port` if it is given, else on the first free one of `wanted`, else on any."""
    from pydantic import SecretStr

    from rag_opensearch.server import Demo, Server, ServiceSettings

    choices = Demo(_PAGE_USERS, _PAGE_QUESTIONS)
    # Not from the environment, whose keys and audit log are a real service's.
    settings = ServiceSettings.model_construct(
        plugin_secret=SecretStr(secret), audit_log=Path(os.devnull), keep_unanswered=True
    )
    for each in wanted if port is None else []:
        with suppress(InputError):
            return Server(rag, settings, port=each, demo=choices)
    return Server(rag, settings, port=port or 0, demo=choices)


def _link_node(link: "PluginLink") -> "NodeStatus":
    """Start the local node with its plugin, its pipeline and an ordinary index to search."""
    from rag_opensearch import local
    from rag_opensearch.ingest.files import read_documents
    from rag_opensearch.store import Cluster, pipelines

    node = local.start(notify, link)
    # An ordinary index has no ACLs, so it gets only the pages that all staff may see.
    pages = {
        page.id: {"title": page.title, "body": page.text}
        for page in read_documents([HANDBOOK])
        if isinstance(page, Document) and page.acl and page.acl.access(_ASKERS[1]).visible
    }
    with closing(Cluster(str(node.url))) as cluster:
        if pipelines.read_pipeline(cluster, "rag") is None:
            pipelines.install(cluster)
        pipelines.fill(cluster, _ARTICLES, pages)
    return node


def _curl(url: str | None, *options: str) -> str:
    target = f"{url}/{_ARTICLES}/_search?search_pipeline=rag&pretty"
    body = ["-H", "Content-Type: application/json", "-d", dumps(_SEARCH)]
    return shlex.join(["curl", *options, target, *body])
