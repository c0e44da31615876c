"""Which paragraphs are headings, and which is the title. In doubt, a paragraph is neither."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Final, NamedTuple

from rag_opensearch.ingest.readers.outline import MAX_HEADING_LENGTH
from rag_opensearch.ingest.readers.pdf.layout import (
    BULLET,
    SECTION_NUMBER,
    Block,
    Paragraph,
    same_size,
    usual_size,
)
from rag_opensearch.ingest.readers.pdf.paragraphs import CAPTION

_LARGER: Final = 1.15
_NUMBERED: Final = re.compile(rf"({SECTION_NUMBER})\s+(?=[^\W\d])")
_LABEL: Final = re.compile(r"^(?:\w+\s)?(?:[\d.]+|[A-Z]|[IVX]+)[.:)]?\s")
_NO_HEADING: Final = re.compile(rf"^{BULLET}\s|[.,;:。]$|\. ?\. ?\.|[=@]")
_WORD: Final = re.compile(r"[^\W_]+")
_JUNK_TITLE: Final = re.compile(
    r"^microsoft \w+ - |\.(?:docx?|pptx?|xlsx?|pdf|indd|dvi|tex|rtf|odt|txt)$|\\"
    r"|^(?:untitled|title|document|slide|(?:powerpoint )?presentation)?[\W\d]*$",
    re.IGNORECASE,
)


class Bookmark(NamedTuple):
    level: int
    title: str
    page: int


def levels_of(blocks: Sequence[Block], bookmarks: Sequence[Bookmark]) -> dict[int, int]:
    """The level of each heading, by its block's index."""
    marked = _bookmarked(blocks, bookmarks)
    # Bookmarks may instead be the names of merged files, or of pages.
    if len(marked) < max(len(bookmarks) / 2, 2):
        return _by_type(blocks)
    # A preface or an index often has no bookmark, but is set like the chapters that have.
    paragraphs = {i: block for i, block in enumerate(blocks) if isinstance(block, Paragraph)}
    large = usual_size(paragraphs.values()) * _LARGER
    styles = {(paragraphs[i].size, paragraphs[i].bold): level for i, level in marked.items()}
    alike = {
        i: styles[each.size, each.bold]
        for i, each in paragraphs.items()
        if each.size >= large
        and (each.size, each.bold) in styles
        and _could_head(each, MAX_HEADING_LENGTH)
    }
    return alike | marked


def title_of(blocks: Sequence[Block], declared: str) -> str:
    """A declared title often belongs to the template, so the first pages must bear it out."""
    paragraphs = [block for block in blocks if isinstance(block, Paragraph)]
    opening = " ".join(each.text for each in paragraphs if each.page <= 3).casefold()
    words = _WORD.findall(declared.casefold())[:40]
    if not _JUNK_TITLE.search(declared) and sum(w in opening for w in words) > 0.7 * len(words):
        return declared
    first = [each for each in paragraphs[:8] if each.page == 1 and _could_head(each, 250)]
    largest = max(first, key=lambda each: each.size, default=None)
    if not largest or largest.size < usual_size(paragraphs) * _LARGER:
        return ""
    # Type that comes again is a section's.
    return largest.text if sum(each.size == largest.size for each in paragraphs) == 1 else ""


def _bookmarked(blocks: Sequence[Block], bookmarks: Sequence[Bookmark]) -> dict[int, int]:
    printed: dict[tuple[int, str], list[int]] = defaultdict(list)
    for i, block in enumerate(blocks):
        if isinstance(block, Paragraph) and len(block.text) <= 2 * MAX_HEADING_LENGTH:
            for wording in _wordings(block.text):
                printed[block.page, wording].append(i)
    levels: dict[int, int] = {}
    for level, title, page in bookmarks:
        found = (i for each in _wordings(title) for i in printed.get((page, each), ()))
        if (index := next((i for i in found if i not in levels), None)) is not None:
            levels[index] = level
    return levels


def _wordings(text: str) -> list[str]:
    """Either of a bookmark and its heading may leave out the number."""
    wordings = ("".join(_WORD.findall(each.casefold())) for each in (text, _LABEL.sub("", text)))
    return [each for each in wordings if each]


def _by_type(blocks: Sequence[Block]) -> dict[int, int]:
    body = usual_size(block for block in blocks if isinstance(block, Paragraph))
    ranks: dict[int, tuple[int, int]] = {}
    # From the end, since a heading is one only if it has text or a lesser heading under it.
    for i in reversed(range(len(blocks) - 1)):
        block, below = blocks[i], blocks[i + 1]
        if not isinstance(block, Paragraph) or not (rank := _rank(block, body)):
            continue
        if i + 1 in ranks:
            heads = rank < ranks[i + 1]
        elif isinstance(below, Paragraph):
            stands_out = block.size >= below.size * _LARGER or not below.bold
            # A form explains an entry in brackets below it.
            explained = below.text.startswith("(") and below.text.endswith(")")
            heads = stands_out and not explained and body * 0.8 <= below.size < body * 1.08
        else:
            heads = True
        if heads:
            ranks[i] = rank
    levels = {rank: level for level, rank in enumerate(sorted(set(ranks.values())), 1)}
    return {i: levels[rank] for i, rank in ranks.items()}


def _rank(paragraph: Paragraph, body: float) -> tuple[int, int] | None:
    """The outermost sorts first: by size, and then by the depth of its number."""
    if not _could_head(paragraph, MAX_HEADING_LENGTH):
        return None
    number = _NUMBERED.match(paragraph.text)
    if paragraph.size < body * _LARGER:
        short = len(paragraph.text) <= 60 and "\n" not in paragraph.text
        plain = short and not re.search(r"[,:]", paragraph.text)
        large_enough = paragraph.size > body or same_size(paragraph.size, body)
        if not (paragraph.bold and large_enough and (number or plain)):
            return None
    unnumbered = 1 if paragraph.size > body * 1.06 else 9
    return -round(paragraph.size), len(_WORD.findall(number[1])) if number else unnumbered


def _could_head(paragraph: Paragraph, longest: int) -> bool:
    text = paragraph.text
    return (
        len(text) <= longest
        and not paragraph.gapped
        and sum(map(str.isalpha, text)) >= max(len(text) / 2, 2)
        and not (text[0].islower() or _NO_HEADING.search(text) or CAPTION.match(text))
    )
