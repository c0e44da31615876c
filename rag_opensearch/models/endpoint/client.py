"""Requests to the endpoint, each bounded in time and size.

No error quotes what the server or the HTTP library said of a reply: it may repeat the key or a
passage.
"""

import asyncio
import json
import re
import ssl
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Final, TypeVar

import httpx2

from rag_opensearch.errors import EndpointError, InputError
from rag_opensearch.models.endpoint.replies import LONGEST_TOKEN, Reply, parse_reply
from rag_opensearch.models.endpoint.settings import Endpoint

# The longest answer, with 20 alternatives for each token, takes about a quarter of this.
MAX_REPLY_BYTES: Final = 4 * 2**20
PAUSES: Final = (0.25, 1.0)
_LONGEST_PAUSE: Final = 5
_PASSING: Final = (408, 429, 500, 502, 503, 504)
_REMEDIES: Final = {
    400: "Check the model's name, and that its context holds a passage and the answer.",
    401: "Check its key.",
    403: "Check what its key may use.",
    404: "Check the model's name and the URL, which usually ends in /v1.",
    429: "Try again later, or lower its concurrency.",
}
# A server reads text such as <|im_end|>, </s> or [INST] as its chat template's own tokens.
_CONTROL_START: Final = re.compile(r"[<\[](?=[^\s\d])")

T = TypeVar("T")
Messages = Sequence[dict[str, str]]


class RefusedError(EndpointError):
    """The server will not take the request as it is."""


class _PassingError(EndpointError):
    def __init__(self, message: str, retry_after: int = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Session:
    """The connections of one group of requests."""

    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        self._endpoint, self._http = endpoint, http
        self._turns = asyncio.Semaphore(endpoint.concurrency)

    async def complete(
        self, messages: Messages, max_tokens: int, options: int, started: str = ""
    ) -> Reply:
        """The greedy reply, or the rest of a `started` one, with `options` for each token."""
        body: dict[str, Any] = {"model": self._endpoint.model, "temperature": 0}
        if options:
            body |= {"logprobs": True, "top_logprobs": options}
        if started:
            messages = [*messages, {"role": "assistant", "content": started}]
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        body["messages"] = [each | {"content": inert(each["content"])} for each in messages]
        body["max_tokens"] = max_tokens
        try:
            async with self._turns, asyncio.timeout(self._endpoint.timeout):
                received = await self._persist(json.dumps(body).encode())
        except TimeoutError:
            message = f"did not finish its reply in {self._endpoint.timeout:g} s."
            raise EndpointError(self._that(f"{message} Check it, or raise its time-out.")) from None
        most_bytes = max_tokens * LONGEST_TOKEN + len(inert(started).encode())
        return parse_reply(received, most_bytes, bool(options))

    async def _persist(self, body: bytes) -> bytes:
        """A completion changes nothing on the server, so it is safe to send again."""
        for pause in PAUSES:
            try:
                return await self._post(body)
            except _PassingError as error:
                if error.retry_after > _LONGEST_PAUSE:
                    raise
                await asyncio.sleep(max(pause, error.retry_after))
        return await self._post(body)

    async def _post(self, body: bytes) -> bytes:
        url, received = f"{self._endpoint.url.rstrip('/')}/chat/completions", bytearray()
        try:
            async with self._http.stream("POST", url, content=body) as response:
                self._check(response)
                # Raw, so that nothing is decompressed.
                async for chunk in response.aiter_raw():
                    received += chunk
                    if len(received) > MAX_REPLY_BYTES:
                        message = f"sent over {MAX_REPLY_BYTES >> 20} MiB. Check its URL."
                        raise EndpointError(self._that(message))
        except httpx2.ConnectError as error:
            message = f"could not be reached ({error}). Check its URL, and its CA file for https."
            raise _PassingError(self._that(message)) from None
        except (httpx2.HTTPError, OSError):
            raise _PassingError(self._that("broke off its reply. See its log.")) from None
        except httpx2.InvalidURL:
            raise EndpointError(self._that("has no valid host. Correct its URL.")) from None
        return bytes(received)

    def _check(self, response: httpx2.Response) -> None:
        if (status := response.status_code) == 200:
            return
        remedy = _REMEDIES.get(status, "See its log.")
        if 300 <= status < 400:
            remedy = "Redirects are not followed. Give the final URL."
        message = self._that(f"replied with status {status}. {remedy}")
        if status in _PASSING:
            asked = response.headers.get("retry-after", "")
            raise _PassingError(message, int(asked) if re.fullmatch("[0-9]{1,9}", asked) else 0)
        raise (RefusedError if status in (400, 403, 422) else EndpointError)(message)

    def _that(self, message: str) -> str:
        return f"The endpoint {self._endpoint.url} {message}"


class Client:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._headers = {"content-type": "application/json", "accept-encoding": "identity"}
        if endpoint.api_key:
            self._headers["authorization"] = f"Bearer {endpoint.api_key}"
        try:
            self._tls = ssl.create_default_context(cafile=endpoint.ca_file)
        except OSError:
            raise InputError(
                f"The endpoint's CA file {endpoint.ca_file} cannot be read. Name a PEM file."
            ) from None

    def run(self, jobs: Sequence[Callable[[Session], Awaitable[T]]]) -> list[T | EndpointError]:
        """Run the jobs side by side. Each has its own result or failure."""
        if not _in_event_loop():
            return asyncio.run(self._gather(jobs))
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(self.run, jobs).result()

    async def _gather(
        self, jobs: Sequence[Callable[[Session], Awaitable[T]]]
    ) -> list[T | EndpointError]:
        async def outcome(job: Awaitable[T]) -> T | EndpointError:
            try:
                return await job
            except EndpointError as error:
                return error

        # With `trust_env`, a proxy variable or a .netrc could add a recipient or a credential.
        async with httpx2.AsyncClient(
            headers=self._headers,
            verify=self._tls,
            timeout=None,
            trust_env=False,
            follow_redirects=False,
        ) as http:
            session = Session(self._endpoint, http)
            return await asyncio.gather(*(outcome(job(session)) for job in jobs))


def inert(text: str) -> str:
    """A space after its bracket makes a control token's name plain text, and changes no word."""
    return _CONTROL_START.sub(r"\g<0> ", text)


def _in_event_loop() -> bool:
    """As in a notebook. A thread cannot run a second one."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
