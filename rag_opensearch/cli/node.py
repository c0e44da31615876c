"""Commands for the local OpenSearch node."""

from rag_opensearch.cli.options import Json
from rag_opensearch.cli.terminal import notify, show


def start(json: Json = False) -> None:
    """Start the node, installing it first if need be."""
    from rag_opensearch import local

    node = local.start(notify)
    show(node, f"OpenSearch {node.version} is running at {node.url}.", json)


def stop(json: Json = False) -> None:
    """Stop the node. Its data is kept."""
    from rag_opensearch import local

    stopped = local.stop()
    show({"stopped": stopped}, "Stopped." if stopped else "The node was not running.", json)


def status(json: Json = False) -> None:
    """Say whether the node is running, and where."""
    from rag_opensearch import local

    node = local.status()
    state = f"running at {node.url} as process {node.pid}" if node.running else "not running"
    show(node, f"The local node is {state}. Its folder is {node.folder}.", json)
