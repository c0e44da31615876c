"""The keys that tokens are verified with. The key decides the algorithm, never the token."""

import asyncio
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
_KEPT_SECONDS: Final = 300
SECONDS_BETWEEN_FETCHES = 30
_SECONDS_AFTER_FAILURE: Final = 5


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
    """An identity provider's keys, for the event loop alone. A known key never waits for it."""

    def __init__(self, url: str) -> None:
        self._client = jwt.PyJWKClient(url, cache_jwk_set=False, timeout=_FETCH_SECONDS)
        self._keys: dict[str | None, Any] = {}
        self._good_until = self._next_fetch = 0.0
        self._fetching: asyncio.Task[bool] | None = None

    async def key(self, key_id: str | None) -> Any:
        if not key_id:
            raise Refusal(401, "The token names no key (`kid`). Use one that the issuer signed.")
        now = time.monotonic()
        if key_id not in self._keys or now > self._good_until:
            if self._fetching is None or (self._fetching.done() and now >= self._next_fetch):
                self._fetching = asyncio.create_task(self._fetch())
            if not await asyncio.shield(self._fetching):
                message = (
                    "The identity provider's keys could not be fetched. See the service's log."
                )
                raise Refusal(503, message, retry_after=_SECONDS_AFTER_FAILURE)
        if key_id not in self._keys:
            raise Refusal(401, "The issuer does not list the token's key. Sign in again.")
        return self._keys[key_id]

    async def _fetch(self) -> bool:
        try:
            async with asyncio.timeout(2 * _FETCH_SECONDS):
                keys = await asyncio.to_thread(self._client.get_signing_keys)
        except (jwt.PyJWTError, OSError, ValueError) as error:
            log.error("Could not fetch the key set: %r", error)
            self._next_fetch = time.monotonic() + _SECONDS_AFTER_FAILURE
            return False
        self._keys = {each.key_id: each.key for each in keys}
        self._good_until = time.monotonic() + _KEPT_SECONDS
        self._next_fetch = time.monotonic() + SECONDS_BETWEEN_FETCHES
        return True
