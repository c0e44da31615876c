"""A connection to one OpenSearch cluster."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

from opensearchpy import JSONSerializer, OpenSearch, Transport, Urllib3HttpConnection, exceptions

from rag_opensearch.errors import ClusterError
from rag_opensearch.settings import Connection
from rag_opensearch.store.authentication import authenticator, tls_context
from rag_opensearch.store.endpoint import Endpoint, parse_endpoints
from rag_opensearch.store.failover import Failover
from rag_opensearch.store.failures import NotOpenSearch, explain

POOL_SIZE: Final = 32
DEFAULT_CONNECTION: Final = Connection()
# OpenSearch sends these with a JSON body, or not at all.
FOREIGN_STATUSES: Final = (301, 302, 303, 307, 308, 404, 405, 501)


class _Http(Urllib3HttpConnection):
    """Logs nothing, as the library's records hold documents."""

    def log_request_success(self, *args: Any, **kwargs: Any) -> None:
        pass

    def log_request_fail(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _raise_error(
        self, status_code: int, raw_data: str | bytes, content_type: str | None = None
    ) -> None:
        # A web server's 404 page must not pass for a missing index.
        is_json = "json" in (content_type or "")
        if status_code in FOREIGN_STATUSES and not is_json:
            raise NotOpenSearch
        if is_json and raw_data and not _is_json_object(raw_data):
            raise NotOpenSearch
        super()._raise_error(status_code, raw_data, content_type)


def _is_json_object(text: str | bytes) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def _transport(endpoint: Endpoint, connection: Connection) -> Transport:
    return Transport(
        [{"host": endpoint.host, "port": endpoint.port, "url_prefix": endpoint.prefix}],
        connection_class=_Http,
        use_ssl=endpoint.tls,
        ssl_context=tls_context(endpoint, connection),
        http_auth=authenticator(endpoint, connection),
        # OpenSearch answers this client in JSON, so plain text must not pass for a reply.
        serializers={"text/plain": JSONSerializer()},
        timeout=connection.timeout,
        pool_maxsize=POOL_SIZE,
        # The library would also repeat a write whose reply was lost.
        max_retries=0,
    )


class Cluster:
    """A thread-safe client of the nodes at `url`. Nothing is sent until it is used."""

    def __init__(self, url: str, connection: Connection = DEFAULT_CONNECTION) -> None:
        nodes = {each.address: _transport(each, connection) for each in parse_endpoints(url)}
        self.address = ",".join(nodes)
        """The URL without credentials, safe to print."""
        self.client = OpenSearch(transport_class=Failover, nodes=nodes)

    def __repr__(self) -> str:
        return f"Cluster({self.address!r})"

    def close(self) -> None:
        self.client.close()

    @contextmanager
    def translating(self, action: str) -> Iterator[None]:
        """Raise the client's failures as "Could not {action}: cause. Remedy."."""
        try:
            yield
        except exceptions.OpenSearchException as error:
            raise ClusterError(f"Could not {action}: {explain(error, self.address)}") from None
