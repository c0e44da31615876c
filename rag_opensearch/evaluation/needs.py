"""Whether an answer is useful: it matches each pattern that its question needs, and is no essay."""

import math
import re
from collections.abc import Sequence
from typing import Final

import regex  # type: ignore[import-untyped]

from rag_opensearch.errors import InputError, check_text

MOST_WORDS: Final = 200
_MOST_WORDS_BY_KIND: Final = {"factual": 40, "yesno": 80, "keyword": 80}
_MOST_PATTERNS: Final = 20
_LONGEST_PATTERN: Final = 500
_SECONDS_A_PATTERN: Final = 0.5
# `regex` can stop a slow match, but not a slow compilation, in which it writes out each repeat.
_LONGEST_WRITTEN_OUT: Final = 20_000
_REPEAT: Final = re.compile(r"\{(\d+)|\)\+")
# Under the verbose flag, a count could hide from `_REPEAT`.
_FLAG: Final = re.compile(r"\(\?(?![:=!]|<[=!])")


def plain_words(text: str) -> list[str]:
    """The words that patterns are matched against: "Don't, by 3:30" gives don, t, by, 3, 30."""
    return re.findall(r"\w+", text.lower())


def is_useful(text: str | None, needs: Sequence[str], kind: str | None) -> bool:
    words = plain_words(text or "")
    if not 0 < len(words) <= _MOST_WORDS_BY_KIND.get(kind or "", MOST_WORDS):
        return False
    plain = " ".join(words)
    return all(_matches(pattern, number, plain) for number, pattern in enumerate(needs, 1))


def has_evidence(text: str, evidence: str) -> bool:
    """Look for its words in a row. Marks of emphasis, on either side, do not count."""
    found, wanted = (" ".join(plain_words(each.replace("_", " "))) for each in (text, evidence))
    return f" {wanted} " in f" {found} "


def check_needs(needs: object) -> None:
    if not isinstance(needs, list | tuple) or len(needs) > _MOST_PATTERNS:
        raise InputError(
            f'`needs` must be a list of up to {_MOST_PATTERNS} patterns, as in ["20 weeks"].'
        )
    for number, pattern in enumerate(needs, 1):
        _check_pattern(pattern, f"Pattern {number} of `needs`")


def _check_pattern(pattern: str, name: str) -> None:
    check_text(pattern, name)
    if not pattern.strip() or len(pattern) > _LONGEST_PATTERN:
        raise InputError(f"{name} must have 1 to {_LONGEST_PATTERN} characters.")
    if _FLAG.search(pattern):
        raise InputError(f"{name} has a flag, a comment or a named group. Leave that out.")
    copies = math.prod(int(count or 1) + 1 for count in _REPEAT.findall(pattern))
    if copies * len(pattern) > _LONGEST_WRITTEN_OUT:
        raise InputError(f"{name} has too many repeats. Use smaller counts, or several patterns.")
    try:
        regex.compile(pattern, regex.IGNORECASE)
    except regex.error as error:
        raise InputError(f"{name} is no regular expression: {error}. Mend it.") from None
    except (RecursionError, OverflowError):
        raise InputError(f"{name} is nested too deeply. Write it more simply.") from None


def _matches(pattern: str, number: int, plain: str) -> bool:
    try:
        return bool(regex.search(pattern, plain, regex.IGNORECASE, timeout=_SECONDS_A_PATTERN))
    except (TimeoutError, MemoryError):
        raise InputError(
            f"Pattern {number} of `needs` takes too long to match. Take out its nested repeats."
        ) from None
