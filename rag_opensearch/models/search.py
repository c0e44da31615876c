"""Decoding one prompt: proposing replies by greedy or beam search, and scoring given ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Final, Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.models.batching import Steps, call, together
from rag_opensearch.models.protocols import Prompt, Row, TokenizingModel, TokenModel, TokenRules
from rag_opensearch.types import Tokens

# These bound the rows of log-probabilities that are in memory at once.
_SCORED_TOGETHER: Final = 8
_PREFIXES_AT_ONCE: Final = 48
# Where a model would rather translate, its likeliest first token of a copy is often the wrong one.
# Tuned on a quarter of the articles of xquad-de.
_COPY_BEAMS: Final = 3
_COPY_LENGTH_PENALTY: Final = 0.5

Spans = Mapping[Tokens, Collection[int]]
"""The runs of a passage's words, as the tokens that may follow each prefix."""
Reply = TypeVar("Reply")
Predict = Callable[[list[Tokens]], Steps[Sequence[Row]]]


class Conditional(ABC, Generic[Reply]):
    """p(y | x, z) for one prompt, as far as it is known. Nothing is run until it is needed.

    A reply is tokens or text, as suits the model. Conditionals of one question score each other's.
    """

    vote: bool = False
    """The model gave no probabilities."""

    @abstractmethod
    def propose(self, guess: Reply | None = None) -> Steps[list[Reply]]:
        """This prompt's own best replies. It may be quicker if they resemble `guess`."""

    @abstractmethod
    def score(self, replies: Iterable[Reply]) -> Steps[None]:
        """Compute what `log_probs` needs for these replies."""

    @abstractmethod
    def log_probs(self, reply: Reply) -> NDArray[np.float64]:
        """The terms that add up to log p(y | x, z), such as one for each token."""

    @abstractmethod
    def best_other(self, replies: Collection[Reply], skip: int) -> float:
        """An upper bound on log p(y | x, z) for every y but these scored replies."""

    @abstractmethod
    def no_answer(self) -> Steps[float | None]:
        """The log odds that the passage has no answer, if this prompt tells."""

    @abstractmethod
    def text(self, reply: Reply) -> str: ...

    @abstractmethod
    def reply(self, text: str) -> Reply:
        """The whole reply that reads as this text."""

    def is_whole(self, reply: Reply) -> bool:
        """False if the limit on tokens cut it short."""
        return True

    def skips(self, replies: Collection[Reply]) -> tuple[int, ...]:
        """Leading tokens left unscored: how many now, then any count that may yet apply."""
        return (0,)


def score_all(
    conditionals: Sequence[Conditional[Reply]], replies: Collection[Reply]
) -> Steps[None]:
    for start in range(0, len(conditionals), _SCORED_TOGETHER):
        group = conditionals[start : start + _SCORED_TOGETHER]
        yield from together([conditional.score(replies) for conditional in group])


class TokenConditional(Conditional[Tokens]):
    def __init__(self, model: TokenModel, given: Prompt | Any, rules: TokenRules) -> None:
        """`given` is the model's input, or a `Prompt` to prepare only if it is read."""
        self._model, self._input, self.rules = model, given, rules
        self.spans: Callable[[], Spans] | None = None
        """If set, only one of these is proposed. Scores stay the model's own."""
        self._state: Sequence[Any] = ()
        # Whole rows are too large to keep. After each prefix these hold the likeliest tokens
        # and those asked for, and a ceiling on all the others.
        self._noted: dict[Tokens, dict[int, float]] = {}
        self._ceiling: dict[Tokens, float] = {}

    def predict(self, prefixes: list[Tokens]) -> Steps[Sequence[Row]]:
        """log p(y_i | x, z, y_<i) after each prefix."""
        rows = yield from self._rows(prefixes)
        rules = self.rules
        special = [token for token in (rules.end, rules.forced_first) if token is not None]
        for prefix, row in zip(prefixes, rows, strict=True):
            top = largest(row, 2 * rules.beams + 2).tolist()
            self._ceiling[prefix] = float(row[top[-1]])
            self._note(prefix, row, top + special)
        return rows

    def propose(self, guess: Tokens | None = None) -> Steps[list[Tokens]]:
        if self.spans and (spans := self.spans()):
            return (yield from self._copy(spans))
        ahead: dict[Tokens, Row] = {}

        def predict(prefixes: list[Tokens]) -> Steps[Sequence[Row]]:
            if new := [prefix for prefix in prefixes if prefix not in ahead]:
                ahead.update(zip(new, (yield from self.predict(new)), strict=True))
            return [ahead.pop(prefix) for prefix in prefixes]

        if guess:  # As far as the search follows the guess, it takes this one pass.
            prefixes = [guess[:length] for length in range(len(guess))]
            ahead.update(zip(prefixes, (yield from self.predict(prefixes)), strict=True))
            for prefix, row in ahead.items():
                self._note(prefix, row, [guess[len(prefix)]])
        return (yield from beam_search(predict, self.rules))

    def score(self, replies: Iterable[Tokens]) -> Steps[None]:
        missing: dict[Tokens, list[int]] = {}
        for reply in replies:
            for length, token in enumerate(reply):
                if token not in self._noted.get(reply[:length], ()):
                    missing.setdefault(reply[:length], []).append(token)
        prefixes = iter(missing)
        while some := list(islice(prefixes, _PREFIXES_AT_ONCE)):
            for prefix, row in zip(some, (yield from self.predict(some)), strict=True):
                self._note(prefix, row, missing[prefix])

    def log_probs(self, reply: Tokens) -> NDArray[np.float64]:
        return np.array([self._noted[reply[:i]][token] for i, token in enumerate(reply)])

    def best_other(self, replies: Collection[Tokens], skip: int) -> float:
        # Any other y leaves their tree somewhere, and is no likelier than the branch it leaves by.
        taken: dict[Tokens, set[int]] = {}
        for reply in replies:
            for length in range(skip, len(reply)):
                taken.setdefault(reply[:length], set()).add(reply[length])
        best = -np.inf
        for prefix, tokens in taken.items():
            branches = [p for token, p in self._noted[prefix].items() if token not in tokens]
            reach = self.log_probs(prefix)[skip:].sum()
            best = max(best, reach + max([self._ceiling[prefix], *branches]))
        return best

    def no_answer(self) -> Steps[float | None]:
        yield from ()
        return None

    def text(self, reply: Tokens) -> str:
        return self._model.text(reply)

    def reply(self, text: str) -> Tokens:
        return (*cast(TokenizingModel, self._model).opening(text), self.rules.end)

    def is_whole(self, reply: Tokens) -> bool:
        return reply[-1] == self.rules.end

    def skips(self, replies: Collection[Tokens]) -> tuple[int, ...]:
        # As in transformers, BART's begin token is left out only if every candidate has it.
        if not all(reply[0] == self.rules.begin for reply in replies):
            return (0,)
        # Unless it is forced, an unread passage may yet propose a reply without it.
        return (1, 0) if self.rules.forced_first is None else (1,)

    def _copy(self, spans: Spans) -> Steps[list[Tokens]]:
        def predict(prefixes: list[Tokens]) -> Steps[Sequence[Row]]:
            rows = []
            for prefix, row in zip(prefixes, (yield from self.predict(prefixes)), strict=True):
                allowed = [*spans.get(prefix, [self.rules.end])]
                self._note(prefix, row, allowed)
                rows.append(np.full_like(row, -np.inf))
                rows[-1][allowed] = row[allowed]
            return rows

        beams = max(self.rules.beams, _COPY_BEAMS)
        rules = replace(self.rules, beams=beams, length_penalty=_COPY_LENGTH_PENALTY)
        return (yield from beam_search(predict, rules))[: self.rules.beams]

    def _rows(self, prefixes: list[Tokens]) -> Steps[Sequence[Row]]:
        if not self._state:
            is_raw = isinstance(self._input, Prompt)
            prepared = self._model.prepare(self._input) if is_raw else self._input
            self._state = yield from call(self._model.encode, [prepared], costly=True)
        return (yield from call(self._model.predict, [(self._state[0], y) for y in prefixes]))

    def _note(self, prefix: Tokens, row: Row, tokens: list[int]) -> None:
        self._noted.setdefault(prefix, {}).update(zip(tokens, row[tokens].tolist(), strict=True))


class NoAnswerConditional(TokenConditional):
    """For a prompt that lets the model refuse, by starting its reply with the tokens `refusal`.

    One pass gives both the odds of that, and p(y | x, z) given that it does not refuse.
    """

    def __init__(
        self, model: TokenModel, given: Prompt | Any, rules: TokenRules, refusal: Tokens
    ) -> None:
        super().__init__(model, given, rules)
        self._refusal = refusal
        self._path = [refusal[:length] for length in range(len(refusal))]
        self._log_odds: float | None = None
        self._shifts: dict[Tokens, tuple[float, float]] = {}
        """After each prefix of the refusal: what to add to its next token, and to every token."""

    def no_answer(self) -> Steps[float | None]:
        if self._log_odds is None:
            yield from self._rows([])
        return self._log_odds

    def _rows(self, prefixes: list[Tokens]) -> Steps[Sequence[Row]]:
        extra = self._path if self._log_odds is None else []
        rows = yield from super()._rows([*prefixes, *extra])
        if extra:
            self._weigh(rows[len(prefixes) :])
        return [self._given(prefix, row) for prefix, row in zip(prefixes, rows, strict=False)]

    def _weigh(self, rows: Sequence[Row]) -> None:
        # Sum the other replies from the end, as 1 - p is lost in rounding where p is near 1.
        others, taken = -np.inf, 0.0
        for prefix, token, row in reversed([*zip(self._path, self._refusal, rows, strict=True)]):
            taken += float(row[token])
            kept = row.astype(np.float64)
            kept[token] += others
            total = float(np.log(max(np.exp(kept).sum(), np.finfo(float).tiny)))
            self._shifts[prefix], others = (others, -total), total
        self._log_odds = taken - others

    def _given(self, prefix: Tokens, row: Row) -> Row:
        if prefix not in self._shifts:
            return row
        own, every = self._shifts[prefix]
        row = row + every
        row[self._refusal[len(prefix)]] += own
        return row


def beam_search(predict: Predict, rules: TokenRules) -> Steps[list[Tokens]]:
    """Up to `rules.beams` sequences, best first, as transformers' `generate` finds them."""
    if rules.beams == 1:
        return [(yield from _greedy(predict, rules))]
    return (yield from _beams(predict, rules))


def constrained(row: Row, prefix: Tokens, rules: TokenRules) -> Row:
    """The scores of the tokens that may follow the prefix. They are not normalised again."""
    forced = rules.forced_first if not prefix else None
    if len(prefix) == rules.max_tokens - 1 and rules.forced_last is not None:
        forced = rules.forced_last
    if forced is not None:
        return np.where(np.arange(len(row)) == forced, 0.0, -np.inf)
    row = row.copy()
    row[_forbidden(prefix, rules)] = -np.inf
    return row


def largest(scores: Row, count: int) -> NDArray[np.intp]:
    """The indices of the highest scores, highest first."""
    count = min(count, len(scores))
    top = np.argpartition(scores, -count)[-count:]
    return top[np.lexsort((top, -scores[top]))]


def _forbidden(prefix: Tokens, rules: TokenRules) -> list[int]:
    history = (rules.start, *prefix)
    phrases = [tuple(phrase) for phrase in rules.banned if list(phrase) != [rules.end]]
    if size := rules.no_repeat_ngram:
        phrases += [history[start : start + size] for start in range(len(history) - size + 1)]
    tokens = [
        phrase[-1]
        for phrase in phrases
        if len(phrase) <= len(history) and history[len(history) - len(phrase) + 1 :] == phrase[:-1]
    ]
    return [*tokens, rules.end] if len(prefix) < rules.min_tokens else tokens


def _is_complete(tokens: Tokens, rules: TokenRules) -> bool:
    return tokens[-1:] == (rules.end,) or len(tokens) == rules.max_tokens


def _greedy(predict: Predict, rules: TokenRules) -> Steps[Tokens]:
    tokens: Tokens = ()
    while not _is_complete(tokens, rules):
        (row,) = yield from predict([tokens])
        tokens += (int(constrained(row, tokens, rules).argmax()),)
    return tokens


def _beams(predict: Predict, rules: TokenRules) -> Steps[list[Tokens]]:
    live: list[tuple[float, Tokens]] = [(0.0, ())]
    finished: list[tuple[float, Tokens]] = []
    while live and not _is_settled(live[0], finished, rules):
        rows = yield from predict([prefix for _, prefix in live])
        scores = np.concatenate(
            [
                np.float64(score) + constrained(row, prefix, rules)
                for (score, prefix), row in zip(live, rows, strict=True)
            ]
        )
        extended = []
        # Twice the width, since each beam may take one place with its end token.
        for rank, index in enumerate(largest(scores, 2 * rules.beams)):
            beam, token = divmod(int(index), len(rows[0]))
            score, tokens = float(scores[index]), (*live[beam][1], token)
            if score == -np.inf:
                break
            if not _is_complete(tokens, rules):
                extended.append((score, tokens))
            elif rank < rules.beams:
                finished.append((score / len(tokens) ** rules.length_penalty, tokens))
        live = extended[: rules.beams]
        finished = sorted(finished, key=lambda beam: -beam[0])[: rules.beams]
    return [tokens for _, tokens in finished]


def _is_settled(
    leader: tuple[float, Tokens], finished: list[tuple[float, Tokens]], rules: TokenRules
) -> bool:
    if len(finished) < rules.beams:
        return False
    score, tokens = leader
    patient = rules.early_stopping == "never" and rules.length_penalty > 0
    hope: float = score / (rules.max_tokens if patient else len(tokens)) ** rules.length_penalty
    return rules.early_stopping is True or hope <= finished[-1][0]
