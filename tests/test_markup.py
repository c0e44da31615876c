from itertools import product

from selectolax.lexbor import LexborHTMLParser

from rag_opensearch.text import comment_spans, without_comments


def test_comments_are_found_with_their_marks():
    text = "a <!-- b\nc --> d <!-- e"
    assert [text[start:end] for start, end in comment_spans(text)] == ["<!-- b\nc -->", "<!-- e"]


def test_a_comment_ends_where_a_browser_ends_it():
    for pieces in product(["<!--", "-", "!", ">", "x"], repeat=5):
        text = "a<!--" + "".join(pieces) + "z"
        shown = without_comments(text)
        assert shown == LexborHTMLParser(text).body.text(), text
