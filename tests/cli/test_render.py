"""Results as plain text."""

from rag_opensearch import Answer, Citation, Verdict
from rag_opensearch.cli import render
from rag_opensearch.types import Probabilities, Sentence


def test_both_sides_of_a_contradiction_are_printed():
    new, old = (Citation(name, "r", "Leave", f"{name} rule", 0, 8, 1.0) for name in ("new", "old"))
    verdict = Verdict("supports", Probabilities(0.6, 0.3, 0.1), [new], [old], [], {"total": 1.0})
    assert '"new rule"\n\nOther passages say the opposite:\n\n[2] Leave (old' in render.verdict(
        verdict
    )


def test_each_sentence_has_one_line_and_says_if_it_has_no_source():
    quotes = [Citation(name, "r", "T", name, 0, 1, 0.5) for name in "ab"]
    sentences = [Sentence(0, 6, [0, 1]), Sentence(7, 11, [])]
    answer = Answer(
        "😀\nOne. Two.", False, None, 0.5, quotes, [], {"total": 1}, sentences=sentences
    )
    assert render.answer(answer).startswith("😀 One. [1][2]\nTwo. [no source]\n\n[1] T (a, ")
