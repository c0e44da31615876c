"""The endpoint behind the interface of a generator."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Final

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError, RagError
from rag_opensearch.models.chat_wording import STEERS, request
from rag_opensearch.models.endpoint.client import Client
from rag_opensearch.models.endpoint.readings import FIRST_WORD_TASKS, Reading, reading_of
from rag_opensearch.models.endpoint.replies import LONGEST_TOKEN
from rag_opensearch.models.endpoint.requests import Request, Use
from rag_opensearch.models.endpoint.settings import Endpoint
from rag_opensearch.models.endpoint.trial import Trial
from rag_opensearch.models.endpoint.vocabulary import END, OPENINGS, Vocabulary
from rag_opensearch.models.language import LanguageModel
from rag_opensearch.models.wording import Passages, Task
from rag_opensearch.settings import Decoding, TokenRules
from rag_opensearch.types import Baseline, Method, Mode, Notify, Tokens

# In characters, as only the server has the tokenizer.
_MAX_TITLE: Final = 300
_MAX_PASSAGE: Final = 6000
# Room for a quotation mark and a long word.
_FIRST_WORD_TOKENS: Final = 6


@dataclass(frozen=True, kw_only=True)
class _ByteRules(TokenRules):
    """For a reply that decoding follows byte by byte. Only the server can count its tokens."""

    server_tokens: int


class EndpointGenerator(LanguageModel):
    def __init__(self, endpoint: Endpoint, notify: Notify) -> None:
        # A calibration holds for one name, and a vote's signals are not those of probabilities.
        self.name = f"{endpoint.model} at an endpoint{'' if endpoint.logprobs else ', by vote'}"
        self.rules = TokenRules(start=END, end=END)
        self._prefill = endpoint.prefill
        self._client = Client(endpoint)
        self._trial = Trial(endpoint, self._client, notify)
        self._vocabulary = Vocabulary()

    def plan(self, mode: Mode | Baseline, decoding: Decoding) -> tuple[Method, Decoding]:
        if mode == "token" and not self._prefill:
            raise InputError(
                "RAG-Token needs an endpoint that continues a started reply. Choose the mode "
                "sequence, or turn the endpoint's prefill on."
            )
        if mode == "token":
            return mode, replace(decoding, rescoring="thorough")
        if not (self._prefill and mode == "sequence" and decoding.length == "short"):
            decoding = replace(decoding, rescoring="fast")
        return "vote" if mode == "sequence" and not self._trial.options() else mode, decoding

    def rules_for(self, decoding: Decoding) -> TokenRules:
        tokens = super().rules_for(decoding).max_tokens
        if self._prefill and decoding.rescoring == "thorough":
            return replace(self.rules, max_tokens=tokens)
        most_bytes = tokens * LONGEST_TOKEN
        return _ByteRules(start=END, end=END, max_tokens=most_bytes + 1, server_tokens=tokens)

    def prompt(self, question: str, passages: Passages, task: Task = "answer") -> Tokens:
        shown = [(title[:_MAX_TITLE], text[:_MAX_PASSAGE]) for title, text in passages]
        messages = _messages(task, request(task, question, shown))
        tokens = _FIRST_WORD_TOKENS if task in FIRST_WORD_TASKS else self.rules.max_tokens
        use: Use = "rescoring" if self._prefill else "reply"
        return Request(task, messages, tokens, self._trial.options(), use).tokens

    def searched(self, prompt: Tokens, rules: TokenRules, method: Method) -> Tokens:
        asked = Request.from_tokens(prompt)
        if isinstance(rules, _ByteRules):
            return replace(asked, max_tokens=rules.server_tokens, use="reply").tokens
        use: Use = "mixing" if method == "token" else "rescoring"
        return replace(asked, max_tokens=rules.max_tokens, use=use).tokens

    def fits(self, question: str, passages: Passages, task: Task) -> bool:
        return all(len(text) <= _MAX_PASSAGE for _, text in passages)

    def opening(self, word: str) -> Tokens:
        return (OPENINGS[word],) if word in OPENINGS else tuple(word.encode())

    def read(self, prompts: Sequence[Tokens]) -> list[Reading]:
        return [reading_of(Request.from_tokens(each), self._vocabulary) for each in prompts]

    def predict(
        self, queries: Sequence[tuple[Reading, Tokens]]
    ) -> list[NDArray[np.float32] | RagError]:
        unknown = defaultdict(list)
        for reading, prefix in queries:
            if not reading.knows(prefix):
                unknown[reading].append(prefix)
        jobs = [partial(reading.learn, prefixes=prefixes) for reading, prefixes in unknown.items()]
        failures = dict(zip(unknown, self._client.run(jobs) if jobs else (), strict=True))
        return [failures.get(reading) or reading.row(prefix) for reading, prefix in queries]

    def text(self, tokens: Tokens) -> str:
        return self._vocabulary.text(tokens).strip()


def _messages(task: Task, asked: str) -> list[dict[str, str]]:
    """The cue ends each request, as not every server lets a reply be started with it."""
    steer = STEERS[task]
    cue = steer.cue.rstrip(' "')
    messages = [{"role": "system", "content": steer.system}]
    for example, reply in steer.examples:
        messages.append({"role": "user", "content": f"{example}\n{cue}"})
        messages.append({"role": "assistant", "content": reply})
    return [*messages, {"role": "user", "content": f"{asked}\n{cue}"}]
