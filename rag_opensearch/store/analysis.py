"""How an index makes terms of its text, with only the analysers that every cluster has.

Without the ICU plugin, OpenSearch cannot normalise Unicode, so two tables of characters do. And
without a dictionary it cannot find words that no space divides. Each of their characters is
then a term, and `lexical.py` searches for runs of them.
"""

import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import Any, Final

from rag_opensearch.settings import NO_LANGUAGE

_ANALYSER: Final = "words"
_FIELDS: Final = ("title", "heading", "text")

# Thai, Lao, Burmese, Khmer, Katakana, and Korean, which has spaces but none before a particle. The
# standard tokenizer parts Han and Hiragana itself.
JOINED: Final = (
    r"[\u0e01-\u0e4e\u0e81-\u0ece\u1000-\u103f\u1780-\u17d3\u30a1-\u30fa\u30fc-\u30ff\uff66-\uff9f"
    r"\u1100-\u11ff\uac00-\ud7a3]"
)
# A space goes before each, and before what follows. One after would spoil the highlights' offsets.
_APART: Final = rf"(?:{JOINED}|(?<={JOINED}).)(?<=[\p{{L}}\p{{N}}])"

# Micro sign, Arabic and Indic letters with marks, letter-like symbols, Kangxi radicals (which PDFs
# give for Han), Han duplicates, ligatures, Arabic's shaped letters, and other widths.
_VARIANTS: Final = (
    *((0xB5, 0xB5), (0x675, 0xDFF), (0x2126, 0x212B), (0x2F00, 0x2FD5), (0xF900, 0xFA6D)),
    *((0xFB00, 0xFBFF), (0xFE70, 0xFEFC), (0xFF10, 0xFF9F)),
)
_COMPOSED: Final = ((0xC0, 0xDFF), (0x1E00, 0x1FFF), (0x3041, 0x30FF))
_HANGUL: Final = (0xAC00, 0xD7A3)
# A soft hyphen, joiners, marks of direction, accents that compose with nothing, Hebrew's points.
_DROPPED: Final = (
    *((0xAD, 0xAD), (0x200C, 0x200F), (0x2060, 0x2060)),
    *((0x300, 0x36F), (0x591, 0x5BD), (0x5BF, 0x5BF), (0x5C1, 0x5C2), (0x5C7, 0x5C7)),
)

# As in OpenSearch's own analyser for each language.
_LIGHT: Final = ("french", "german", "italian", "portuguese", "spanish")
_ELISIONS: Final = {
    "catalan": "d l m n s t",
    "french": "l m t qu n s j d c jusqu quoiqu lorsqu puisqu",
    "italian": "c l all dall dell nell sull coll pell gl agl dagl degl negl sugl un m t s v d",
}
_BEFORE_STEMS: Final = {"german": "german_normalization", "turkish": "apostrophe"}
# The words that have stems in their texts are mostly English.
_AS_ENGLISH: Final = ("chinese", "japanese", "korean", "thai")
# Accents go before the stem is taken, so that a word has one stem however it is typed. But these
# stemmers know their endings only with the accents.
_STEMMED_FIRST: Final = (
    *("czech", "hungarian", "latvian", "lithuanian"),
    *("portuguese", "romanian", "turkish"),
)


def configure_analysis(body: dict[str, Any], language: str | None) -> None:
    """Set the analysis in a passages index's definition. None leaves that of release 0.1.0."""
    if language is None:
        return
    filters = _filters("english" if language in _AS_ENGLISH else language)
    characters = {
        "variants": {"type": "mapping", "mappings": _variants()},
        "composed": {"type": "mapping", "mappings": _compositions()},
        "apart": {"type": "pattern_replace", "pattern": _APART, "replacement": " $0"},
    }
    analyser = {"char_filter": [*characters], "tokenizer": "standard", "filter": [*filters]}
    body["settings"]["analysis"] = {
        "char_filter": characters,
        "filter": {name: own for name, own in filters.items() if own},
        "analyzer": {_ANALYSER: analyser},
    }
    for field in _FIELDS:
        body["mappings"]["properties"][field]["analyzer"] = _ANALYSER


def _filters(language: str) -> dict[str, dict[str, Any]]:
    """Return the token filters in order. A built-in one has no definition."""
    folding: dict[str, dict[str, Any]] = {
        name: {} for name in ("decimal_digit", "arabic_normalization", "asciifolding")
    }
    if language == NO_LANGUAGE:
        return {"lowercase": {}} | folding
    filters: dict[str, dict[str, Any]] = {}
    if language == "english":
        filters["possessives"] = {"type": "stemmer", "language": "possessive_english"}
    if articles := _ELISIONS.get(language):
        filters["articles"] = {"type": "elision", "articles": articles.split()}
    cased = {"language": language} if language == "turkish" else {}
    filters = {"case": {"type": "lowercase", **cased}} | filters
    # Before the accents go, or the French "thé" would be an English stop word.
    filters["stop_words"] = {"type": "stop", "stopwords": f"_{language}_"}
    if name := _BEFORE_STEMS.get(language):
        filters[name] = {}
    stemmer = f"light_{language}" if language in _LIGHT else language
    stems = {"stems": {"type": "stemmer", "language": stemmer}}
    return filters | (stems | folding if language in _STEMMED_FIRST else folding | stems)


@cache
def _variants() -> list[str]:
    """Return rules that give a letter or digit its usual form, as NFKC does."""
    forms = ((each, unicodedata.normalize("NFKC", each)) for each in _characters(*_VARIANTS))
    return [
        f"{each}=>{form}"
        for each, form in forms
        if form != each and all(unicodedata.category(part)[0] in "LMN" for part in form)
    ]


@cache
def _compositions() -> list[str]:
    """Return rules that join a letter and its marks, as NFC does, and drop Greek's accents."""
    rules = dict.fromkeys(_characters(*_DROPPED), "") | {"ς": "\N{GREEK SMALL LETTER SIGMA}"}
    # The 2,350 syllables of KS X 1001. All 11,172 would weigh on the cluster's state.
    common = (each for each in _characters(_HANGUL) if len(each.encode("euc_kr")) == 2)
    for letter in (*_characters(*_COMPOSED), *common):
        parts = unicodedata.normalize("NFD", letter)
        if len(parts) > 1 and unicodedata.category(letter)[0] in "LM":
            # `asciifolding` knows neither Greek nor the Russian letter that is often left undotted.
            is_folded = unicodedata.name(letter).startswith("GREEK") or letter in "ёЁ"
            rules[parts] = parts[0] if is_folded else unicodedata.normalize("NFC", letter)
            if is_folded:
                rules[letter] = parts[0]
    return [f"{old}=>{new}" for old, new in rules.items() if old != new]


def _characters(*ranges: tuple[int, int]) -> Iterator[str]:
    return (chr(code) for first, last in ranges for code in range(first, last + 1))
