"""Sentence boundaries, shared by chunking and citations so that the two agree."""

import re

from sentencex import get_sentence_boundaries


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """The (start, end) of each sentence in code points, without surrounding white space."""
    # The splitter knows a paragraph break only as two bare line feeds. The length is kept.
    unix = re.sub(r"\r\n\r\n", " \n\n ", text).replace("\r\n", " \n")
    spans = []
    for boundary in get_sentence_boundaries("en", unix):
        start, end = boundary["start_index"], boundary["end_index"]
        sentence = text[start:end]
        if stripped := sentence.strip():
            start += len(sentence) - len(sentence.lstrip())
            spans.append((start, start + len(stripped)))
    return spans
