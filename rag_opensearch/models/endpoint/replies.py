"""A chat completion, checked and reduced to its text and probabilities."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any, Final

from rag_opensearch.errors import EndpointError

LONGEST_TOKEN: Final = 128
"""In bytes. It turns a limit in tokens into one that can be checked without the tokenizer."""
# llama.cpp spells the token that ends a reply as nothing, and other servers by its name.
_ENDING: Final = re.compile(
    rb"|<\|(?:im_end|eot_id|eot|end|endoftext|end_of_text)\|>|</s>|<eos>|<end_of_turn>"
)
_NOT_A_WORD: Final = re.compile(r"[\W_]+")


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
