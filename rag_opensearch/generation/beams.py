"""Greedy and beam search under a checkpoint's rules, with the same results as transformers'."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from rag_opensearch.generation.steps import Row, Steps
from rag_opensearch.settings import TokenRules
from rag_opensearch.types import Tokens

Predict = Callable[[list[Tokens]], Steps[Sequence[Row]]]


def search(predict: Predict, rules: TokenRules) -> Steps[list[Tokens]]:
    """Up to `rules.beams` sequences, best first."""
    if rules.beams == 1:
        return [(yield from _greedy(predict, rules))]
    return (yield from _beam_search(predict, rules))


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


def _beam_search(predict: Predict, rules: TokenRules) -> Steps[list[Tokens]]:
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
