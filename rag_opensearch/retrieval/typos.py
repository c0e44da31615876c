"""Corrects a question's typos, to which a reranker is far more sensitive than search.

The words come from passages that the asker was given. OpenSearch's fuzzy queries and suggesters
draw on a whole shard, so they would tell which words the hidden passages hold.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from string import ascii_lowercase
from typing import Final

from rag_opensearch.models.protocols import Reranker
from rag_opensearch.text import keywords
from rag_opensearch.types import Hit

# A shorter word is one slip from too many others. A name or an identifier is never changed.
_PLAIN_WORD: Final = re.compile(r"(?:^[A-Z]|(?<!\S)[a-z])[a-z]{4,19}(?=[.,;:?!]*(?!\S))")
_MAX_SUSPECTS: Final = 8


def corrected(question: str, hits: Sequence[Hit], reranker: Reranker | None) -> str:
    """With each word that neither the passages nor the reranker know as a word one slip away."""
    is_word: Callable[[str], bool] = getattr(reranker, "is_word", lambda _word: True)
    suspects = [word for word in _PLAIN_WORD.findall(question) if not is_word(word.lower())]
    if not suspects:
        return question
    text = " ".join(f"{hit.context} {hit.text}" for hit in hits).lower()
    counts = Counter(re.findall(r"[^\W\d_]+", text))
    stems = set(keywords(" ".join(counts)))
    meant = {}
    for word in suspects[:_MAX_SUSPECTS]:
        # A capital may be a name's, even at the start.
        near = [
            each
            for each in _slips(word.lower(), is_word)
            if each in counts and (word.islower() or is_word(each))
        ]
        if near and stems.isdisjoint(keywords(word)):
            meant[word] = word[0] + max(near, key=counts.__getitem__)[1:]
    return _PLAIN_WORD.sub(lambda found: meant.get(found[0], found[0]), question)


def _slips(word: str, is_word: Callable[[str], bool]) -> Iterator[str]:
    """A letter more, less or out of order. Another letter makes ethene of ethane, so is rarer."""
    for at in range(1, len(word) + 1):
        head, tail = word[:at], word[at:]
        if len(tail) > 1 or tail == head[-1]:  # The "s" of "whats" is no slip.
            yield head + tail[1:]
        yield head + tail[1:2] + tail[:1] + tail[2:]
        yield from (head + letter + tail for letter in ascii_lowercase)
        yield from filter(is_word, (head + letter + tail[1:] for letter in ascii_lowercase))
