"""How a request is put to one server, and what to try when the server refuses it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, Self

Messages = Sequence[dict[str, str]]

# Best first. Ollama ignores `max_completion_tokens`, and OpenAI's reasoning models need it.
_CHOICES: Final[dict[str, tuple[Any, ...]]] = {
    "limit": ("max_tokens", "max_completion_tokens"),
    "effort": ("none", "minimal", "low", None),
    "greedy": (True, False),
    "options": (20, 5, 0, None),
    "system": (True, False),
    "stream": (True, False),
}
_NAMED: Final = re.compile(
    r"(?P<limit>max_tokens)|(?P<effort>reasoning.?(?:effort|value)|\bthink)"
    r"|(?P<greedy>temperature)|(?P<options>logprob)|(?P<system>\bsystem\b|\broles?\b)|(?P<stream>\bstream)",
    re.IGNORECASE,
)
# A server reads text such as <|im_end|>, </s> or [INST] as its chat template's own tokens.
_CONTROL_START: Final = re.compile(r"[<\[](?=[^\s\d])")


@dataclass(frozen=True)
class Ask:
    messages: Messages
    max_tokens: int
    cue: str = ""
    started: str = ""
    """The start of the reply, for the server to continue."""
    scored: bool = False
    """Ask for the log-probabilities of `started` too."""


@dataclass(frozen=True)
class Dialect:
    limit: str = "max_tokens"
    effort: str | None = "none"
    greedy: bool = True
    options: int | None = 20
    """Alternatives for each token. With None, no log-probabilities are asked for."""
    system: bool = True
    stream: bool = False
    room: int = 0
    """Tokens for reasoning, which counts against the limit."""
    thinking: bool = False
    """The template opens <think>, so a reply has only the closing tag."""
    scores: bool = False
    """The server gives `prompt_logprobs`."""

    def body(self, ask: Ask) -> dict[str, Any]:
        body: dict[str, Any] = {self.limit: ask.max_tokens + self.room}
        messages = list(ask.messages)
        if not self.system:
            system, first, *rest = messages
            messages = [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]
        if ask.started:
            messages.append({"role": "assistant", "content": ask.started})
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        body["messages"] = [each | {"content": inert(each["content"])} for each in messages]
        optional = {
            "reasoning_effort": self.effort,
            "temperature": 0 if self.greedy else None,
            "logprobs": None if self.options is None else True,
            "top_logprobs": self.options or None,
            "prompt_logprobs": 0 if ask.scored and self.scores else None,
            "stream": self.stream or None,
        }
        return body | {name: value for name, value in optional.items() if value is not None}

    def without(self, reason: str) -> Self | None:
        """The next choice for the first parameter that a refusal names, if it has one."""
        for named in _NAMED.finditer(reason):
            if lesser := self._lesser(str(named.lastgroup)):
                return lesser[0]
        return None

    def guesses(self) -> list[Self]:
        """For a refusal that names nothing: each single change, and then all of them."""
        singles = [each for name in _CHOICES for each in self._lesser(name)]
        plainest = replace(self, **{name: choices[-1] for name, choices in _CHOICES.items()})
        return list(dict.fromkeys([*singles, replace(plainest, limit=self.limit), plainest]))

    def _lesser(self, name: str) -> list[Self]:
        choices = _CHOICES[name]
        choices = choices[choices.index(getattr(self, name)) + 1 :]
        return [replace(self, **{name: choice}) for choice in choices]


def inert(text: str) -> str:
    """A space after its bracket makes a control token's name plain text, and changes no word."""
    return _CONTROL_START.sub(r"\g<0> ", text)
