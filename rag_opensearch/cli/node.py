"""Commands that set OpenSearch up: the local node, the plugin and its search pipeline."""

import os
import shutil
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

from typer import Option

from rag_opensearch.cli.options import Json, Url
from rag_opensearch.cli.terminal import notify, show
from rag_opensearch.errors import ClusterError, InputError
from rag_opensearch.settings import DEFAULT_SERVICE_PORT, MIN_SECRET_LENGTH

if TYPE_CHECKING:
    pass

_SERVICE_URL: Final = f"http://127.0.0.1:{DEFAULT_SERVICE_PORT}"
_SECRET_VARIABLE: Final = "RAG_OPENSEARCH_PLUGIN_SECRET"
_PASSWORD_HINT: Final = (
    "Its password is in the url that `rag-opensearch local status --json` prints."
)
_NO_PASSWORD: Final = (
    "Warning: the running node has no password, or its file is gone. Any user of this machine may "
    "be able to read it. Run `rag-opensearch local start` to restart it with one."
)


def start(
    plugin: Annotated[
        bool, Option("--plugin", help=f"Run the plugin, with the secret in {_SECRET_VARIABLE}.")
    ] = False,
    service_url: Annotated[
        str | None,
        Option(metavar="URL", help=f"The service that the plugin calls. Default: {_SERVICE_URL}."),
    ] = None,
    json: Json = False,
) -> None:
    """Start the node, installing it first if need be."""
    from rag_opensearch import local

    if service_url is not None and not plugin:
        raise InputError("--service-url is for the plugin. Pass --plugin as well.")
    url = _SERVICE_URL if service_url is None else service_url
    node = local.start(notify, local.PluginLink(url, _secret()) if plugin else None)
    linked = f" Its plugin calls the service at {url}." if plugin else ""
    show(
        node,
        f"OpenSearch {node.version} is running at {node.address}.{linked}\n{_PASSWORD_HINT}",
        json,
    )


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
        notify(_NO_PASSWORD)
    state = f"running at {node.address} as process {node.pid}" if node.running else "not running"
    show(node, f"The local node is {state}. Its folder is {node.folder}.", json)


def install_pipeline(
    name: Annotated[str, Option("--name", metavar="NAME", help="The pipeline.")] = "rag",
    field: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A field to read when a search names none. Repeatable."),
    ] = None,
    title_field: Annotated[
        str | None, Option(metavar="NAME", help="The title's field, when a search names none.")
    ] = None,
    url_field: Annotated[
        str | None, Option(metavar="NAME", help="The same for its link. Default: url.")
    ] = None,
    updated_field: Annotated[
        str | None, Option(metavar="NAME", help="The same for its date. Default: updated.")
    ] = None,
    url: Url = None,
    json: Json = False,
) -> None:
    """Create the search pipeline that answers inside `_search`."""
    from rag_opensearch.operations.index import open_cluster
    from rag_opensearch.store import pipelines

    with closing(open_cluster(url, None, notify)) as cluster:
        done = pipelines.install(
            cluster,
            name,
            fields=field or None,
            title_field=title_field,
            url_field=url_field,
            updated_field=updated_field,
        )
    state = "is up to date" if done.result == "unchanged" else f"was {done.result}"
    show(done, f"The pipeline {name} {state}. Add ?search_pipeline={name} to a search.", json)


def build_plugin(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write the zip to.")],
    opensearch: Annotated[
        str | None,
        Option(metavar="VERSION", help="A release from 2.19.0 on. Default: the cluster's."),
    ] = None,
    url: Url = None,
    json: Json = False,
) -> None:
    """Build the plugin's zip, to install in your own cluster."""
    from rag_opensearch import local

    if opensearch is None:
        opensearch = _cluster_version(url)
    built = local.plugin_zip(opensearch, notify)
    out.mkdir(parents=True, exist_ok=True)
    archive = shutil.copyfile(built, out.resolve() / built.name)
    text = (
        f"Wrote {archive}. On every node, run this and restart:\n"
        f"  bin/opensearch-plugin install {archive.as_uri()}"
    )
    show({"zip": archive, "opensearch": opensearch}, text, json)


def _cluster_version(url: str | None) -> str:
    from rag_opensearch.local.install import DEFAULT_VERSION
    from rag_opensearch.operations.index import chosen_url, open_cluster
    from rag_opensearch.store.diagnostics import read_nodes

    if chosen_url(url) is None:
        notify(
            f"No cluster is named, so this is for the local node's {DEFAULT_VERSION}. For another, "
            "pass --url or --opensearch."
        )
        return DEFAULT_VERSION
    with closing(open_cluster(url)) as cluster:
        try:
            versions = sorted({node.version for node in read_nodes(cluster)})
        except ClusterError as error:
            raise ClusterError(f"{error} Or name the version with --opensearch.") from None
    if len(versions) > 1:
        raise InputError(
            f"The nodes at {cluster.address} run OpenSearch {' and '.join(versions)}, and a zip "
            "fits only one version. Build one for each, with --opensearch."
        )
    return versions[0]


def _secret() -> str:
    secret = os.environ.get(_SECRET_VARIABLE, "").strip()  # As the service does.
    if len(secret) < MIN_SECRET_LENGTH:
        raise InputError(
            f"--plugin needs {_SECRET_VARIABLE}, of at least {MIN_SECRET_LENGTH} characters. Make "
            "one with `openssl rand -hex 32`, and give the service the same."
        )
    return secret
