"""One interface over readers and token models, so that nothing above `models` asks which it has."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.errors import InputError, ModelError
from rag_opensearch.languages import is_foreign
from rag_opensearch.models.batching import Batched, Steps, call, isolated, resolved
from rag_opensearch.models.drafts import Draft, Drafter, TokenDraft
from rag_opensearch.models.own import CheckedTokenModel
from rag_opensearch.models.prompts import NO_ANSWER
from rag_opensearch.models.protocols import (
    Passages,
    Prompt,
    Reader,
    Reading,
    Task,
    TokenizingModel,
    TokenModel,
    TokenRules,
    Traits,
    is_log_probability,
)
from rag_opensearch.models.search import Conditional, NoAnswerConditional, TokenConditional
from rag_opensearch.models.trained import Trained
from rag_opensearch.settings import Decoding
from rag_opensearch.types import Baseline, Mode


class Generator:
    def __init__(self, model: Reader | TokenModel, own: bool = False) -> None:
        """`own` marks a user's object, whose results are checked."""
        self.model, self.name = model, model.name
        self.traits: Traits = getattr(model, "traits", Traits())
        trained = getattr(model, "trained", None)
        self.trained = trained if isinstance(trained, Trained) else None
        self._read = isolated(model.read) if isinstance(model, Reader) else None
        self._tokens = model if isinstance(model, TokenModel) else None
        if own and self._tokens is not None:
            self._tokens = cast(TokenModel, CheckedTokenModel(self._tokens))

    def can(self, task: Task) -> bool:
        return task in self.traits.tasks

    @property
    def is_chat(self) -> bool:
        """It writes at length, and follows instructions."""
        return self.can("sentences") and self.can("doubt")

    def choose_mode(self, mode: Mode | Baseline | None) -> Mode | Baseline:
        """The caller's mode or the model's own. One that the model cannot run is refused."""
        mode = mode or self.traits.mode
        if mode == "token" and self._tokens is None:
            raise InputError(
                "RAG-Token needs an endpoint that continues a started reply, or a local model that "
                "generates tokens. Choose the mode sequence, or turn the endpoint's prefill on."
            )
        if mode == "fusion" and not self.traits.fuses:
            raise InputError(
                f"Fusion-in-Decoder needs an encoder-decoder generator, which {self.name} is not. "
                "Use the mode sequence or token."
            )
        return mode

    def conditional(
        self,
        question: str,
        passages: Passages,
        task: Task,
        decoding: Decoding,
        mode: Mode | Baseline = "sequence",
        shared: int = 0,
    ) -> Conditional[Any]:
        """A prompt that is ready to be decoded. In the mode `token` it is a `TokenConditional`."""
        rules = self.rules(decoding)
        prompt = Prompt(question, passages, task, rules.max_tokens, mode, shared)
        # A user's model that can do both also goes token by token where passages score each other.
        rescored = (task, mode, decoding.rescoring) == ("answer", "sequence", "thorough")
        rescored &= isinstance(self._tokens, CheckedTokenModel)
        if self._read and (self._tokens is None or (mode != "token" and not rescored)):
            return ReaderConditional(self._read, prompt)
        assert self._tokens is not None
        if task == "doubt" and not self._read:
            refusal = cast(TokenizingModel, self._tokens).opening(NO_ANSWER)
            found: TokenConditional = NoAnswerConditional(self._tokens, prompt, rules, refusal)
        else:
            found = TokenConditional(self._tokens, prompt, rules)
        # A translated answer could not be cited.
        translates = self.traits.translates and task in ("answer", "doubt") and mode != "token"
        if translates and is_foreign(" ".join([question, *(text for _, text in passages)])):
            found.spans = partial(cast(Any, self.model).spans, passages)
        return found

    def drafts(self, decoding: Decoding) -> bool:
        """Whether its sentences can be read while it writes."""
        is_greedy = self._tokens is not None and self.rules(decoding).beams == 1
        return isinstance(self.model, Drafter) or (is_greedy and not self._read)

    def draft(self, question: str, passages: Passages, decoding: Decoding) -> Draft:
        rules = self.rules(decoding)
        prompt = Prompt(question, passages, "sentences", rules.max_tokens)
        if isinstance(self.model, Drafter):
            return self.model.draft(prompt)
        assert self._tokens is not None
        return TokenDraft(TokenConditional(self._tokens, prompt, rules))

    def rules(self, decoding: Decoding) -> TokenRules:
        """The model's settings, with the caller's choices as far as the model allows them."""
        own = TokenRules(start=0, end=0) if self._tokens is None else self._tokens.rules
        beams, tokens = decoding.beams or own.beams, decoding.max_tokens or own.max_tokens
        return replace(
            own,
            beams=min(beams, self.traits.max_beams or beams),
            max_tokens=min(tokens, self.traits.max_tokens or tokens),
        )


class ReaderConditional(Conditional[str]):
    """One call to a `Reader` tells everything about the prompt."""

    def __init__(self, read: Batched, prompt: Prompt) -> None:
        self._read, self._prompt = read, prompt
        self._reading: Reading | None = None
        self._scores: dict[str, float] = {}

    def propose(self, guess: str | None = None) -> Steps[list[str]]:
        answers = (yield from self._result()).answers
        return sorted(answers, key=lambda answer: -answers[answer]) or [""]

    def score(self, replies: Iterable[str]) -> Steps[None]:
        score = (yield from self._result()).score
        new = [reply for reply in dict.fromkeys(replies) if reply not in self._scores]
        found = yield from resolved([score(y) if score and y else -math.inf for y in new])
        if not all(map(is_log_probability, found)):
            raise ModelError("A Reading's `score` must give a log-probability.")
        self._scores.update(zip(new, found, strict=True))

    def log_probs(self, reply: str) -> NDArray[np.float64]:
        return np.array([self._scores[reply]], np.float64)

    def best_other(self, replies: Collection[str], skip: int) -> float:
        left = 1 - math.fsum(math.exp(self._scores[reply]) for reply in replies)
        return math.log(left) if left > 0 and self._reading and self._reading.score else -math.inf

    def no_answer(self) -> Steps[float | None]:
        return (yield from self._result()).no_answer

    def text(self, reply: str) -> str:
        return reply

    def reply(self, text: str) -> str:
        return text

    def _result(self) -> Steps[Reading]:
        if self._reading is None:
            (self._reading,) = yield from call(self._read, [self._prompt], costly=True)
            if not isinstance(self._reading, Reading):
                raise ModelError("A reader must return a Reading for each prompt.")
            # With no answer it still needs a proposal, and one that any real answer outweighs.
            self._scores = dict(self._reading.answers) or {"": math.log(np.finfo(float).tiny)}
            self.vote = self._reading.vote
        return self._reading
