"""Asking the security plugin whose credentials these are. They are kept only in memory."""

import re
from base64 import b64encode
from typing import Any, Final
from weakref import WeakSet

from opensearchpy import exceptions

from rag_opensearch.acl import SignedIn
from rag_opensearch.errors import ClusterError, CredentialsError, check_text
from rag_opensearch.store.cluster import Cluster

_ANONYMOUS: Final = "opendistro_security_anonymous"
# The HTTP library would quote any other header in its error. OpenSearch takes 16 KiB of headers.
_AUTHORIZATION: Final = re.compile(r"(?i:basic|bearer) +[!-~]{1,16000}")
# Whether a cluster turns strangers away. Each such refusal goes to its audit log, so ask once.
_checked: Final = WeakSet[Cluster]()


def basic_authorization(username: str, password: str) -> str:
    check_text(username, "The user name")
    check_text(password, "The password")
    if ":" in username:
        raise CredentialsError("A user name for basic authentication cannot hold a colon.")
    return "Basic " + b64encode(f"{username}:{password}".encode()).decode()


def sign_in(cluster: Cluster, authorization: str) -> SignedIn:
    """Return the user of an `Authorization` header. Their back-end roles are their groups."""
    if not (isinstance(authorization, str) and _AUTHORIZATION.fullmatch(authorization)):
        raise CredentialsError(
            "The credentials are malformed. Send those that you use for OpenSearch, as `Basic` "
            "with a user name and password, or as `Bearer` with a token."
        )
    if cluster not in _checked:
        if _user_of(cluster, {}):
            raise ClusterError(
                f"{cluster.address} signs in a request that has no credentials, so it cannot say "
                "who a caller is. Name the cluster itself, not a proxy that adds credentials."
            )
        _checked.add(cluster)
    if not (user := _user_of(cluster, {"authorization": authorization})):
        raise refused_credentials()
    groups, roles = (list(filter(None, user[kind])) for kind in ("backend_roles", "roles"))
    return SignedIn(user["user_name"], groups, roles, authorization)


def refused_credentials() -> CredentialsError:
    return CredentialsError(
        "OpenSearch did not accept these credentials. Check the user name and password, or get "
        "a new token."
    )


def _user_of(cluster: Cluster, headers: dict[str, str]) -> dict[str, Any] | None:
    with cluster.translating("sign the caller in"):
        try:
            user: dict[str, Any] = cluster.for_callers.security.authinfo(headers=headers)
        except (exceptions.AuthenticationException, exceptions.AuthorizationException):
            return None
        except exceptions.RequestError as error:
            if "no handler found" not in str(error):
                return None  # A token too long for the cluster.
            raise ClusterError(
                f"{cluster.address} has no security plugin, so it cannot say who a caller is. "
                "Enable the plugin, or use the service's own keys or tokens."
            ) from None
    return None if user["user_name"] == _ANONYMOUS else user
