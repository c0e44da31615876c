"""Finds the generator's phrase in a passage, to give it in the source's own characters.

A tokenizer makes 106 of 10⁶, drops accents, and has no token for 東, ☒ or a backtick.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Final

from rag_opensearch.retrieval.ranking import nearest_sentence
from rag_opensearch.types import UNKNOWN_TEXT, Hit

_UNKNOWN: Final = r"(?:[`{}<>^~\\|]|[^\x00-\x7f\u2013\u2014\u2018\u2019\u201c\u201d]){1,80}"
_OTHER_SCRIPT: Final = re.compile(r"[^\W\d\x00-\u024f]+(?: [^\W\d\x00-\u024f]+)*")
_PLAIN: Final = str.maketrans("\u2044\u2212\u2010\u2013\u2018\u2019\u201c\u201d", "/---''\"\"")
_VERDICTS: Final = ("yes", "no")


def respelled(answer: str, hits: Sequence[Hit], question: str = "") -> str:
    """The first passage's words for the answer, or the answer itself if none has it."""
    if not answer.strip() or answer.casefold() in _VERDICTS:
        return answer
    if not answer.replace(UNKNOWN_TEXT, "").strip():
        return (_foreign_name(question, hits[0].text) if hits else None) or answer
    as_written = re.compile(rf"(?<!\w){re.escape(answer)}(?!\w)")
    for hit in hits:
        if as_written.search(hit.text):
            return answer
        for accents in True, False:
            folded, offsets = _folded(hit.text, accents)
            if found := _pattern(_folded(answer, accents)[0]).search(folded):
                text = hit.text[offsets[found.start()] : _end(offsets, found.end())].strip()
                text = re.sub(r"\s*\n\s*", " ", text)
                # Half a pair of backticks is markup, not a part of the answer.
                return text.strip("`") if text.count("`") == 1 else text
    return answer


def _foreign_name(question: str, text: str) -> str | None:
    """The only words in another script, in the sentence that is nearest to the question."""
    start, end = nearest_sentence(question, text) or (0, len(text))
    found = _OTHER_SCRIPT.findall(text, start, end)
    names = {name for name in found if name[0].isalpha() and name not in question}
    return names.pop() if len(names) == 1 else None


def _pattern(answer: str) -> re.Pattern[str]:
    """Spaces may come and go. An unknown stretch is as short as it can be, except at the end."""
    parts = re.split(f"{UNKNOWN_TEXT}+", answer.strip())
    first, *rest = (" ?".join(map(re.escape, part.replace(" ", ""))) or part for part in parts)
    gaps = (f"(?> ?{_UNKNOWN}? ?{part})" if part else f" ?{_UNKNOWN}" for part in rest)
    return re.compile(rf"(?<!\w)(?! ){first}{''.join(gaps)}(?!\w)")


def _end(offsets: Sequence[int], at: int) -> int:
    """Past the whole character that the match ends in."""
    return next(offset for offset in offsets[at:] if offset > offsets[at - 1])


@lru_cache(maxsize=256)
def _folded(text: str, accents: bool) -> tuple[str, list[int]]:
    """The text without case or special forms, and the offset that each character came from."""
    letters, offsets = list[str](), list[int]()
    for at, character in enumerate(text):
        form = unicodedata.normalize("NFKC", character.casefold())
        if not accents:
            form = unicodedata.normalize("NFKD", form).translate(_PLAIN)
        for letter in " " if character.isspace() else form:
            if letter == " " and letters[-1:] == [" "]:
                continue
            if accents or not unicodedata.combining(letter):
                letters.append(letter)
                offsets.append(at)
    return "".join(letters), [*offsets, len(text)]
