"""Commands that stay up."""

import os
import shutil
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

from typer import Option

from rag_opensearch.cli.options import Finding, Json, Person, Target
from rag_opensearch.cli.terminal import log_to_stderr, notify, show
from rag_opensearch.errors import InputError
from rag_opensearch.settings import DEFAULT_SERVICE_PORT, MIN_SECRET_LENGTH

if TYPE_CHECKING:
    from rag_opensearch.server import Server


File = Annotated[Path | None, Option(metavar="FILE", help="A PEM file, to serve HTTPS.")]
AuditLog = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        envvar="RAG_OPENSEARCH_AUDIT_LOG",
        help="Append the audit log here. Default: `serve` prints it, and `mcp` to stderr.",
    ),
]


def serve(
    target: Target,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port; 0 takes a free one.")] = DEFAULT_SERVICE_PORT,
    tls_cert: File = None,
    tls_key: File = None,
    audit_log: AuditLog = None,
) -> None:
    """Serve the HTTP API and the page. Credentials come from the environment."""
    from rag_opensearch.server import Server, ServiceSettings

    log_to_stderr()
    with target.open() as rag:
        settings = ServiceSettings(audit_log=audit_log)
        server = Server(rag, settings, host=host, port=port, tls_cert=tls_cert, tls_key=tls_key)
        notify(f"Listening at {server.url}")
        run_until_signal(server, lambda: notify("The models are loaded."))


def run_until_signal(server: "Server", on_loaded: Callable[[], None]) -> None:
    os.environ.setdefault("OTEL_SERVICE_NAME", "rag-opensearch")
    try:
        server.run(on_loaded)
    except KeyboardInterrupt:
        # It has drained. A thread still inside ONNX Runtime would abort Python's own shutdown.
        os._exit(130)


def mcp(person: Person, finding: Finding, target: Target, audit_log: AuditLog = None) -> None:
    """Offer search, ask and verify to an agent over MCP on stdio, as one user."""
    from rag_opensearch.server.mcp import agent_server
    from rag_opensearch.server.telemetry import STDERR, Audit

    who, query = person.principal(), finding.query()
    log_to_stderr()
    with target.open() as rag:
        audit = Audit(rag.index, audit_log or STDERR)
        agent_server(rag, who, audit, finding.retrieval, query).run()


# ~ Commands for the local OpenSearch node.


SERVICE_URL: Final = f"http://127.0.0.1:{DEFAULT_SERVICE_PORT}"
SECRET_VARIABLE: Final = "RAG_OPENSEARCH_PLUGIN_SECRET"
SIGN_IN: Final = "Its password is in the url that `rag-opensearch local status --json` prints."
UNGUARDED: Final = (
    "Warning: the running node has no password, or its file is gone. Any user of this machine may "
    "be able to read it. Run `rag-opensearch local start` to restart it with one."
)


def start(
    plugin: Annotated[
        bool, Option("--plugin", help=f"Run the plugin, with the secret in {SECRET_VARIABLE}.")
    ] = False,
    service_url: Annotated[
        str | None,
        Option(metavar="URL", help=f"The service that the plugin calls. Default: {SERVICE_URL}."),
    ] = None,
    json: Json = False,
) -> None:
    """Start the node, installing it first if need be."""
    from rag_opensearch import local

    if service_url is not None and not plugin:
        raise InputError("--service-url is for the plugin. Pass --plugin as well.")
    url = SERVICE_URL if service_url is None else service_url
    node = local.start(notify, local.PluginLink(url, _secret()) if plugin else None)
    linked = f" Its plugin calls the service at {url}." if plugin else ""
    show(node, f"OpenSearch {node.version} is running at {node.address}.{linked}\n{SIGN_IN}", json)


def stop(json: Json = False) -> None:
    """Stop the node. Its data is kept."""
    from rag_opensearch import local

    stopped = local.stop()
    show({"stopped": stopped}, "Stopped." if stopped else "The node was not running.", json)


def status(json: Json = False) -> None:
    """Say whether the node is running, and where."""
    from rag_opensearch import local

    node = local.status()
    if node.running and node.url == node.address:
        notify(UNGUARDED)
    state = f"running at {node.address} as process {node.pid}" if node.running else "not running"
    show(node, f"The local node is {state}. Its folder is {node.folder}.", json)


def _secret() -> str:
    secret = os.environ.get(SECRET_VARIABLE, "").strip()  # As the service does.
    if len(secret) < MIN_SECRET_LENGTH:
        raise InputError(
            f"--plugin needs {SECRET_VARIABLE}, of at least {MIN_SECRET_LENGTH} characters. Make "
            "one with `openssl rand -hex 32`, and give the service the same."
        )
    return secret


# ~ Commands for the OpenSearch plugin and its search pipeline.


def install(
    name: Annotated[str, Option("--name", metavar="NAME", help="The pipeline.")] = "rag",
    field: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A field to read when a search names none. Repeatable."),
    ] = None,
    title_field: Annotated[
        str | None, Option(metavar="NAME", help="The title's field, when a search names none.")
    ] = None,
    url: Annotated[
        str | None, Option(help="The cluster. Default: RAG_OPENSEARCH_URL, else the local node.")
    ] = None,
    json: Json = False,
) -> None:
    """Create the search pipeline that answers inside `_search`."""
    from rag_opensearch.operations.index import open_cluster
    from rag_opensearch.store import pipelines

    with closing(open_cluster(url, None, notify)) as cluster:
        done = pipelines.install(cluster, name, fields=field or None, title_field=title_field)
    state = "is up to date" if done.result == "unchanged" else f"was {done.result}"
    show(done, f"The pipeline {name} {state}. Add ?search_pipeline={name} to a search.", json)


def build(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write the zip to.")],
    opensearch: Annotated[
        str, Option(metavar="VERSION", help="The cluster's version: 3.5.0 or 2.19.1.")
    ] = "3.5.0",
    json: Json = False,
) -> None:
    """Build the plugin's zip, to install in your own cluster."""
    from rag_opensearch import local

    built = local.plugin_zip(opensearch, notify)
    out.mkdir(parents=True, exist_ok=True)
    archive = shutil.copyfile(built, out.resolve() / built.name)
    text = (
        f"Wrote {archive}. On every node, run this and restart:\n"
        f"  bin/opensearch-plugin install {archive.as_uri()}"
    )
    show({"zip": archive, "opensearch": opensearch}, text, json)
