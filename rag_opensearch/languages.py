"""Which script and language a text is in, and how much of a question it holds in any script."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Final

from rag_opensearch.text import keywords, words

LATIN: Final = "LATIN"
_KANA: Final = ("HIRAGANA", "KATAKANA")

_ENGLISH: Final = re.compile(
    r"\b(?:the|of|and|to|is|are|was|were|for|with|that|it|on|by|from|at|as|be|has|have|you|we)\b"
)
# The commonest words of German, French, Spanish, Italian, Portuguese, Dutch and the Nordic
# languages that are not English, and any word with an accent. A name's capital keeps it out.
_FOREIGN: Final = re.compile(
    r"\b(?:der|die|das|den|dem|des|und|ist|sind|eine?[mnr]?|mit|von|zu[mr]?|im|auf|bei|nicht|wird"
    r"|werden|les?|la|une?|est|sont|et|du|dans|pour|el|los|las|es|que|una|por|para|con|il|di|che"
    r"|della|sono|uma|het|een|zijn|voor|och|og|att|til|[a-z]*[\xdf-\xf6\xf8-\u024f\u1e01-\u1eff]\w*)\b"
)
_LEAST_FOREIGN: Final = 2

# What a question asks with, and its answer therefore lacks.
_ASKING: Final = re.compile(
    "|".join(
        [
            "请问|請問|[为為]什[么麼]|什[么麼](?:时候|時候)?|多[少久长長大](?:时间|時間|钱|錢)?|[几幾][点點]?",
            "哪[里裡儿个個些]?|怎[么麼样樣]+|如何|是否|可以|需要|[谁誰吗嗎呢的是在有了我]|何[時日人]?",
            r"\b(?:언제|어디|누구|누가|무엇|뭐|어떻|어떤|얼마|몇|며칠|왜|하나요|있나요|되나요)\w*",
            r"\b(?:сколько|скільки|когда|какой|какая|какое|какие|каков\w*|почему|зачем|часто|долго|можно|нужно)\b",
            r"\b(?:متى|أين|كيف|ماذا|لماذا|عدد|يمكن\w*)\b",
            r"\b(?:πόσ\w+|πότε|ποι\w+|γιατί|είναι)\b",
            "อะไร|ที่ไหน|เมื่อไ(?:ห)?ร่?|เท่าไ(?:ห)?ร่?|อย่างไร|ใคร|กี่|ไหม|ทำไม",
        ]
    ),
    re.IGNORECASE,
)
_UNSPACED: Final = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u30a1-\u30fc\u3400-\u9fff]+"
)
_HIRAGANA: Final = re.compile("[\u3041-\u309f]")
_HANGUL: Final = re.compile("[\uac00-\ud7a3]+")
_ARTICLE: Final = re.compile("^(?:[وفبك]?ال|لل)")
# Shorter words mostly join the others, and an ending may change what follows these letters.
_STEM: Final = 4
_ROOT: Final = 3
"""The same, where vowels are not written."""


@cache
def script_of(letter: str) -> str:
    """The first word of its name in Unicode. Japanese counts as CJK."""
    name = unicodedata.name(unicodedata.normalize("NFKD", letter)[0], LATIN)
    return "CJK" if name.startswith((*_KANA, "IDEOGRAPHIC")) else name.split()[0]


def main_script(text: str) -> str:
    """The script of most of the text, by bytes, as a Han character says more than a letter."""
    if text.isascii():
        return LATIN
    sizes = Counter[str]()
    for letter, count in Counter(filter(str.isalpha, text)).items():
        sizes[script_of(letter)] += count * len(letter.encode())
    return max(sizes, key=sizes.__getitem__, default=LATIN)


def is_foreign(text: str) -> bool:
    """Whether it shows more signs of another language in the Latin script than of English."""
    signs = len(_FOREIGN.findall(unicodedata.normalize("NFC", text)))
    return signs >= _LEAST_FOREIGN and signs > 2 * len(_ENGLISH.findall(text.lower()))


def share_held(question: str, text: str) -> float:
    """The share of what the question speaks of that the text has, without a dictionary."""
    held = "".join(words(text))
    found = [any(form in held for form in forms) for forms in _subjects(question)]
    return sum(found) / len(found) if found else 0.0


def _subjects(question: str) -> Iterator[list[str]]:
    """For each word, or each character where no space divides words, the forms that show it."""
    said = _HIRAGANA.sub(" ", _ASKING.sub(" ", unicodedata.normalize("NFKC", question)))
    for run in _UNSPACED.findall(said):
        pairs = [*map("".join, pairwise(words(run)))] or [run]
        yield from (pairs[max(at - 1, 0) : at + 1] for at in range(len(run)))
    # What follows a Korean word's first syllables is a particle or an ending.
    yield from ([word[: 1 if len(word) < 3 else 2]] for word in _HANGUL.findall(said))
    for word in keywords(_HANGUL.sub(" ", _UNSPACED.sub(" ", said))):
        size = _ROOT if script_of(word[0]) in ("ARABIC", "HEBREW") else _STEM
        if word.isascii():
            yield [word]
        elif len(word := _ARTICLE.sub("", word)) >= size:
            yield [word[at : at + size] for at in range(min(len(word) - size, 1) + 1)]
