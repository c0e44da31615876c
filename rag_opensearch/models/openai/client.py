"""Requests to the endpoint, each bounded in time and size, and what its replies say."""

import asyncio
import json
import math
import re
import ssl
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock
from typing import Any, Final, TypeVar

import httpx2

from rag_opensearch.errors import EndpointError, InputError
from rag_opensearch.settings import Endpoint
from rag_opensearch.types import Notify

LONGEST_TOKEN: Final = 128
"""In bytes. It turns a limit in tokens into one that can be checked without the tokenizer."""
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
# llama.cpp spells the token that ends a reply as nothing, and other servers by its name.
_ENDING: Final = re.compile(
    rb"|<\|(?:im_end|eot_id|eot|end|endoftext|end_of_text)\|>|</s>|<eos>|<end_of_turn>"
)
_NOT_A_WORD: Final = re.compile(r"[\W_]+")
_MESSAGES: Final = ({"role": "user", "content": "Finish this sentence: The capital of France"},)
_TOKENS: Final = 3
# The most that OpenAI's API allows, and then a lower limit for servers that refuse it.
_OPTION_COUNTS: Final = (20, 5)
# Between two runs, a log-probability moves with what shares the server's batch.
_SAME: Final = 0.5
# The other questions of a batch do not each wait for a server that has just failed.
_FAILURE_SECONDS: Final = 1.0
T = TypeVar("T")
Messages = Sequence[dict[str, str]]


@dataclass(frozen=True)
class Step:
    """One position in a reply. Pieces are UTF-8, and the empty one ends the reply."""

    piece: bytes
    options: dict[bytes, float]
    """The log-probabilities of the likeliest pieces, this one among them."""


@dataclass(frozen=True)
class Reply:
    text: str
    steps: list[Step]
    """Empty if the server gave no log-probabilities."""
    finished: bool
    """False if it was cut at the limit of tokens."""

    @property
    def log_probability(self) -> float:
        return math.fsum(step.options[step.piece] for step in self.steps)

    def opens_with(self, word: str) -> float:
        """The probability that a reply starts with this word, in any case, quoted or not.

        What would have followed a piece that was not chosen is unknown. It counts if it leaves
        two or more of the word's letters written, as "un" does for "unanswerable".
        """
        word = word.casefold()
        if not self.steps:
            return float(_letters(self.text).split()[:1] == [word])
        total, reach, said = 0.0, 1.0, b""
        for step in self.steps:
            for piece, log_probability in step.options.items():
                start = _letters((said + piece).decode(errors="replace"))
                partly = piece not in (step.piece, b"") and len(start) > 1
                if start.split()[:1] == [word] or (partly and word.startswith(start)):
                    total += reach * math.exp(log_probability)
            reach *= math.exp(step.options[step.piece])
            said += step.piece
            if not word[:-1].startswith(_letters(said.decode(errors="replace"))):
                break
        return min(total, 1.0)


def parse_reply(body: bytes, most_bytes: int, logprobs: bool) -> Reply:
    """No error quotes the body, which may repeat a passage."""
    try:
        choice = json.loads(body)["choices"][0]
        text, finish = choice["message"]["content"] or "", choice.get("finish_reason")
        entries = (choice.get("logprobs") or {}).get("content") if logprobs else None
        steps = [_step(entry) for entry in entries or ()]
        size = max(len(text.encode()), len(steps))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise EndpointError(
            "The endpoint's reply is not a chat completion. Check that its URL is that of an "
            "OpenAI-compatible API, which usually ends in /v1."
        ) from None
    if size > most_bytes:
        raise EndpointError("The endpoint ignored `max_tokens`. Use a server that honours it.")
    if finish not in ("stop", "length", "eos", None):
        raise EndpointError(
            "The endpoint withheld or broke off its reply. See its log and its content filter."
        )
    if finish == "length" and not text:
        raise EndpointError(
            "The endpoint used all its tokens without replying, as a reasoning model does. "
            "Turn reasoning off in the server, or choose another model."
        )
    return Reply(text, steps, finish != "length")


def _step(entry: Any) -> Step:
    piece, log_probability = _option(entry)
    options: dict[bytes, float] = {}
    for other, value in map(_option, entry.get("top_logprobs") or ()):
        options[other] = max(value, options.get(other, value))
    return Step(piece, options | {piece: log_probability})


def _option(entry: Any) -> tuple[bytes, float]:
    spelt = entry.get("bytes")
    piece = bytes(spelt) if isinstance(spelt, list) else entry["token"].encode()
    if math.isnan(log_probability := entry["logprob"]):
        raise ValueError
    return b"" if _ENDING.fullmatch(piece) else piece, min(max(log_probability, -1e4), 0.0)


def _letters(text: str) -> str:
    return _NOT_A_WORD.sub(" ", text).lstrip().casefold()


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


class Trial:
    """Finds out what an endpoint can do, with a fixed text and before any passage is sent."""

    def __init__(self, endpoint: Endpoint, client: Client, notify: Notify) -> None:
        self._endpoint, self._client, self._notify = endpoint, client, notify
        self._options: int | None = None if endpoint.logprobs else 0
        self._failure, self._failed_at = "", -math.inf
        self._lock = Lock()

    def options(self) -> int:
        """How many log-probabilities to ask for at each token; 0 if the server gives none."""
        with self._lock:
            if self._options is None and time.monotonic() - self._failed_at > _FAILURE_SECONDS:
                (found,) = self._client.run([self._find])
                if isinstance(found, EndpointError):
                    self._failure, self._failed_at = str(found), time.monotonic()
                else:
                    self._options = found
            if self._options is None:
                raise EndpointError(self._failure)
            return self._options

    async def _find(self, session: Session) -> int:
        reply, options = await _first_accepted(session)
        if self._endpoint.prefill and not await _continues(session, reply, options):
            raise EndpointError(
                f"The endpoint {self._endpoint.url} does not continue a started reply with its "
                "log-probabilities. Turn prefill off."
            )
        if not reply.steps:
            self._notify("The endpoint gives no log-probabilities, so the passages vote.")
        return options if reply.steps else 0


async def _first_accepted(session: Session) -> tuple[Reply, int]:
    for options in _OPTION_COUNTS:
        with suppress(RefusedError):
            return await session.complete(_MESSAGES, _TOKENS, options), options
    return await session.complete(_MESSAGES, _TOKENS, 0), 0


async def _continues(session: Session, reply: Reply, options: int) -> bool:
    """Given the start of its own reply, it must find the next token as likely as it did."""
    if len(reply.steps) < 2:
        return False
    *before, last = reply.steps
    started = b"".join(step.piece for step in before).decode(errors="replace")
    try:
        steps = (await session.complete(_MESSAGES, 1, options, started)).steps
    except RefusedError:
        return False
    again = steps[0].options.get(last.piece, -math.inf) if steps else -math.inf
    return abs(again - last.options[last.piece]) < _SAME
