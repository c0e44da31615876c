from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

import rag_opensearch.text
from rag_opensearch.text import comment_spans, sentence_spans, without_comments


def split(text):
    return [text[start:end] for start, end in sentence_spans(text)]


@pytest.mark.parametrize(
    ("expected", "between"),
    [
        (["Dr. Lee paid $3.50, e.g. for tea, on Jan. 5.", "It was cold."], " "),
        (["This line is\nhard wrapped.", "So is\r\nthis one."], "\n"),
        (["No full stop", "Next paragraph"], "\r\n\r\n"),
        (["No full stop", "Next paragraph"], "\n \t\n"),
        (["Intro", "## Leave", "It lasts a week"], "\n"),
        (["Bring:", "- a pen", "- a pass", "1. Sign in", "2. Wait"], "\r\n"),
        (["| a | b |", "| c | d |"], "\n"),
        (["| It leaks. Mend it. | 3 |", "| c | 4 |", "Text after it."], "\n"),
        (["a | b", "x | 3", "y | 4"], "\n"),
        (["tank,date,level", "A,2025-03-01,400", "B,2025-03-02,41"], "\r\n"),
        (["tank\tnote", "A\tIt leaks. Mend it"], "\n"),
        (["Tank: A; Note: It leaks. Mend it; Level: 3", "Tank: B; Level: 2"], "\n\n"),
        (["Open:", "QAT-4110 is with Ann", "QAT-4111 is with\nBo"], "\n"),
        (["Gateway 2.1 needs Java 8", "Gateway 2.1.1 needs Java 11"], "\n"),
        (["Owner: Ann", "Due date: soon"], "\n"),
        (["It cost 1,000 euros, and then,\nin May, 2,500 more,\nor so."], ""),
        (["Hello 😀.", "A family 👨‍👩‍👧 came!", "Good."], " "),
        (["你好。", "再见。", "谢谢。"], ""),
        ([], ""),
    ],
)
def test_sentences_end_where_a_reader_would_end_them(expected, between):
    assert split(f" \n{between.join(expected)}\n ") == expected


@pytest.mark.parametrize("mark", ["**", "*", "__", "_"])
def test_a_sentence_keeps_the_marks_that_close_it(mark):
    expected = [f"{mark}May I park?{mark}", "Yes.", f"{mark}Rail.{mark}", "Go by train."]
    assert split(" ".join(expected)) == expected


def test_a_long_paragraph_splits_as_its_sentences_do_alone():
    expected = [f"Dr. Lee saw {'very ' * (n % 400)}many people." for n in range(0, 2000, 7)]
    assert split(" ".join(expected)) == expected


def test_the_splitter_never_sees_a_long_paragraph_at_once(monkeypatch):
    lengths = []
    real = rag_opensearch.text.get_sentence_boundaries

    def spy(language, text):
        lengths.append(len(text))
        return real(language, text)

    monkeypatch.setattr(rag_opensearch.text, "get_sentence_boundaries", spy)
    assert split("你好。" * 5000) == ["你好。"] * 5000
    assert max(lengths) <= 2000
    assert sum(lengths) < 2 * 15_000


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text(st.sampled_from("aB .!?\"'()\n\r\t#-|1。好😀\u0301") | st.characters(codec="utf-8")))
def test_spans_are_trimmed_and_cover_all_but_white_space(text):
    pieces = split(text)
    assert all(piece and piece == piece.strip() for piece in pieces)
    assert "".join("".join(pieces).split()) == "".join(text.split())


def test_comments_are_found_with_their_marks():
    text = "a <!-- b\nc --> d <!-- e"
    assert [text[start:end] for start, end in comment_spans(text)] == ["<!-- b\nc -->", "<!-- e"]


def test_a_comment_ends_where_a_browser_ends_it():
    for pieces in product(["<!--", "-", "!", ">", "x"], repeat=5):
        text = "a<!--" + "".join(pieces) + "z"
        shown = without_comments(text)
        assert shown == LexborHTMLParser(text).body.text(), text
