"""A connection to one OpenSearch cluster: its URLs, TLS, signing in, and failover."""

import json
import logging
import re
import ssl
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Final
from urllib.parse import unquote, urlsplit

from opensearchpy import (
    JSONSerializer,
    OpenSearch,
    Transport,
    Urllib3AWSV4SignerAuth,
    Urllib3HttpConnection,
    exceptions,
)

from rag_opensearch.errors import ClusterError, InputError
from rag_opensearch.extras import install_command
from rag_opensearch.settings import Connection
from rag_opensearch.store.failures import (
    NotOpenSearch,
    ReplyLost,
    attempts,
    explain,
    never_sent,
    passing_cause,
    passing_cause_within,
)

_DEFAULT_PORTS: Final = {"http": 80, "https": 443}
# It never quotes the URL: one that cannot be parsed may hold a password anywhere.
_MALFORMED: Final = (
    "The cluster's URL is not valid. Write http(s)://HOST[:PORT][/PATH], or several of those "
    "with commas between. Percent-encode special characters in a user name or password, or set "
    "RAG_OPENSEARCH_USERNAME and RAG_OPENSEARCH_PASSWORD instead."
)
# Any other comma may be part of a password or a path.
_SEPARATOR: Final = re.compile(r",\s*(?=https?://)", re.IGNORECASE)

Authenticator = Callable[[str, str, bytes | None], dict[str, str]]
"""Gives the headers for a request's method, URL and body."""

_signing = ContextVar("signing", default=False)

_REPEATABLE_POSTS: Final = ("/_search", "/_msearch", "/_mget", "/_count", "/_refresh")
PATIENCE_SECONDS: Final = 15

log = logging.getLogger("rag_opensearch.store")

Send = Callable[[Transport], Any]

_POOL_SIZE: Final = 32
_DEFAULT_CONNECTION: Final = Connection()
# OpenSearch sends these with a JSON body, or not at all.
_FOREIGN_STATUSES: Final = (301, 302, 303, 307, 308, 404, 405, 501)


class Cluster:
    """A thread-safe client of the nodes at `url`. Nothing is sent until it is used."""

    def __init__(self, url: str, connection: Connection = _DEFAULT_CONNECTION) -> None:
        nodes = {each.address: _transport(each, connection) for each in parse_endpoints(url)}
        self.address = ",".join(nodes)
        """The URL without credentials, safe to print."""
        self.client = OpenSearch(transport_class=_Failover, nodes=nodes)
        self._tls_only = Connection(ca_file=connection.ca_file, timeout=connection.timeout)

    @cached_property
    def for_callers(self) -> OpenSearch:
        """A client without our password, signature or certificate, which could stand in."""
        return Cluster(self.address, self._tls_only).client

    def __repr__(self) -> str:
        return f"Cluster({self.address!r})"

    def close(self) -> None:
        self.client.close()
        if "for_callers" in vars(self):
            self.for_callers.close()

    @contextmanager
    def translating(self, action: str) -> Iterator[None]:
        """Raise the client's failures as "Could not {action}: cause. Remedy."."""
        try:
            yield
        except exceptions.OpenSearchException as error:
            raise ClusterError(f"Could not {action}: {explain(error, self.address)}") from None


@dataclass(frozen=True)
class Endpoint:
    """A node's URL, split into what is safe to print and what is not."""

    address: str
    """The URL without credentials."""
    tls: bool
    host: str
    port: int
    prefix: str
    username: str | None
    password: str | None = field(repr=False)


def parse_endpoints(urls: str) -> list[Endpoint]:
    if not isinstance(urls, str):
        raise InputError(f"The cluster's URL must be text, not {type(urls).__name__}.")
    endpoints = [parse_endpoint(url) for url in _SEPARATOR.split(urls)]
    if len({endpoint.tls for endpoint in endpoints}) > 1:
        raise InputError(
            "The cluster's URLs mix http:// and https://, so the loss of a node could end "
            "encryption. Use one scheme for all."
        )
    return endpoints


def parse_endpoint(url: str) -> Endpoint:
    try:
        parts = urlsplit(url.strip())
        port = parts.port
    except ValueError:
        raise InputError(_MALFORMED) from None
    location = parts.netloc.rpartition("@")[2] + parts.path.rstrip("/")
    # A raw "/", "?" or "#" in a password ends the host early and strands the "@" after it.
    stranded = "@" in parts.path or parts.query or parts.fragment
    garbled = " " in location or not location.isprintable() or "," in (parts.hostname or "")
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or port == 0 or stranded or garbled:
        raise InputError(_MALFORMED)
    return Endpoint(
        address=f"{parts.scheme}://{location}",
        tls=parts.scheme == "https",
        host=parts.hostname,
        port=port or _DEFAULT_PORTS[parts.scheme],
        prefix=parts.path.rstrip("/"),
        username=unquote(parts.username) if parts.username else None,
        password=None if parts.password is None else unquote(parts.password),
    )


def _transport(endpoint: Endpoint, connection: Connection) -> Transport:
    return Transport(
        [{"host": endpoint.host, "port": endpoint.port, "url_prefix": endpoint.prefix}],
        connection_class=_Http,
        use_ssl=endpoint.tls,
        ssl_context=_tls_context(endpoint, connection),
        http_auth=_authenticator(endpoint, connection),
        # OpenSearch answers this client in JSON, so plain text must not pass for a reply.
        serializers={"text/plain": JSONSerializer()},
        timeout=connection.timeout,
        pool_maxsize=_POOL_SIZE,
        # The library would also repeat a write whose reply was lost.
        max_retries=0,
    )


class _Failover(Transport):
    """Stays with one node until that fails, and repeats a request where that can do no harm."""

    def __init__(self, _hosts: object, nodes: Mapping[str, Transport]) -> None:
        super().__init__([])
        self._nodes = list(nodes.items())
        self._current = 0

    def perform_request(
        self, method: str, url: str, params: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        def send(node: Transport) -> Any:
            # The library takes its own options out of `params`.
            return node.perform_request(method, url, dict(params or {}), *args, **kwargs)

        if method in ("GET", "HEAD") or url.endswith(_REPEATABLE_POSTS):
            return self._read_patiently(send)
        return self._deliver(send, repeatable=False)

    def close(self) -> None:
        for _, node in self._nodes:
            node.close()

    def _read_patiently(self, send: Send) -> Any:
        """Repeat a read through passing failures. The caller must still check the reply."""
        # A node without a cluster manager takes 30 s to say so, which is patience enough.
        deadline = time.monotonic() + PATIENCE_SECONDS
        reply, refusal, cause = None, None, None
        for _ in attempts():
            if cause:
                log.info("Trying again after %s", cause)
            try:
                reply, refusal = self._deliver(send, repeatable=True), None
                cause = passing_cause_within(reply)
            except exceptions.TransportError as error:
                refusal, cause = error, _passing(error)
            if not cause or time.monotonic() > deadline:
                break
        if refusal:
            raise refusal
        return reply

    def _deliver(self, send: Send, repeatable: bool) -> Any:
        """Return the reply of the first node that gives one."""
        count = len(self._nodes)
        position, unreached = self._current, 0
        # A load balancer may have dropped an idle connection, so a lone node gets a second try.
        spare_drops, spare_time_outs = (count, min(count - 1, 1)) if repeatable else (0, 0)
        while True:
            address, node = self._nodes[position]
            try:
                return send(node)
            except exceptions.TransportError as error:
                unanswered = isinstance(error, exceptions.ConnectionError)
                if unanswered or _passing(error):
                    self._current = position = (position + 1) % count
                if not unanswered:
                    raise
                if never_sent(error):
                    unreached += 1
                    if unreached >= count:
                        raise
                    cause = "an unreachable node"
                elif isinstance(error, exceptions.ConnectionTimeout) and spare_time_outs:
                    spare_time_outs, cause = spare_time_outs - 1, "a time-out"
                elif not isinstance(error, exceptions.ConnectionTimeout) and spare_drops:
                    spare_drops, cause = spare_drops - 1, "a dropped connection"
                else:
                    raise ReplyLost(error, address, wrote=not repeatable) from None
                log.info("Trying again after %s", cause)


def _passing(error: exceptions.TransportError) -> str | None:
    body = error.info if isinstance(error.info, dict) else {}
    return passing_cause(body.get("error"), error.status_code)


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
        if status_code in _FOREIGN_STATUSES and not is_json:
            raise NotOpenSearch
        if is_json and raw_data and not _is_json_object(raw_data):
            raise NotOpenSearch
        super()._raise_error(status_code, raw_data, content_type)


def _is_json_object(text: str | bytes) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def _tls_context(endpoint: Endpoint, connection: Connection) -> ssl.SSLContext | None:
    """Build a context that verifies the server's certificate and name. None for plain HTTP."""
    if not endpoint.tls:
        if connection.ca_file or connection.client_cert:
            raise InputError(
                f"A CA file or client certificate is set, but {endpoint.address} does not use TLS. "
                "Write https://, or unset them."
            )
        return None
    context = _trusting(connection.ca_file)
    if connection.client_cert:
        key = Path(connection.client_key).expanduser() if connection.client_key else None
        try:
            # Without `password`, OpenSSL would prompt on the terminal for an encrypted key.
            context.load_cert_chain(Path(connection.client_cert).expanduser(), key, password="")
        except OSError as error:
            raise InputError(
                f"Cannot load the client certificate and its key: {error.strerror}. "
                "Give the paths of a PEM certificate and its unencrypted PEM key."
            ) from None
    return context


def _trusting(ca_file: str | Path | None) -> ssl.SSLContext:
    if not ca_file:
        context = ssl.create_default_context()
        # Some Python builds find no system store, so add the client library's bundle.
        bundle = Path(Urllib3HttpConnection.default_ca_certs() or "")
        if bundle.is_file():
            context.load_verify_locations(bundle)
        return context
    try:
        return ssl.create_default_context(cafile=Path(ca_file).expanduser())
    except OSError as error:
        raise InputError(
            f"Cannot load the CA file {ca_file}: {error.strerror}. Give the path of a PEM file."
        ) from None


def _authenticator(endpoint: Endpoint, connection: Connection) -> Authenticator | None:
    if endpoint.username and connection.username and endpoint.username != connection.username:
        raise InputError("The URL and the connection's settings name different users. Keep one.")
    username = endpoint.username or connection.username
    password = endpoint.password or connection.password
    if bool(username) != bool(password):
        raise InputError(
            "Basic auth needs both a user name and a password. Set RAG_OPENSEARCH_USERNAME and "
            "RAG_OPENSEARCH_PASSWORD, or neither."
        )
    if username and connection.aws_region:
        raise InputError("Both a password and an AWS region are set. Keep one way to sign in.")
    if connection.aws_region:
        return _AwsSigner(connection.aws_region)
    if username:
        # urllib3 would encode it as Latin-1, but OpenSearch decodes UTF-8.
        token = b64encode(f"{username}:{password}".encode(errors="surrogateescape")).decode()
        return lambda method, url, body: {"authorization": f"Basic {token}"}
    return None


def _not_signing(record: logging.LogRecord) -> bool:
    return not _signing.get()


class _AwsSigner:
    """SigV4 for Amazon OpenSearch Service. Credentials are looked up at the first request."""

    def __init__(self, region: str) -> None:
        try:
            from botocore.session import Session
        except ImportError:
            remedy = f"Run: {install_command('aws')}"
            raise InputError(f"Signing for AWS needs the `aws` extra. {remedy}") from None
        self._session = Session()
        self._region = region
        # At DEBUG, botocore logs each canonical request, which holds the session token.
        logging.getLogger("botocore.auth").addFilter(_not_signing)

    def __call__(self, method: str, url: str, body: bytes | None) -> dict[str, str]:
        from botocore.exceptions import BotoCoreError, ClientError

        token = _signing.set(True)
        try:
            credentials = self._session.get_credentials()
            if credentials is None:
                raise ClusterError(
                    "No AWS credentials were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
                    "AWS_SECRET_ACCESS_KEY, or attach a role."
                )
            return Urllib3AWSV4SignerAuth(credentials, self._region)(method, url, body)
        except (BotoCoreError, ClientError) as error:
            raise ClusterError(
                f"The AWS credentials could not be loaded ({type(error).__name__}). "
                "Check them with `aws sts get-caller-identity`."
            ) from None
        finally:
            _signing.reset(token)
