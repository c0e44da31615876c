"""Refuses a page before it is parsed, as the parser's time grows with the square of its depth."""

import re
from collections import Counter
from typing import Final

from rag_opensearch.errors import InputError

MAX_DEPTH: Final = 5000
_TAG: Final = re.compile(
    rb"<!--.*?(?:-->|\Z)|<(script|style|textarea)\b.*?(?:</\1|\Z)|<(/?)([a-z][^\s/<>]*+)([^<>]*+)",
    re.DOTALL,
)
# Pages leave these open without nesting them: they are empty, or the next one ends them.
_OFTEN_UNCLOSED: Final = frozenset(
    b"a area b base big br col colgroup dd dt em embed font h1 h2 h3 h4 h5 h6 hr i img input li "
    b"link meta nobr optgroup option p param rp rt s small source strong tbody td tfoot th thead "
    b"tr track tt u wbr form".split()
)


def check_depth(page: bytes) -> None:
    opened: list[bytes] = []
    counts: Counter[bytes] = Counter()
    depth = 0
    # Without its zero bytes, UTF-16 has the same tags.
    for tag in _TAG.finditer(page.replace(b"\0", b"").lower()):
        _, closes, name, rest = tag.groups()
        if not name or rest.endswith(b"/"):
            continue
        if not closes:
            opened.append(name)
            counts[name] += 1
            depth += name not in _OFTEN_UNCLOSED
        elif counts[name]:
            inner = None
            while inner != name:
                counts[inner := opened.pop()] -= 1
                depth -= inner not in _OFTEN_UNCLOSED
        if depth > MAX_DEPTH:
            raise InputError(
                f"The page's elements are nested over {MAX_DEPTH:,} deep. Close its open tags."
            )
