"""What a chat completion says, whole or chunk by chunk, without the model's reasoning."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from rag_opensearch.errors import EndpointError
from rag_opensearch.models.openai.client import NOT_A_COMPLETION

# llama.cpp spells the token that ends a reply as nothing, and other servers by its name.
_ENDING: Final = re.compile(
    rb"|<\|(?:im_end|eot_id|eot|end|endoftext|end_of_text|return)\|>|</s>|<eos>|<end_of_turn>"
)
_TAG: Final = re.compile(r"(</?(?:think|thinking|thought|reasoning)>|\[/?THINK\])")
_PART_OF_A_TAG: Final = re.compile(r"(?:</?[a-z]{0,9}|\[/?[A-Z]{0,5})\Z")
_NOT_A_WORD: Final = re.compile(r"[\W_]+")


@dataclass(frozen=True)
class Step:
    """One position in a reply. Pieces are UTF-8, and the empty one ends the reply."""

    piece: bytes
    options: dict[bytes, float]
    """The log-probabilities of the likeliest pieces, this one among them."""

    @property
    def log_probability(self) -> float:
        return self.options[self.piece]


class Reply:
    """`cue` is left out if the model repeats it. `thinking`: the template has opened <think>."""

    def __init__(self, logprobs: bool, cue: str = "", thinking: bool = False) -> None:
        self.text = ""
        """It only grows."""
        self.steps: list[Step] = []
        """Those of `text`. Empty if the server gave no log-probabilities."""
        self.prompt_steps: list[Step] = []
        self.ended = self.is_cut = self.reasoned = self.closed_unopened = False
        self.lists_tokens = False
        self.size = 0
        """Characters received, with the reasoning among them."""
        self._logprobs, self._cue, self._thinking = logprobs, cue, thinking
        self._held, self._held_steps, self._skipped = "", list[Step](), False

    @property
    def log_probability(self) -> float:
        return math.fsum(step.log_probability for step in self.steps)

    def add(self, chunk: Any) -> None:
        """Take a completion or a chunk of one. No error quotes it, as it may repeat a passage."""
        try:
            self._add(chunk)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            raise EndpointError(NOT_A_COMPLETION) from None

    def opens_with(self, word: str) -> float:
        """The probability that a reply starts with this word, in any case, quoted or not.

        What would have followed a piece that was not chosen is unknown. It counts if it leaves
        two or more of the word's letters written, as "un" does for "unanswerable".
        """
        word = word.casefold()
        if not self.steps:
            return float(self.first_word() == word)
        total, reach, said = 0.0, 1.0, b""
        for step in self.steps:
            for piece, log_probability in step.options.items():
                start = _letters((said + piece).decode(errors="replace"))
                partly = piece not in (step.piece, b"") and len(start) > 1
                if start.split()[:1] == [word] or (partly and word.startswith(start)):
                    total += reach * math.exp(log_probability)
            reach *= math.exp(step.log_probability)
            said += step.piece
            if not word[:-1].startswith(_letters(said.decode(errors="replace"))):
                break
        return min(total, 1.0)

    def first_word(self) -> str:
        return _letters(self.text).partition(" ")[0]

    def _add(self, chunk: Any) -> None:
        if chunk["choices"] == []:  # Azure's stream starts with its content filter's findings.
            return
        choice = chunk["choices"][0]
        if (finish := choice.get("finish_reason") or None) not in ("stop", "length", "eos", None):
            raise EndpointError(
                "The endpoint withheld or broke off its reply. See its log and its content filter."
            )
        self.ended, self.is_cut = bool(finish or choice.get("message")), finish == "length"
        message = choice.get("message") or choice.get("delta") or {}
        content = message.get("content") or ""
        counts = (chunk.get("usage") or {}).get("completion_tokens_details") or {}
        apart = message.get("reasoning_content") or message.get("reasoning") or ""
        if isinstance(content, list):
            apart = apart or any(part["type"] != "text" for part in content)
            content = "".join(part["text"] for part in content if part["type"] == "text")
        content.encode()  # A lone surrogate is no text.
        self._skipped |= bool(apart)
        self.reasoned |= bool(str(apart).strip() or counts.get("reasoning_tokens"))
        self.size += len(content)
        if self._logprobs:
            self._held_steps += map(_step, (choice.get("logprobs") or {}).get("content") or ())
            self.lists_tokens |= bool(self._held_steps)
            self.prompt_steps = [_given(at) for at in chunk.get("prompt_logprobs") or () if at]
        self._show(self._without_reasoning(content))

    def _without_reasoning(self, content: str) -> str:
        text, shown, self._held = self._held + content, "", ""
        if not self.ended and (part := _PART_OF_A_TAG.search(text)):
            text, self._held = text[: part.start()], part[0]
        for index, piece in enumerate(_TAG.split(text)):
            if index % 2:
                if "/" in piece and not self._thinking:
                    if self.text:
                        raise EndpointError(
                            "The endpoint sent its reasoning as its reply. Turn reasoning off in "
                            "the server, or its reasoning parser on."
                        )
                    shown, self.reasoned, self.closed_unopened = "", True, True
                self._thinking, self._skipped = "/" not in piece, True
            elif self._thinking:
                self.reasoned |= bool(piece.strip())
                self._skipped = True
            else:
                shown += piece
        return shown

    def _show(self, shown: str) -> None:
        if not self.text:
            shown, cue = shown.lstrip(), self._cue.casefold()
            if not self.ended and cue.startswith(shown.rstrip().strip("*").casefold()):
                self._held = shown + self._held
                return
            if cue and (repeated := re.match(rf"(?i)\**{re.escape(cue)}\**\s*", shown)):
                shown, self._skipped = shown[repeated.end() :], True
        if shown or self.ended:
            steps = self._held_steps
            self.steps += spelling(shown + self._held, steps) if self._skipped else steps
            self.text += shown
            self._held_steps, self._skipped = [], False


def spelling(text: str, steps: Sequence[Step]) -> Sequence[Step]:
    """The last steps, if they spell the text. Tokenizers differ in their white space."""
    left, start = _packed(text.encode()), len(steps)
    while left and start:
        start -= 1
        piece = _packed(steps[start].piece)
        if not (left.endswith(piece) or piece.endswith(left)):
            return []
        left = left[: max(len(left) - len(piece), 0)]
    return [] if left else steps[start:]


def _packed(piece: bytes) -> bytes:
    return b"".join(piece.replace("\u2581".encode(), b"").split())


def _step(entry: Any) -> Step:
    piece, log_probability = _option(entry)
    options: dict[bytes, float] = {}
    for other, value in map(_option, entry.get("top_logprobs") or ()):
        options[other] = max(value, options.get(other, value))
    return Step(piece, options | {piece: log_probability})


def _given(position: Any) -> Step:
    """vLLM lists a position of the prompt by token id, and the prompt's own token first."""
    own, *_ = position.values()
    return _step({"token": own.get("decoded_token") or "", "logprob": own["logprob"]})


def _option(entry: Any) -> tuple[bytes, float]:
    spelt = entry.get("bytes")
    piece = bytes(spelt) if isinstance(spelt, list) else entry["token"].encode()
    if math.isnan(log_probability := entry["logprob"]):
        raise ValueError
    return b"" if _ENDING.fullmatch(piece) else piece, min(max(log_probability, -1e4), 0.0)


def _letters(text: str) -> str:
    return _NOT_A_WORD.sub(" ", text).lstrip().casefold()
