"""Commands for the OpenSearch plugin and its search pipeline."""

import shutil
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Option

from rag_opensearch.cli.options import Json
from rag_opensearch.cli.terminal import notify, show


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
    from rag_opensearch.connect import open_cluster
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
