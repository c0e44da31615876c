"""Authentication: who is calling, and with which right. Only headers decide, never the body.

A caller presents one of the service's keys, a JWT that is verified against a key or a key set, or
the credentials that they use for OpenSearch, which then says who they are.
"""

import asyncio
import hmac
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Literal

import jwt
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from pydantic import SecretStr
from starlette.datastructures import Headers

from rag_opensearch.acl import Principal, UnsurePrincipal, is_one_name
from rag_opensearch.errors import InputError
from rag_opensearch.formats.jsonl import parse_json
from rag_opensearch.server.problems import Refusal, log
from rag_opensearch.server.settings import PREFIX, ServiceSettings

_PRINCIPAL_HEADER: Final = "X-Rag-Principal"

Right = Literal["read", "write", "plugin"]
Via = Literal["token", "opensearch", "api_key", "write_key", "plugin_secret", "demo", "mcp"]

_KEY_RIGHTS: Final[dict[Via, Right]] = {
    "api_key": "read",
    "write_key": "write",
    "plugin_secret": "plugin",
}
_NEEDS: Final[dict[Right, str]] = {
    "read": f"a user's token, or {PREFIX}API_KEY",
    "write": f"a token with the write scope, or {PREFIX}WRITE_KEY",
    "plugin": f"{PREFIX}PLUGIN_SECRET",
}
# The key decides the algorithm, never the token.
_ALGORITHMS: Final[dict[type, list[str]]] = {
    str: ["HS256", "HS384", "HS512"],
    rsa.RSAPublicKey: ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
    ec.EllipticCurvePublicKey: ["ES256", "ES384", "ES512"],
    ed25519.Ed25519PublicKey: ["EdDSA"],
    ed448.Ed448PublicKey: ["EdDSA"],
}
_FAULTS: Final[dict[type, str]] = {
    jwt.ExpiredSignatureError: "has expired",
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidIssuerError: "is from another issuer",
    jwt.InvalidAudienceError: "is for another audience",
    jwt.InvalidAlgorithmError: "is unsigned, or its algorithm does not fit the key",
    jwt.InvalidSignatureError: "has a wrong signature",
}
_FETCH_SECONDS: Final = 5
_KEY_CACHE_SECONDS: Final = 300
SECONDS_BETWEEN_FETCHES = 30
_SECONDS_AFTER_FAILURE: Final = 5


@dataclass(frozen=True)
class Caller:
    via: Via
    principal: Principal | None = None
    request_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def asker(self) -> Principal:
        if self.principal is None:
            raise _forbidden("read")
        return self.principal

    @property
    def account(self) -> tuple[str | None, str] | None:
        """The key for rate and queue limits. The plugin and the write key have none."""
        return (self.principal.tenant, self.principal.user) if self.principal else None


class Authenticator:
    def __init__(
        self, settings: ServiceSettings, demo: bool, sign_in: Callable[[str], Awaitable[Principal]]
    ) -> None:
        if not (demo or settings.uses_index or settings.plugin_secret):
            raise InputError(
                "No authentication is configured, so the service will not start. For users' tokens "
                f"set {PREFIX}JWKS_URL, {PREFIX}JWT_ISSUER and {PREFIX}JWT_AUDIENCE; for a back "
                f"end, {PREFIX}API_KEY; for the cluster's own users, {PREFIX}AUTH=opensearch; for "
                f"the plugin, {PREFIX}PLUGIN_SECRET. To try it out, run "
                "`rag-opensearch demo --serve`."
            )
        self._settings, self._demo, self._sign_in = settings, demo, sign_in
        self._tokens = _TokenVerifier(settings) if settings.verifies_tokens else None

    async def admit(self, headers: Headers, right: Right) -> Caller:
        given, named = (_single_header(headers, n) for n in ("Authorization", _PRINCIPAL_HEADER))
        if self._settings.auth and not self._is_key(given):
            return await self._admit_to_cluster(given, named, right)
        token = _bearer(given)
        if token is None:
            if not (self._demo and right == "read"):
                raise Refusal(401, f"Send `Authorization: Bearer` with {_NEEDS[right]}.")
            return Caller("demo", _named_principal(named))
        for via, granted in _KEY_RIGHTS.items():
            if _matches(token, getattr(self._settings, via)):
                if granted != right:
                    raise _forbidden(right)
                return Caller(via, _named_principal(named) if right == "read" else None)
        if self._tokens is None:
            raise Refusal(401, f"The bearer token is not known. Send {_NEEDS[right]}.")
        principal, may_write = await self._tokens.verify(token)
        if named is not None:
            raise Refusal(403, f"A token names its own principal. Remove {_PRINCIPAL_HEADER}.")
        if right == "plugin" or (right == "write" and not may_write):
            raise _forbidden(right)
        if right == "write" and principal.tenant is not None:
            raise Refusal(
                403, "A write can reach any tenant's documents, so its token must have no tenant."
            )
        return Caller("token", principal)

    def _is_key(self, header: str | None) -> bool:
        token = (header or "").partition(" ")[2].strip()
        return any(_matches(token, getattr(self._settings, via)) for via in _KEY_RIGHTS)

    async def _admit_to_cluster(self, given: str | None, named: str | None, right: Right) -> Caller:
        if right != "read":
            key = "WRITE_KEY" if right == "write" else "PLUGIN_SECRET"
            message = f"This call needs `Authorization: Bearer` with {PREFIX}{key}."
            raise Refusal(401 if given is None else 403, message)
        if given is None:
            raise Refusal(401, "Send `Authorization` with the credentials you use for OpenSearch.")
        principal = await self._sign_in(given)
        if named is not None:
            raise Refusal(403, f"OpenSearch says who the caller is. Remove {_PRINCIPAL_HEADER}.")
        return Caller("opensearch", principal)


class _TokenVerifier:
    def __init__(self, settings: ServiceSettings) -> None:
        self._settings = settings
        self._key_set = _KeySet(settings.jwks_url) if settings.jwks_url else None
        self._key: Any = None
        if settings.jwt_key:
            self._key = _public_key(settings.jwt_key)
        elif settings.jwt_secret:
            self._key = settings.jwt_secret.get_secret_value()

    async def verify(self, token: str) -> tuple[Principal, bool]:
        """Return the token's principal, and whether it has the scope to write."""
        claims, settings = await self._claims(token), self._settings
        scopes = _claim(claims, settings.jwt_scope_claim)
        scopes = scopes.split() if isinstance(scopes, str) else scopes
        may_write = isinstance(scopes, list) and settings.jwt_write_scope in scopes
        return self._principal(claims), may_write

    async def _claims(self, token: str) -> dict[str, Any]:
        try:
            # In threads, as a token with thousands of groups takes a while to decode.
            header = await asyncio.to_thread(jwt.get_unverified_header, token)
            if str(header.get("alg")).lower() == "none":
                raise jwt.InvalidAlgorithmError
            key = await self._key_set.key(header.get("kid")) if self._key_set else self._key
            return await asyncio.to_thread(
                jwt.decode,
                token,
                key,
                algorithms=_algorithms_for(key),
                issuer=self._settings.jwt_issuer,
                audience=self._settings.jwt_audience,
                # An issuer whose clock is a second ahead would have its fresh tokens refused.
                options={"require": ["exp", "iss", "aud"], "verify_iat": False},
            )
        except jwt.MissingRequiredClaimError as error:
            fault = f"has no `{error.claim}` claim"
        except (jwt.PyJWTError, RecursionError) as error:
            fault = _FAULTS.get(type(error), "is not a valid JWT, nor one of the service's keys")
        raise Refusal(401, f"The bearer token {fault}. Get a new one.")

    def _principal(self, claims: Mapping[str, Any]) -> Principal:
        settings = self._settings
        user, groups, tenant = (
            _claim(claims, name)
            for name in (
                settings.jwt_user_claim,
                settings.jwt_groups_claim,
                settings.jwt_tenant_claim,
            )
        )
        if user is None:
            raise Refusal(401, f"The token has no `{settings.jwt_user_claim}` claim for the user.")
        # Entra ID leaves out a long list of groups. With none, no deny entry would match.
        elsewhere = _claim(claims.get("_claim_names"), settings.jwt_groups_claim)
        if not groups and (elsewhere or claims.get("hasgroups")):
            raise Refusal(
                401,
                "The token leaves out the user's groups, as there are too many. Have the issuer "
                "send only the groups that this application uses.",
            )
        # A claim that is missing, or that may be a list in one string, must escape no deny.
        unsure = groups is None or (isinstance(groups, str) and not is_one_name(groups))
        partial = elsewhere or (unsure and not settings.jwt_groups_exact)
        groups = () if groups is None else [groups] if isinstance(groups, str) else groups
        try:
            return (UnsurePrincipal if partial else Principal)(user, groups, tenant)
        except InputError as error:
            raise Refusal(401, f"The token's claims do not make a principal. {error}") from None


class _KeySet:
    """An identity provider's keys, for the event loop only. A cached key needs no fetch."""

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
        self._good_until = time.monotonic() + _KEY_CACHE_SECONDS
        self._next_fetch = time.monotonic() + SECONDS_BETWEEN_FETCHES
        return True


def _forbidden(right: Right) -> Refusal:
    return Refusal(403, f"These credentials do not allow this call. It needs {_NEEDS[right]}.")


def _matches(token: str, secret: SecretStr | None) -> bool:
    return secret is not None and hmac.compare_digest(
        token.encode(), secret.get_secret_value().encode()
    )


def _single_header(headers: Headers, name: str) -> str | None:
    values = headers.getlist(name)
    if len(values) > 1:
        raise Refusal(400, f"The header {name} was sent twice. Send it once.")
    return values[0] if values else None


def _bearer(value: str | None) -> str | None:
    if value is None:
        return None
    scheme, _, token = value.partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Refusal(401, "Write the Authorization header as `Bearer TOKEN`.")
    return token.strip()


def _named_principal(header: str | None) -> Principal:
    example = f'{_PRINCIPAL_HEADER}: {{"user": "u42", "groups": ["staff"], "tenant": null}}'
    if header is None:
        raise Refusal(401, f"Every read needs a principal. Send one as in {example}")
    try:
        # Clients disagree on the encoding of anything else, and a misread name escapes a deny.
        if not header.isascii():
            raise InputError("Write characters beyond ASCII as JSON's \\u escapes.")
        fields = parse_json(header)
        if not isinstance(fields, dict) or "user" not in fields:
            raise InputError("It must be an object with `user`.")
        if unknown := fields.keys() - {"user", "groups", "tenant"}:
            raise InputError(f"The key {min(unknown)[:100]!r} is unknown.")
        return (Principal if "groups" in fields else UnsurePrincipal)(**fields)
    except InputError as error:
        raise Refusal(400, f"{_PRINCIPAL_HEADER} is not valid. {error} Send {example}") from None


def _claim(claims: object, name: str) -> Any:
    """Read the claim with that exact name, such as a URL, else follow it as a dotted path."""
    if not isinstance(claims, Mapping):
        return None
    if name in claims:
        return claims[name]
    first, dot, rest = name.partition(".")
    return _claim(claims.get(first), rest) if dot else None


def _algorithms_for(key: object) -> list[str]:
    return next((names for kind, names in _ALGORITHMS.items() if isinstance(key, kind)), [])


def _public_key(pem: str) -> Any:
    try:
        if "BEGIN CERTIFICATE" in pem:
            return x509.load_pem_x509_certificate(pem.encode()).public_key()
        return load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(
            f"{PREFIX}JWT_KEY must be the text of a PEM public key or certificate, with its line "
            f"breaks. For a shared secret, set {PREFIX}JWT_SECRET instead."
        ) from None
