"""How each side proves who it is: TLS, basic auth and AWS SigV4."""

import logging
import ssl
from base64 import b64encode
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path

from opensearchpy import Urllib3AWSV4SignerAuth, Urllib3HttpConnection

from rag_opensearch.errors import ClusterError, InputError
from rag_opensearch.settings import Connection
from rag_opensearch.store.endpoint import Endpoint

Authenticator = Callable[[str, str, bytes | None], dict[str, str]]
"""Gives the headers for a request's method, URL and body."""

_signing = ContextVar("signing", default=False)


def tls_context(endpoint: Endpoint, connection: Connection) -> ssl.SSLContext | None:
    """A context that verifies the server's certificate and name, or None for plain HTTP."""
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


def authenticator(endpoint: Endpoint, connection: Connection) -> Authenticator | None:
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
        return AwsSigner(connection.aws_region)
    if username:
        # urllib3 would encode it as Latin-1, but OpenSearch decodes UTF-8.
        token = b64encode(f"{username}:{password}".encode(errors="surrogateescape")).decode()
        return lambda method, url, body: {"authorization": f"Basic {token}"}
    return None


def _not_signing(record: logging.LogRecord) -> bool:
    return not _signing.get()


class AwsSigner:
    """SigV4 for Amazon OpenSearch Service. Credentials are looked up at the first request."""

    def __init__(self, region: str) -> None:
        try:
            from botocore.session import Session
        except ImportError:
            raise InputError("Signing for AWS needs botocore. Run: pip install botocore") from None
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
