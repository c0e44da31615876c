"""Shows a generator only the rows that a question names. In a table it often slips by a row."""

import re
from typing import Final

from rag_opensearch.text import is_negated, keywords, row_spans

_CELL_END: Final = re.compile(r"[|\t;]|,(?! )")
_RULE: Final = re.compile(r"[-|: ]+")
# The answer is then in another row than the one that is named.
_RELATIVE: Final = re.compile(
    r"\b(?:than|same|other|else|besides|except|after|before|next|previous|above|below|follows?)\b",
    re.IGNORECASE,
)


def named_rows(question: str, text: str) -> str:
    """Without the other rows, if the question has all the words of a cell in some."""
    spans = row_spans(text)
    if len(spans) < 2 or _RELATIVE.search(question) or is_negated(question):
        return text
    asked = set(keywords(question))
    rows = {span: text[span[0] : span[1]] for span in spans}
    # Unless its cells are named, the first row may be the header.
    if ": " not in rows[spans[0]]:
        del rows[spans[0]]
    named = {span: _named(asked, row) for span, row in rows.items() if not _RULE.fullmatch(row)}
    sets = set(named.values())
    pieces, done = [], 0
    for (start, end), words in named.items():
        if any(words < other for other in sets):
            pieces.append(text[done:start].rstrip())
            done = end
    return "".join([*pieces, text[done:]])


def _named(asked: set[str], row: str) -> frozenset[str]:
    """The words of the cells that the question has whole."""
    cells = (keywords(cell.rpartition(": ")[2]) for cell in _CELL_END.split(row))
    whole = (cell for cell in cells if asked.issuperset(cell) and any(map(str.isalpha, cell)))
    return frozenset(word for cell in whole for word in cell)
