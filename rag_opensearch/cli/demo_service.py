"""`demo --serve`: the local node with the plugin and its pipeline, the service, and the page."""

import json
import os
import secrets
import shlex
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import SecretStr

from rag_opensearch import local
from rag_opensearch.acl import Principal
from rag_opensearch.cli.demo import ASKERS, HANDBOOK, INDEX, QUESTION
from rag_opensearch.cli.options import Setup
from rag_opensearch.cli.serve import run_until_signal
from rag_opensearch.cli.terminal import log_to_stderr, notify, show
from rag_opensearch.errors import InputError
from rag_opensearch.ingest.files import read_documents
from rag_opensearch.local.launch import NETRC
from rag_opensearch.operations.index import chosen_url
from rag_opensearch.rag import Rag
from rag_opensearch.server import Demo, Server, ServiceSettings
from rag_opensearch.settings import DEFAULT_SERVICE_PORT
from rag_opensearch.store import Cluster, pipelines
from rag_opensearch.types import Document

ARTICLES = "rag-opensearch-demo-articles"
DEMO = Demo(
    [*ASKERS, Principal("engineer", ["staff", "engineering"]), Principal("visitor")],
    [QUESTION, "How long is parental leave?", "How soon must an alert be acknowledged?"],
)
SEARCH = {
    "query": {"match": {"body": "parental leave"}},
    "ext": {"rag": {"question": "How long is parental leave?", "fields": ["body"]}},
}


def serve_demo(setup: Setup, port: int | None, as_json: bool) -> None:
    log_to_stderr()
    url = chosen_url(setup.url or None)
    on_local_node = url is None or url.rstrip("/") == local.status().url
    # The same link as last time spares the node a restart.
    last = local.plugin_link() if on_local_node else None
    secret = last.secret if last else secrets.token_hex(32)
    with setup.open_index(INDEX) as rag:
        wanted = [last and urlsplit(last.url).port, DEFAULT_SERVICE_PORT]
        server = _server(rag, secret, port, [each for each in wanted if each])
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
        notify(f"Storing a sample handbook in the index {INDEX}.")
        rag.ingest(read_documents([HANDBOOK]))
        parts.append("Press Ctrl-C to stop. `rag-opensearch local stop` then stops OpenSearch.")
        run_until_signal(server, lambda: show(facts, "\n\n".join(parts), as_json))


def _server(rag: Rag, secret: str, port: int | None, wanted: list[int]) -> Server:
    # Not from the environment, whose keys and audit log are a real service's.
    settings = ServiceSettings.model_construct(
        plugin_secret=SecretStr(secret), audit_log=Path(os.devnull)
    )
    for each in wanted if port is None else []:
        with suppress(InputError):
            return Server(rag, settings, port=each, demo=DEMO)
    return Server(rag, settings, port=port or 0, demo=DEMO)


def _link_node(link: local.PluginLink) -> local.NodeStatus:
    node = local.start(notify, link)
    # An ordinary index has no ACLs, so it gets only the pages that all staff may see.
    pages = {
        page.id: {"title": page.title, "body": page.text}
        for page in read_documents([HANDBOOK])
        if isinstance(page, Document) and page.acl and page.acl.access(ASKERS[1]).visible
    }
    with closing(Cluster(str(node.url))) as cluster:
        if pipelines.read(cluster, "rag") is None:
            pipelines.install(cluster)
        pipelines.fill(cluster, ARTICLES, pages)
    return node


def _curl(url: str | None, *options: str) -> str:
    target = f"{url}/{ARTICLES}/_search?search_pipeline=rag&pretty"
    body = ["-H", "Content-Type: application/json", "-d", json.dumps(SEARCH)]
    return shlex.join(["curl", *options, target, *body])
