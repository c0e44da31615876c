"""The search pipeline that runs the plugin's processors, and a plain index to try it on."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal

from opensearchpy import exceptions

from rag_opensearch.errors import ClusterError, ConflictError, InputError
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.layout import definition

# OpenSearch reads `*` and `,` in a name as a pattern, and `_none` as no pipeline.
_NAME: Final = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")
_MOST_NODES_NAMED: Final = 5


@dataclass(frozen=True)
class Installed:
    name: str
    result: Literal["created", "updated", "unchanged"]
    definition: dict[str, Any]


def install(
    cluster: Cluster,
    name: str = "rag",
    *,
    fields: Sequence[str] | None = None,
    title_field: str | None = None,
    url_field: str | None = None,
    updated_field: str | None = None,
) -> Installed:
    """Create or update the pipeline. The fields are defaults for `ext.rag`."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} is not a pipeline name. Use up to 200 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit."
        )
    wanted = _define(fields, {"title": title_field, "url": url_field, "updated": updated_field})
    present = read_pipeline(cluster, name)
    if foreign := processor_types(present or {}) - processor_types(wanted):
        raise ConflictError(
            f"The search pipeline {name!r} holds other processors ({', '.join(sorted(foreign))}), "
            "so it was left as it is. Choose another name, or add rag_query and rag_answer to it "
            "yourself."
        )
    _check_nodes(cluster, processor_types(wanted))
    if present == wanted:
        return Installed(name, "unchanged", wanted)
    with cluster.translating(f"create the search pipeline {name!r}"):
        cluster.client.search_pipeline.put(id=name, body=wanted)
    return Installed(name, "created" if present is None else "updated", wanted)


def read_pipeline(cluster: Cluster, name: str) -> dict[str, Any] | None:
    with cluster.translating(f"read the search pipeline {name!r}"):
        try:
            pipelines: dict[str, dict[str, Any]] = cluster.client.search_pipeline.get(id=name)
        except exceptions.NotFoundError:
            return None
    return pipelines.get(name)


def processor_types(pipeline: Mapping[str, Any]) -> set[str]:
    stages = [steps or () for key, steps in pipeline.items() if key.endswith("_processors")]
    return {kind for steps in stages for step in steps for kind in step}


def fill(cluster: Cluster, index: str, sources: Mapping[str, Mapping[str, Any]]) -> None:
    """Write an ordinary index, such as a team already has, for the demo to search."""
    with cluster.translating(f"fill the index {index!r}"):
        for doc_id, source in sources.items():
            cluster.client.index(index=index, id=doc_id, body=source)
        cluster.client.indices.refresh(index=index)


def _define(fields: Sequence[str] | None, by_role: Mapping[str, str | None]) -> dict[str, Any]:
    body = definition("pipeline")
    options = body["response_processors"][0]["rag_answer"]
    if fields is not None:
        listed = isinstance(fields, Sequence) and not isinstance(fields, str)
        if not listed or not fields or not all(map(_is_field, fields)):
            raise InputError(f"The fields must be a list of names such as 'body', not {fields!r}.")
        options["fields"] = list(dict.fromkeys(fields))
    for role, field in by_role.items():
        if field is not None:
            if not _is_field(field):
                raise InputError(
                    f"The {role} field must be a name such as {role!r}, not {field!r}."
                )
            options[f"{role}_field"] = field
    return body


def _is_field(name: object) -> bool:
    return isinstance(name, str) and bool(name.strip())


def _check_nodes(cluster: Cluster, needed: set[str]) -> None:
    """Any node may coordinate a search, and one can join after the pipeline was created."""
    with cluster.translating("list the nodes' search processors"):
        nodes = cluster.client.nodes.info(metric="search_pipelines")["nodes"].values()
    lacking = [node for node in nodes if not needed <= _offered(node)]
    if lacking:
        names = sorted(f"{node['name']} ({node['version']})" for node in lacking)
        more = ", ..." if len(names) > _MOST_NODES_NAMED else ""
        raise ClusterError(
            f"The rag-opensearch plugin is missing from {len(lacking)} of {len(nodes)} nodes at "
            f"{cluster.address}: {', '.join(names[:_MOST_NODES_NAMED])}{more}. Build it with "
            "`rag-opensearch plugin build --opensearch VERSION --out DIR`, run "
            "`bin/opensearch-plugin install file:///PATH/TO/ZIP` on each, and restart them. For "
            "the local node, run `rag-opensearch local start --plugin`."
        )


def _offered(node: Mapping[str, Any]) -> set[str]:
    stages = node.get("search_pipelines", {}).values()
    return {processor["type"] for stage in stages for processor in stage}
