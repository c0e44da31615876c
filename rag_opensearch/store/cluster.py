"""A connection to one OpenSearch cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

from opensearchpy import OpenSearch, Urllib3HttpConnection, exceptions

from rag_opensearch.errors import ClusterError
from rag_opensearch.settings import Connection
from rag_opensearch.store.authentication import authenticator, tls_context
from rag_opensearch.store.endpoint import parse_endpoint
from rag_opensearch.store.failures import NotOpenSearch, explain

POOL_SIZE: Final = 32
DEFAULT_CONNECTION: Final = Connection()
READS_BY_POST: Final = ("/_search", "/_msearch", "/_mget", "/_count")
# OpenSearch sends these with a JSON body, or not at all.
FOREIGN_STATUSES: Final = (301, 302, 303, 307, 308, 404, 405, 501)


class _Http(Urllib3HttpConnection):
    """Logs nothing, as the library's records hold documents, and repeats only reads."""

    def perform_request(self, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().perform_request(method, url, *args, **kwargs)
        except exceptions.ConnectionError as error:
            is_read = method in ("GET", "HEAD") or url.endswith(READS_BY_POST)
            if not is_read or isinstance(error, exceptions.ConnectionTimeout):
                raise
        # A load balancer may have dropped the pooled connection while it was idle.
        return super().perform_request(method, url, *args, **kwargs)

    def log_request_success(self, *args: Any, **kwargs: Any) -> None:
        pass

    def log_request_fail(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _raise_error(
        self, status_code: int, raw_data: str | bytes, content_type: str | None = None
    ) -> None:
        # A web server's 404 page must not pass for a missing index.
        if status_code in FOREIGN_STATUSES and "json" not in (content_type or ""):
            raise NotOpenSearch
        super()._raise_error(status_code, raw_data, content_type)


class Cluster:
    """A thread-safe client. Nothing is sent until it is used."""

    def __init__(self, url: str, connection: Connection = DEFAULT_CONNECTION) -> None:
        endpoint = parse_endpoint(url)
        self.address = endpoint.address
        """The URL without credentials, safe to print."""
        self.client = OpenSearch(
            [{"host": endpoint.host, "port": endpoint.port, "url_prefix": endpoint.prefix}],
            connection_class=_Http,
            use_ssl=endpoint.tls,
            ssl_context=tls_context(endpoint, connection),
            http_auth=authenticator(endpoint, connection),
            timeout=connection.timeout,
            pool_maxsize=POOL_SIZE,
            # A write whose reply was lost may have been applied, so it is never sent twice.
            max_retries=0,
        )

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
