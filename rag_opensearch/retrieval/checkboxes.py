"""Shows a model only the options of a form that were chosen. To it, ☐ and ☒ look alike."""

import re
from typing import Final

from rag_opensearch.text import is_negated, keywords

_TICKED: Final = re.compile(r"[☒☑✅]|\[[xX✓✔]\](?!\()")
_EMPTY: Final = re.compile(r"[☐□]|\[ \]")
_BOX: Final = rf"(?:{_TICKED.pattern}|{_EMPTY.pattern})"
_IN_LABEL: Final = rf"(?!{_BOX}|[;|]|\.(?:\s|$))"
_BEFORE_LABEL: Final = re.compile(rf"{_BOX}(?:{_IN_LABEL}.)*")
_AFTER_LABEL: Final = re.compile(rf"(?:{_IN_LABEL}(?!:(?! ?{_BOX})).){{0,80}}+{_BOX}")
_WHOLE_ROW: Final = re.compile(".+")
_OWN_CELL: Final = re.compile(rf"(?:^|[|:\t]) ?{_BOX} ?(?:[|;\t]|$)")
_ENDS_IN_BOX: Final = re.compile(rf"{_BOX}[\s.|]*$")
_OF_THE_OTHERS: Final = re.compile(
    r"\b(?:un(?:ticked|checked|selected|done)|open|left|remain\w*|still|options|choices)\b", re.I
)


def has_empty_box(text: str) -> bool:
    return _EMPTY.search(text) is not None


def as_chosen(question: str, text: str) -> str:
    """Without the options that are not ticked, unless the question is about them."""
    if not _TICKED.search(text):
        return text
    lines = [(line, _option(line)) for line in text.split("\n")]
    options = (each for line, option in lines if option for each in option.findall(line))
    asked = set(keywords(question)) - set(keywords(" ".join(filter(_TICKED.search, options))))
    of_all = is_negated(question) or _OF_THE_OTHERS.search(question)

    def said(option: re.Match[str]) -> str:
        label = re.sub(_BOX, "", option[0]).strip(" :,|")
        if _TICKED.search(option[0]):
            return f" ticked and chosen: {label}. "
        return f" not chosen: {label}. " if of_all or asked & set(keywords(label)) else " "

    return "\n".join(option.sub(said, line) if option else line for line, option in lines)


def _option(line: str) -> re.Pattern[str] | None:
    """What matches each of the line's boxes with its label."""
    if not (boxes := re.findall(_BOX, line)):
        return None
    if len(boxes) == 1 and _OWN_CELL.search(line):
        return _WHOLE_ROW
    return _AFTER_LABEL if _ENDS_IN_BOX.search(line) else _BEFORE_LABEL
