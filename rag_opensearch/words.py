"""Text reduced to what matters when a question or an answer is compared with a passage."""

import re
import unicodedata
from typing import Final

_UNSPACED: Final = "\u0e00-\u0e7f\u3040-\u9fff"
_WORD: Final = re.compile(
    rf"""
      (?: (?<!\S) - )? \d+ (?: [.,] \d+ )*    # whole, so that 5 is not found in 2.5 or -5
    | [{_UNSPACED}]                           # Thai, Chinese and Japanese go by character
    | [^\W_{_UNSPACED}]+
    | [$£€¥%\#+]
    """,
    re.VERBOSE,
)
_NUMBER_WORDS: Final = "zero one two three four five six seven eight nine ten eleven twelve"
_SPELLINGS: Final = {
    **{word: str(value) for value, word in enumerate(_NUMBER_WORDS.split())},
    "percent": "%",
}
_FUNCTION_WORD: Final = re.compile(
    "an?|and|are|as|at|be|by|can|did|do|does|for|from|has|have|how|i|in|is|it|many|much|my|of|on"
    "|or|s|that|the|there|to|was|we|were|what|when|where|which|who|why|with"
)
_ENDING: Final = re.compile(r"(?<=\w{3})(ing|ed|es|e|s)$")
_NEGATION: Final = re.compile(r"\b(no|not|never|none|nobody|cannot|without)\b|n['\u2019]t\b", re.I)


def words(text: str) -> list[str]:
    """Words, numbers and units, without case, accents or thousands separators."""
    letters = unicodedata.normalize("NFKD", text.casefold().replace("\N{MINUS SIGN}", "-"))
    accents = [letter for letter in set(letters) if unicodedata.combining(letter)]
    plain = letters.translate(dict.fromkeys(map(ord, accents)))
    found = _WORD.findall(re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", plain))
    return [_SPELLINGS.get(word, word) for word in found]


def keywords(text: str) -> list[str]:
    """The words that carry meaning, roughly stemmed, in order."""
    return [_ENDING.sub("", word) for word in words(text) if not _FUNCTION_WORD.fullmatch(word)]


def numbers(text: str) -> set[str]:
    return {word for word in words(text) if word[-1].isdigit()}


def names_in(sentence: str) -> set[str]:
    """The keywords that have a capital, though they do not open the sentence."""
    return set(keywords(" ".join(word for word in sentence.split()[1:] if word[0].isupper())))


def contains(text: str, phrase: str) -> bool:
    wanted = words(phrase)
    return bool(wanted) and f" {' '.join(wanted)} " in f" {' '.join(words(text))} "


def is_negated(text: str) -> bool:
    return _NEGATION.search(text) is not None
