"""The keys that tokens are verified with. The key decides the algorithm, never the token."""

import time
from typing import Any, Final

import jwt
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from rag_opensearch.errors import InputError
from rag_opensearch.server.problems import Refusal, log
from rag_opensearch.server.settings import PREFIX

_ALGORITHMS: Final[dict[type, list[str]]] = {
    str: ["HS256", "HS384", "HS512"],
    rsa.RSAPublicKey: ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
    ec.EllipticCurvePublicKey: ["ES256", "ES384", "ES512"],
    ed25519.Ed25519PublicKey: ["EdDSA"],
    ed448.Ed448PublicKey: ["EdDSA"],
}
_FETCH_SECONDS: Final = 5
_PAUSE_SECONDS: Final = 5


def algorithms_for(key: object) -> list[str]:
    return next((names for kind, names in _ALGORITHMS.items() if isinstance(key, kind)), [])


def public_key(pem: str) -> Any:
    try:
        if "BEGIN CERTIFICATE" in pem:
            return x509.load_pem_x509_certificate(pem.encode()).public_key()
        return load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(
            f"{PREFIX}JWT_KEY must be the text of a PEM public key or certificate, with its line "
            f"breaks. For a shared secret, set {PREFIX}JWT_SECRET instead."
        ) from None


class KeySet:
    """An identity provider's keys. They are kept five minutes, and an unknown id refetches."""

    def __init__(self, url: str) -> None:
        self._client = jwt.PyJWKClient(url, timeout=_FETCH_SECONDS)
        self._paused_until = 0.0

    def key_for(self, token: str) -> Any:
        """It may wait for the provider. While that is down, most calls fail at once."""
        key_id = jwt.get_unverified_header(token).get("kid")
        if not key_id:
            raise Refusal(401, "The token names no key (`kid`). Use one that the issuer signed.")
        if time.monotonic() < self._paused_until:
            raise _unavailable()
        try:
            self._client.get_signing_keys()
        except (jwt.PyJWTError, OSError, ValueError) as error:
            log.error("Could not fetch the key set: %s", error)
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
            raise _unavailable() from None
        try:
            return self._client.get_signing_key(key_id).key
        except (jwt.PyJWTError, OSError, ValueError):
            raise Refusal(401, "The issuer does not list the token's key. Sign in again.") from None


def _unavailable() -> Refusal:
    message = "The identity provider's keys could not be fetched. See the service's log."
    return Refusal(503, message, retry_after=_PAUSE_SECONDS)
