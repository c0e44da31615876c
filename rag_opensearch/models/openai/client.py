"""The `openai` client, held to what was configured. No error quotes a reply or the key."""

import asyncio
import json
import os
import re
import ssl
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, Final, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import anyio
import httpx2
import openai

from rag_opensearch.errors import EndpointError, InputError
from rag_opensearch.settings import Endpoint

# The longest reply, with 20 alternatives for each token, takes about half of this.
MAX_REPLY_BYTES: Final = 8 * 2**20
NOT_A_COMPLETION: Final = (
    "The endpoint's reply is not a chat completion. Check that its URL is that of an "
    "OpenAI-compatible API, which usually ends in /v1."
)
# OpenAI may give a 400 in place of an empty reply, when reasoning has taken all the tokens.
_USED_UP: Final = "model output limit was reached"
_REMEDIES: Final = {
    401: "Check its key.",
    403: "Check what its key may use.",
    404: "Check the model's name and the URL, which usually ends in /v1.",
    429: "It is over its rate or its quota. Try again later, or lower its concurrency.",
}
_LOOPS: Final[dict[int, asyncio.AbstractEventLoop]] = {}
_STARTING: Final = threading.Lock()


class Api(NamedTuple):
    path: str
    unreadable: str
    remedies: dict[int, str]


CHAT: Final = Api(
    "/chat/completions",
    NOT_A_COMPLETION,
    {400: "Check the model's name, and that its context holds the passages and the answer."},
)
EMBEDDINGS: Final = Api(
    "/embeddings",
    NOT_A_COMPLETION.replace("a chat completion", "a list of embeddings"),
    # llama.cpp gives 500 for a text that is too long, and 501 without --embeddings.
    dict.fromkeys(
        (400, 413, 422, 500, 501),
        "Check that it serves embeddings of this model, and that its context holds a passage. "
        "--chunk-size makes them shorter.",
    ),
)


class RefusedError(EndpointError):
    """The server will not take the request as it is."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason
        """The server's words, which may repeat a passage. Never show them."""


class Client:
    def __init__(self, endpoint: Endpoint, api: Api = CHAT) -> None:
        self._api, self._timeout, url = api, endpoint.timeout, urlsplit(endpoint.url)
        path = url.path.rstrip("/").removesuffix(api.path)
        self.url = url._replace(path=path, query="").geturl()
        try:
            tls = ssl.create_default_context(cafile=endpoint.ca_file)
        except OSError:
            raise InputError(
                f"The endpoint's CA file {endpoint.ca_file} cannot be read. Name a PEM file."
            ) from None
        # With `trust_env`, a proxy variable or a .netrc could add a recipient or a credential.
        http = httpx2.AsyncClient(
            verify=tls,
            trust_env=False,
            follow_redirects=False,
            # No idle connection is kept, so there is nothing to close, nor to share after a fork.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            event_hooks={"response": [self._bound]},
        )
        try:
            # Left out, the key and the URL would be taken from the environment.
            self._openai = _OpenAI(api_key="-", base_url=self.url, timeout=None, http_client=http)
        except httpx2.InvalidURL:
            raise InputError(self._that("has no valid host. Correct its URL.")) from None
        headers: dict[str, str | openai.Omit] = {"Authorization": openai.omit}
        # Azure's dated API takes a bearer for an Entra token. Its /openai/v1 takes a key so too.
        if endpoint.api_key and url.query and not path.endswith("/v1"):
            headers["api-key"] = endpoint.api_key
        elif endpoint.api_key:
            headers["Authorization"] = f"Bearer {endpoint.api_key}"
        self._options: openai.RequestOptions = {
            "headers": headers,
            "params": dict(parse_qsl(url.query)),
        }

    async def post(self, body: dict[str, Any]) -> AsyncGenerator[Any]:
        """Each chunk of the reply, or the whole of it. It is retried only before the first."""
        try:
            async with aclosing(self._chunks(body)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except RefusedError as refusal:
            if _USED_UP not in refusal.reason:
                raise
            yield {"choices": [{"finish_reason": "length"}]}

    async def whole(self, body: dict[str, Any]) -> Any:
        path, options = self._api.path, self._options
        with self._explained():
            reply = await self._openai.post(path, cast_to=bytes, body=body, options=options)
            return json.loads(reply)

    async def _chunks(self, body: dict[str, Any]) -> AsyncGenerator[Any]:
        if not body.get("stream"):
            yield await self.whole(body)
            return
        path, options = self._api.path, self._options
        with self._explained():
            events = openai.AsyncStream[object]
            async with await self._openai.post(
                path, cast_to=object, body=body, options=options, stream=True, stream_cls=events
            ) as stream:
                if "json" in stream.response.headers.get("content-type", ""):
                    yield json.loads(await stream.response.aread())
                else:
                    async for chunk in stream:
                        yield chunk

    @contextmanager
    def in_time(self) -> Iterator[None]:
        """The client sees an anyio deadline, and does not wait for a Retry-After beyond it."""
        with anyio.move_on_after(self._timeout) as scope:
            yield
        if scope.cancelled_caught:
            message = f"did not finish its reply in {self._timeout:g} s."
            raise EndpointError(self._that(f"{message} Check it, or raise its time-out."), "slow")

    def broke_off(self) -> EndpointError:
        return EndpointError(self._that("broke off its reply. See its log."))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except openai.APIStatusError as error:
            raise self._failure(error) from None
        except (openai.APIError, httpx2.HTTPError, OSError) as error:
            if not isinstance(cause := error.__cause__, httpx2.ConnectError):
                raise self.broke_off() from None
            message = f"could not be reached ({cause}). Check its URL, and its CA file for https."
            raise EndpointError(self._that(message), "unreachable") from None
        except (ValueError, RecursionError):
            raise EndpointError(self._api.unreadable) from None

    def _failure(self, error: openai.APIStatusError) -> EndpointError:
        status, wait = error.status_code, error.response.headers.get("retry-after", "")
        remedy = (_REMEDIES | self._api.remedies).get(status, "See its log.")
        if 300 <= status < 400:
            remedy = "Redirects are not followed. Give the final URL."
        if re.fullmatch("[0-9]{1,9}", wait):
            remedy += f" It asks for a wait of {wait} s."
        message = self._that(f"replied with status {status}. {remedy}")
        if status in (400, 403, 422):
            return RefusedError(message, f"{error.param} {error.body}")
        return EndpointError(message, "busy" if status == 429 else "failed")

    async def _bound(self, response: httpx2.Response) -> None:
        response.headers.pop("content-encoding", None)  # So that nothing is decompressed.
        message = self._that(f"sent over {MAX_REPLY_BYTES >> 20} MiB. Check its URL.")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream, message)

    def _that(self, message: str) -> str:
        return f"The endpoint {self.url} {message}"


def event_loop() -> asyncio.AbstractEventLoop:
    """One for each process, as a forked one has lost its parent's thread."""
    with _STARTING:
        if os.getpid() not in _LOOPS:
            loop = _LOOPS[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="rag-endpoint", daemon=True).start()
        return _LOOPS[os.getpid()]


class _OpenAI(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Its own hold OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS."""
        return {
            "Accept": "application/json",
            "Accept-Encoding": "identity",
            "Content-Type": "application/json",
            "User-Agent": self.user_agent,
        }


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, message: str) -> None:
        self._stream, self._message = stream, message

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise EndpointError(self._message)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
