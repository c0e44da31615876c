"""Sentence boundaries, shared by chunking and citations so that the two agree."""

import re
from collections.abc import Iterator
from itertools import pairwise

from sentencex import get_sentence_boundaries

# A lone line break is a hard wrap. These end a sentence, with or without a full stop.
_BLOCK_END = re.compile(
    r"""
      \n [^\S\n]*+ \n | [\f\u2029]                                # a paragraph or page break
    | ^ [ ]{0,3} \#{1,6} [ \t] [^\n]*+                            # a Markdown heading
    | \n (?= [ \t]*+ (?: (?:\#{1,6}|[-*+•]|\d{1,2}[.)]) [ \t] | \| ) )  # before one, an item, a row
    """,
    re.MULTILINE | re.VERBOSE,
)
_ITEM_NUMBER = re.compile(r"\s*+\d{1,2}\.[ \t]")
# The splitter takes quadratic time on some scripts, so it sees this many characters at once.
_WINDOW = 2000


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """The (start, end) of each sentence in code points, without surrounding white space.

    Together they cover every other character.
    """
    blocks = [0, *(match.end() for match in _BLOCK_END.finditer(text)), len(text)]
    cuts = [0]
    for start, end in pairwise(blocks):
        cuts.extend(_inner_starts(text, start, end))
        cuts.append(end)
    spans = (trim(text, start, end) for start, end in pairwise(cuts))
    return [(start, end) for start, end in spans if start < end]


def trim(text: str, start: int, end: int) -> tuple[int, int]:
    """The span without the white space at its ends."""
    rest = text[start:end].lstrip()
    start = end - len(rest)
    return start, start + len(rest.rstrip())


def _inner_starts(text: str, start: int, end: int) -> Iterator[int]:
    """Where the second and later sentences of one block start."""
    if number := _ITEM_NUMBER.match(text, start, end):
        start = number.end()
    while start < end:
        window = text[start : min(start + _WINDOW, end)].replace("\r", " ")
        found = [start + each["start_index"] for each in get_sentence_boundaries("en", window)[1:]]
        if start + _WINDOW >= end:
            yield from found
            return
        # A boundary near the window's edge was judged without what follows: look at it again.
        horizon = start + _WINDOW * 3 // 4
        sure = [cut for cut in found if start < cut <= horizon]
        yield from sure
        start = sure[-1] if sure else start + _WINDOW // 2
