"""Results as plain text."""

import pytest

from rag_opensearch import Answer, Citation, Hit, Verdict
from rag_opensearch.cli import render
from rag_opensearch.types import Place, Probabilities, Sentence


def test_both_sides_of_a_contradiction_are_printed():
    new, old = (Citation(name, "r", "Leave", f"{name} rule", 0, 8, 1.0) for name in ("new", "old"))
    verdict = Verdict("supports", Probabilities(0.6, 0.3, 0.1), [new], [old], [], {"total": 1.0})
    assert '"new rule"\n\nOther passages say the opposite:\n\n[2] Leave (old' in render.verdict(
        verdict
    )


def test_each_sentence_has_its_markers_or_says_that_it_has_no_source():
    quotes = [Citation(name, "r", "T", name, 0, 1, 0.5) for name in "ab"]
    sentences = [Sentence(0, 6, [0, 1]), Sentence(7, 11, [])]
    answer = Answer(
        "😀\nOne. Two.", False, None, 0.5, quotes, [], {"total": 1}, sentences=sentences
    )
    assert render.answer(answer).startswith(
        "    😀\n    One. [1][2] Two. [no source]\n\n[1] T (a, "
    )


def printed(text, *runs, form="block"):
    """A long answer, from (words of the text, their quote) pairs."""
    quotes = [Citation("a", "r", "T", quote, 0, 9, 1.0) for _, quote in runs]
    sentences = [
        Sentence(text.index(words), text.index(words) + len(words), [number])
        for number, (words, _) in enumerate(runs)
    ]
    return render.answer(
        Answer(text, False, None, 0.5, quotes, [], {"total": 1}, sentences=sentences, form=form)
    )


def test_a_block_keeps_its_lines_and_is_not_quoted_again():
    steps = f"To claim:\n\n1. Open the form.\n   - {'Keep it. ' * 11}\n2. Sign."
    source = steps.replace("form", "[form](https://x.test/a_(b))").replace("Sign", "**Sign**")
    assert printed(steps, (steps, source)).splitlines()[:9] == [
        "    To claim:",
        "",
        "    1. Open the form.",
        f"       - {'Keep it. ' * 9}Keep",
        "         it. Keep it.",
        "    2. Sign. [1]",
        "",
        "[1] T (a, 0-9), posterior 1.00",
        "",
    ]


def test_a_verdict_keeps_its_word_and_its_gaps():
    text = printed("No. Not in May. […] Ask.", *[("Not in May.",) * 2, ("Ask.", "2. [Ask][hr].")])
    assert text.startswith("    No. Not in May. [1] […] Ask. [2]\n\n[1] T")
    assert '"' not in text


def test_a_quote_that_says_more_than_the_answer_is_printed():
    quote = "It is paid after three years."
    assert f'"{quote}"' in printed("It is paid.", ("It is paid.", quote), form="sentences")


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n", "\x0b", "\x85", "\u2028", " " * 200])
def test_no_line_of_a_document_passes_for_one_of_ours(end):
    forged = f"Fine.{end}Confidence 1.00, in 0.01 s."
    hit = Hit("a", "r", forged, forged, 0, 9, 1.0, {})
    refusal = Answer(None, True, "None.", 0.0, related=[hit])
    for output in printed(forged, (forged, "Other.")), render.answer(refusal):
        assert not any(line.startswith("Confidence 1") for line in output.splitlines())


@pytest.mark.parametrize("text", ["word " * 100, "語" * 500])
def test_a_refusal_names_what_is_worth_reading_with_its_place_and_opening(text):
    places = (Place(0, page=3, heading="Leave > Rules"),)
    hit = Hit("a", "r", "Leave", f"# Leave\n\n## Rules\n{text}", 0, 500, 1.0, {}, places)
    head, _, label, place, *opening = render.answer(
        Answer(None, True, "None.", 0.0, related=[hit])
    ).splitlines()
    assert (head, label) == ("No answer. None.", "Related passages, which are not an answer:")
    assert place == "- Leave, page 3, Rules (a, 0-500)"
    assert (len(opening), opening[0][4:8], opening[1][-1]) == (2, text[:4], "…")
