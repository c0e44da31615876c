from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.chunking import Chunker
from rag_opensearch.settings import Chunking

PIECES = [
    *["the ", "Leave ", "antidisestablishmentarianism", "x" * 130, "Dr. ", "3.14", ". ", "? "],
    *["\n", "\r\n", "\n\n", "\n# Heading\n", " " * 40, "\u00a0", "\u200b", "\x00", "[SEP]"],
    *["你好。", "한국어", "👨‍👩‍👧", "e\u0301", "...", '"', "("],
]
SENTENCE = "The office opens at nine on each working day."


@pytest.fixture(scope="module")
def wordpiece():
    return Tokenizer.from_pretrained("intfloat/e5-small-v2")


@pytest.fixture(scope="module", params=["intfloat/e5-small-v2", "google/flan-t5-small"])
def tokenizer(request):
    tokenizer = Tokenizer.from_pretrained(request.param)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


class Counting:
    def __init__(self, tokenizer):
        self.tokenizer = tokenizer
        self.lengths = []

    def encode(self, text, **options):
        self.lengths.append(len(text))
        return self.tokenizer.encode(text, **options)


def chunks(tokenizer, text, size, unit="sentences", room=500):
    spans = Chunker(Chunking(unit, size), tokenizer, lambda title: room).split("", text)
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))
    return [text[start:end] for start, end in spans]


def count(tokenizer, text):
    return len(tokenizer.encode(text, add_special_tokens=False))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    text=st.lists(st.sampled_from(PIECES), min_size=20, max_size=150).map("".join),
    size=st.integers(8, 40),
    room=st.integers(4, 60),
    unit=st.sampled_from(["sentences", "words"]),
)
def test_chunks_fit_the_budget_and_cover_the_text(tokenizer, text, size, room, unit):
    pieces = chunks(tokenizer, text, size, unit, room)
    budget = room if unit == "words" else min(size, room)
    assert all(piece and piece == piece.strip() for piece in pieces)
    assert all(count(tokenizer, piece) <= budget for piece in pieces)
    assert "".join("".join(pieces).split()) == "".join(text.split())


def test_chunks_are_filled_with_whole_sentences(wordpiece):
    assert chunks(wordpiece, " ".join([SENTENCE] * 9), 35) == [" ".join([SENTENCE] * 3)] * 3


def test_a_tiny_last_chunk_shares_with_the_one_before(wordpiece):
    pieces = chunks(wordpiece, " ".join([SENTENCE] * 21), 100)
    assert sorted(piece.count(".") for piece in pieces) == [5, 6, 10]


@pytest.mark.parametrize("heading", ["## Is it open?", "Opening hours"])
def test_a_heading_stays_with_what_follows(wordpiece, heading):
    paragraph = " ".join([SENTENCE] * 3)
    section = f"{heading}\n\n{paragraph}"
    assert chunks(wordpiece, f"{paragraph}\n\n{section}", 38) == [paragraph, section]


def test_an_overlong_sentence_is_cut_between_words(wordpiece):
    pieces = chunks(wordpiece, "antidisestablishmentarianism " * 30, 20)
    assert len(pieces) > 1
    assert {word for piece in pieces for word in piece.split()} == {"antidisestablishmentarianism"}


def test_words_are_disjoint_runs_that_ignore_sentences(wordpiece):
    pieces = chunks(wordpiece, "One two.\nThree  four five. " * 41, 100, "words")
    assert [len(piece.split()) for piece in pieces] == [100, 100, 5]


def test_blank_text_has_no_chunks(wordpiece):
    assert chunks(wordpiece, " \r\n\t", 20) == chunks(wordpiece, "", 20, "words") == []


def test_a_title_that_leaves_no_room_is_refused(wordpiece):
    with pytest.raises(InputError, match="title"):
        chunks(wordpiece, SENTENCE, 20, room=0)


def test_a_short_text_is_tokenised_once(wordpiece):
    counting = Counting(wordpiece)
    assert len(chunks(counting, " ".join([SENTENCE] * 25), 256)) == 1
    assert len(counting.lengths) == 1


@pytest.mark.parametrize("unit", ["sentences", "words"])
@pytest.mark.parametrize("piece", ["a", ".", "ab ", "好", "A. ", "a" + " " * 999, "\u200b"])
def test_pathological_text_is_tokenised_a_bounded_number_of_times(wordpiece, piece, unit):
    text = piece * (30_000 // len(piece))
    counting = Counting(wordpiece)
    pieces = chunks(counting, text, 64, unit, room=64)
    assert max(map(len, pieces)) <= 64 * 32
    assert sum(counting.lengths) < 4 * len(text)
