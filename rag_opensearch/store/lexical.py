"""Search by words: BM25, with statistics from only what the asker may see.

Lucene's own cover a whole shard, so the order of permitted hits would tell which words the hidden
passages hold.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, pairwise, zip_longest
from typing import Any, Final

import regex  # type: ignore[import-untyped]

from rag_opensearch.store.analysis import JOINED
from rag_opensearch.store.permissions import Query, any_of
from rag_opensearch.values import spellings, values_in

# Lucene allows 1,024 clauses. A term takes one for each field, and half are left for the filter.
_MAX_TERMS: Final = 256
_MAX_WITH_HEADINGS: Final = 170
# Tuned on the train questions of seven sets.
_FIELD_WEIGHTS: Final = {"text": 1.0, "title": 1.3, "heading": 1.0}
# A whole value must outweigh its pieces in another order or spelling.
_VALUE_WEIGHT: Final = 2
# A longer run of characters is a clause, which no passage repeats whole.
_LONGEST_RUN: Final = 24
_TIE_BREAKER: Final = 0.5
_BM25_B: Final = 0.4
# BM25's discount for length where a word occurs once. No script can read a length in words.
_BY_LENGTH: Final = "1 / (params.least + params.each * (doc['end'].value - doc['start'].value))"

# The word boundaries of Unicode's annex 29, as the standard tokenizer draws them. A read-only
# role cannot ask for those. Case, stems and stop words are left to each field's analyser.
_WORD: Final = regex.compile(
    r"""
      (?: (?&run)? (?&joiner) )++ (?&run)?
    | (?&run)
    | (?: \p{Line_Break=Complex_Context} (?&marks) )++    # Thai and its neighbours
    | [\p{Han}\p{Hiragana}] (?&marks)
    | (?= [\p{Extended_Pictographic}\p{Regional_Indicator}] ) \X    # emoji

    (?(DEFINE)
      (?<marks> [\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}]*+ )
      (?<joiner> \p{WB=ExtendNumLet} (?&marks) )
      (?<letter> [\p{WB=ALetter}\p{WB=Hebrew_Letter}] (?&marks) )
      (?<hebrew> \p{WB=Hebrew_Letter} (?&marks) )
      (?<digit> \p{WB=Numeric} (?&marks) )
      (?<run>
        (?: (?&letter) [\p{WB=MidLetter}\p{WB=MidNumLet}'] (?&marks) (?= (?&letter) )
          | (?&digit) [\p{WB=MidNum}\p{WB=MidNumLet}'] (?&marks) (?= (?&digit) )
          | (?&hebrew) (?: ' | " (?= (?&hebrew) ) ) (?&marks)
          | (?&letter)
          | (?&digit)
        )++
        | (?: \p{WB=Katakana} (?&marks) )++
      )
    )
    """,
    regex.VERBOSE,
)
_JOINED: Final = regex.compile(JOINED)
_RUN: Final = regex.compile(rf"(?:(?=\p{{L}}|\p{{So}})(?=[\p{{Han}}\p{{Hiragana}}]|{JOINED})\X)+")
_SYLLABLE: Final = regex.compile(r"\p{Hangul}")


@dataclass(frozen=True)
class Statistics:
    """Of the texts that the asker may see."""

    texts: int
    mean_length: float
    """Of a passage, in characters."""
    holding: Mapping[str, int]
    """How many texts hold each word. A word that is left out is not searched for."""


def split_words(text: str) -> list[str]:
    return [match[0] for match in _WORD.finditer(text)]


def is_joined(word: str) -> bool:
    """Tell whether the analyser makes a term of each of this word's characters."""
    return _JOINED.search(word) is not None


def asked_words(question: str) -> dict[str, int]:
    """Count the question's words, and add phrases for its values and its unspaced text.

    The analyser cuts an identifier, a date or a Chinese word into common pieces, but their order
    is rare. What comes first is kept, up to the limit on terms.
    """
    words: dict[str, int] = {}
    used = 0

    def add(word: str, weight: int, limit: int) -> None:
        nonlocal used
        if word not in words and used < used + _terms(word) <= limit:
            words[word] = weight
            used += _terms(word)

    for word, count in Counter(split_words(question)).items():
        if _terms(word) <= _LONGEST_RUN:
            add(word, count, _MAX_TERMS)
    seen = {word.lower() for word in words}
    # In turns, so that each value gets its commonest spellings.
    turns = zip_longest(*map(spellings, values_in(question)), fillvalue="")
    for pieces in map(split_words, chain.from_iterable(turns)):
        if (phrase := " ".join(pieces).lower()) not in seen:
            add(phrase, _VALUE_WEIGHT, _MAX_WITH_HEADINGS)
    for part in _parts(question):
        add(part, 1, _MAX_TERMS)
    return words


def _parts(question: str) -> Iterator[str]:
    """Yield what may be words where no space divides them: each pair of characters."""
    for run in _RUN.findall(question):
        characters = regex.findall(r"\X", run)
        if _SYLLABLE.match(run):  # A Korean word of one syllable, before its particle.
            yield characters[0]
        yield from map("".join, pairwise(characters))


def _terms(phrase: str) -> int:
    """Return no fewer than the terms that the analyser makes of it."""
    return sum(len(word) if is_joined(word) else 1 for word in split_words(phrase))


def statistics_queries(words: Mapping[str, int], visible: Query) -> dict[str, Query]:
    """Build the searches that give the visible passages' lengths and word frequencies."""
    matching = [
        {"multi_match": {"query": word, "type": "phrase", "fields": [*_FIELD_WEIGHTS]}}
        for word in words
    ]
    return {
        # Apart, so that OpenSearch can reuse it for this clause until the index changes.
        "lengths": {
            "query": visible,
            "aggs": {edge: {"stats": {"field": edge}} for edge in ("start", "end")},
            "size": 0,
            "track_total_hits": False,
        },
        "words": {
            "query": {"bool": {"filter": [visible, any_of(matching)]}},
            "aggs": {"holding": {"filters": {"filters": matching}}},
            "size": 0,
            "track_total_hits": False,
        },
    }


def read_statistics(words: Mapping[str, int], replies: Mapping[str, Any]) -> Statistics:
    """Read the replies to `statistics_queries`."""
    edges = replies["lengths"]["aggregations"]
    buckets = replies["words"]["aggregations"]["holding"]["buckets"]
    passages, characters = edges["end"]["count"], edges["end"]["sum"] - edges["start"]["sum"]
    holding = {word: bucket["doc_count"] for word, bucket in zip(words, buckets, strict=True)}
    found = {word: count for word, count in holding.items() if count}
    return Statistics(passages, characters / max(passages, 1), found)


def bm25_query(
    words: Mapping[str, int], counts: Statistics, clause: Query, hidden: Collection[str] = ()
) -> Query | None:
    """Build BM25 from queries that use no statistics, and no `hidden` field. None without words."""
    weights = {word: words[word] * _rarity(n, counts.texts) for word, n in counts.holding.items()}
    if not weights or not counts.mean_length:
        return None
    fields = [*_FIELD_WEIGHTS][: 3 if sum(map(_terms, weights)) <= _MAX_WITH_HEADINGS else 2]
    fields = [field for field in fields if field not in hidden]
    best = {
        "queries": [_field_query(field, weights) for field in fields],
        "tie_breaker": _TIE_BREAKER,
    }
    params = {"least": 2 - _BM25_B, "each": _BM25_B / counts.mean_length}
    return {
        "function_score": {
            "query": {"bool": {"must": {"dis_max": best}, "filter": clause}},
            "script_score": {"script": {"source": _BY_LENGTH, "params": params}},
        }
    }


def _rarity(matching: int, passages: int) -> float:
    """Return BM25's inverse document frequency."""
    # A write can come between the two counts.
    return math.log1p((max(passages - matching, 0) + 0.5) / (matching + 0.5))


def _field_query(field: str, weights: Mapping[str, float]) -> Query:
    """Score one field. `intervals` gives n / (n + 1) for n occurrences: BM25's saturation."""
    phrases = ({"query": word, "mode": "ordered", "max_gaps": 0} for word in weights)
    return any_of(
        [
            {"intervals": {field: {"match": phrase, "boost": _FIELD_WEIGHTS[field] * weight}}}
            for phrase, weight in zip(phrases, weights.values(), strict=True)
        ]
    )
