"""Reading a reply while it is written: where its sentences end, and which marks come off."""

import random

import pytest

from rag_opensearch.generation.drafting import Sentences
from rag_opensearch.models.batching import run
from rag_opensearch.models.drafts import Draft
from rag_opensearch.text import without_foreign_addresses


class Pieces(Draft):
    def __init__(self, pieces):
        super().__init__()
        self.pieces = list(pieces)

    def more(self):
        yield from ()
        self.text += self.pieces.pop(0)
        self.ended = not self.pieces


def read(pieces):
    sentences = Sentences(Pieces(pieces))
    return list(iter(lambda: run(sentences.next()), None))


REPLIES = {
    "Ask Dr. Lund by 5 p.m. on Friday. It costs approx. 2.50 euros, e.g. for tea.": [
        "Ask Dr. Lund by 5 p.m. on Friday.",
        "It costs approx. 2.50 euros, e.g. for tea.",
    ],
    "Do this:\n\n1. **Sign** the form [1].\n2) Send it to\nthe office.\n* Wait": [
        "Do this:",
        "1. Sign the form.",
        "2) Send it to the office.",
        "- Wait",
    ],
    "### Fees\nAccording to the text, visas are free (Text 2). [2] See [the form](http://x.io).": [
        "Fees:",
        "Visas are free.",
        "See the form.",
    ],
    "Rooms are in the U.S. The rest is online.": ["Rooms are in the U.S.", "The rest is online."],
    "休暇は20週間です。申請が必要です。": ["休暇は20週間です。", "申請が必要です。"],
}


@pytest.mark.parametrize(("reply", "expected"), REPLIES.items())
def test_sentences_are_the_same_however_the_reply_arrives(reply, expected):
    for seed in range(20):
        cuts = sorted(random.Random(seed).sample(range(len(reply)), len(reply) * seed // 19))
        pieces = [reply[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        assert [said.marker + said.text for said in read(pieces)] == expected


def test_a_sentence_is_given_before_the_next_is_written():
    draft = Pieces(["Leave is paid. ", "never asked for"])
    assert (run(Sentences(draft).next()).text, draft.ended) == ("Leave is paid.", False)


def test_citation_marks_become_hints_but_an_index_in_code_stays():
    (said,) = read(["Leave is paid [2][3], see args[0] (Source 1)."])
    assert (said.text, said.hinted) == ("Leave is paid, see args[0].", [1, 2, 0])


EVIDENCE = "Apply at https://hr.example.com/leave or write to hr@example.com. It runs on Node.js."


@pytest.mark.parametrize(
    "held",
    [
        "https://hr.example.com/leave.",
        "(hr.example.com/leave)",
        "hr@example.com,",
        "Node.js",
        "e.g. 2.5 km/h, <5 or a&b",
    ],
)
def test_an_address_of_the_evidence_and_ordinary_words_stay(held):
    assert without_foreign_addresses(f"See {held}", EVIDENCE) == f"See {held}"


@pytest.mark.parametrize(
    "foreign",
    [
        "https://hr.example.com/leave?salary=9000",
        "https://hr.example.com.evil.io",
        "https://hr.example.co",
        "9000.hr.example.com",
        "evil.io/9000",
        "www.évil.рф",
        "//evil/9000",
        "http:evil",
        "192.0.2.1/9000",
        "![](x)",
        "[a][b]",
        "<img",
        "evil&#46;io",
        r"evil\.io",
        "boss@evil",
    ],
)
def test_any_other_address_goes(foreign):
    assert without_foreign_addresses(f"See {foreign} now", EVIDENCE) == "See now"
