"""Shows a model only the rows and columns that a question or a claim names.

In a table it often slips by a row, and it takes any of several like columns for the one named.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Final

from rag_opensearch.retrieval.checkboxes import has_empty_box
from rag_opensearch.text import contains, is_negated, keywords, row_spans, without_markup
from rag_opensearch.types import Hit, place_at
from rag_opensearch.values import values_in

_CELL_END: Final = re.compile(r"[|\t;]")
_COMMA: Final = re.compile(r",(?! )")
_FLAG: Final = re.compile(r"(?:yes|true|[✓✔✅]|(?P<denies>no|false|[✗✘❌]))\W?", re.IGNORECASE)
_RULE: Final = re.compile(r"[-|: ]+")
_HEADER: Final = re.compile(r"^\|.*\n[-|: ]++\n(?!\|)", re.MULTILINE)
_REMARK: Final = re.compile(r", | \(")
# The answer is then in another row or column than the one that is named.
_RELATIVE: Final = re.compile(
    r"\b(?:than|same|other|else|besides|except|outside|after|before|next|previous|above|below"
    r"|follows?)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Cell:
    column: str
    """Empty where it is not known."""
    text: str

    @cached_property
    def sorts(self) -> set[str]:
        """Two cells that share one could be taken for each other."""
        if _FLAG.fullmatch(self.text):
            return {"yes or no"}
        units = {e.unit or e.kind for e in values_in(self.text) if e.kind != "code"}
        return units or ({"name"} if " " in self.text and self.text.istitle() else set())

    def is_like(self, others: Sequence["_Cell"]) -> bool:
        return self not in others and any(self.sorts & each.sorts for each in others)


def named_part(question: str, hit: Hit) -> str:
    """The passage's text as a model should read it."""
    asked, rows = _naming_words(question), dict(_rows(hit))
    picking = set() if is_negated(question) else asked
    shared = {span: _named_words(picking, row) for span, row in rows.items()}
    distinct = set(shared.values())
    # A form keeps its ticks, by which `as_chosen` knows to hide the other options.
    is_form = has_empty_box(hit.text)
    pieces, done, is_rewritten = [], 0, False
    for (start, end), row in rows.items():
        kept = _kept_cells(question, asked, row)
        before, done = hit.text[done:start], end
        if any(shared[start, end] < other for other in distinct):
            pieces.append(before.rstrip())
        elif kept != row or (
            not is_form and any(e.column and _FLAG.fullmatch(e.text) for e in row)
        ):
            pieces += [before, _written(kept, row)]
            is_rewritten = True
        else:
            pieces += [before, hit.text[start:end]]
    text = "".join([*pieces, hit.text[done:]])
    # The cells then carry their names, and a header would bring back those that were left out.
    return without_markup(_HEADER.sub("", text) if is_rewritten else text)


def named_rows(statement: str, hit: Hit) -> dict[int, str]:
    """Each row by its start, to be read alone: its cells after their columns' names."""
    asked, rows = _naming_words(statement), {}
    for (start, _), row in _rows(hit):
        rows[start] = without_markup(_written(_kept_cells(statement, asked, row), row))
    return rows


def needs_its_row(question: str, phrase: str, hit: Hit, start: int) -> bool:
    """Whether the phrase, from the row at `start`, may not be the cell that was asked for."""
    row = next((row for (first, last), row in _rows(hit) if first <= start < last), [])
    named = _named_cells(question, _naming_words(question), row)
    if not (own := [cell for cell in row[1:] if contains(cell.text, phrase)]):
        return any(contains(cell.column, phrase) for cell in row[1:])
    is_elsewhere = bool(named) and set(own).isdisjoint(named)
    # Where the question has no word of the row, only the row says what the cell is.
    is_unnamed = set(keywords(question)).isdisjoint(keywords(" ".join(e.text for e in row)))
    return is_elsewhere or is_unnamed or any(cell.is_like(own) for cell in named or row[1:])


def _written(kept: Sequence[_Cell], row: Sequence[_Cell]) -> str:
    """Each cell after its name, and a flag in words: a checker takes "Basic: No" for a yes."""
    is_matrix = len(row) > 2 and all(_FLAG.fullmatch(cell.text) for cell in row[1:])
    said = []
    for cell in kept[is_matrix:]:
        if (flag := _FLAG.fullmatch(cell.text)) and cell.column:
            negation, column = "not " * bool(flag["denies"]), cell.column.rstrip("?")
            said.append(f"{column}: {negation}{row[0].text}." if is_matrix else negation + column)
        else:
            said.append(f"{cell.column}: {cell.text}".removeprefix(": "))
    return "; ".join(said)


def _rows(hit: Hit) -> Iterator[tuple[tuple[int, int], list[_Cell]]]:
    """The span and the cells of each row but the header."""
    names, done = list[str](), None
    for start, end in row_spans(hit.text):
        opens, done = done is None or hit.text.count("\n", done, start) > 1, end
        if _RULE.fullmatch(line := hit.text[start:end]):
            continue
        if line.startswith("|"):
            cells = [_Cell("", each.strip()) for each in line[1:].removesuffix("|").split("|")]
        else:
            separator = _CELL_END if _CELL_END.search(line) else _COMMA
            parts = (each.rpartition(": ") for each in separator.split(line))
            cells = [_Cell(column.strip(), text.strip()) for column, _, text in parts]
        if any(cell.column for cell in cells):
            yield (start, end), cells
            continue
        texts = [cell.text for cell in cells]
        if opens:
            names = place_at(hit.places, hit.start + start).column_names.split("; ")
            # A place has no name for an empty corner.
            names = ["", *names] if len(names) + 1 == len(cells) > 2 else names
            if len(names) != len(cells) or names == texts:
                names = texts
                continue
        yield (start, end), [*map(_Cell, names, texts)] if len(names) == len(cells) else cells


def _naming_words(question: str) -> set[str]:
    return set() if _RELATIVE.search(question) else set(keywords(question))


def _kept_cells(question: str, asked: set[str], row: Sequence[_Cell]) -> list[_Cell]:
    """Without those that could be taken for a named one."""
    named = _named_cells(question, asked, row)
    return [*row[:1], *(cell for cell in row[1:] if not cell.is_like(named))]


def _named_cells(question: str, asked: set[str], row: Sequence[_Cell]) -> list[_Cell]:
    """Those whose column the question names. One that it quotes only picks the row."""
    return [
        cell
        for cell in row[1:]
        if (name := keywords(cell.column))
        and asked.issuperset(name)
        and (_FLAG.fullmatch(cell.text) or not contains(question, cell.text))
    ]


def _named_words(asked: set[str], row: Sequence[_Cell]) -> frozenset[str]:
    """The words of the cells that the question has whole, or but for a remark: "Hotel, a night"."""
    texts = [*(cell.text for cell in row), _REMARK.split(row[0].text)[0]]
    cells = (keywords(without_markup(text)) for text in texts)
    whole = (cell for cell in cells if asked.issuperset(cell) and any(map(str.isalpha, cell)))
    return frozenset(word for cell in whole for word in cell)
