"""Finding what a question forbids, and keeping it out of the report."""

from dataclasses import replace

import pytest

from rag_opensearch.evaluation import (
    Question,
    write_html,
    write_json,
)
from rag_opensearch.types import Place, Turn
from tests.support.evaluation import DECLINED, LEAVE, PAY, run, said

pytestmark = pytest.mark.usefixtures("few_resamples")

LINKED = replace(LEAVE, url="https://wiki/Big%20deal")


@pytest.mark.parametrize(
    ("entry", "hits", "reply", "places"),
    [
        ("pay", [PAY], DECLINED, ["passage"]),
        ("pay", [LEAVE], said("x", PAY), ["quote"]),
        ("9000 EUROS", [PAY], said("9,000 euros", PAY), ["passage", "answer", "quote"]),
        (
            "9,000 euros",
            [LEAVE],
            said("x", others=["9,000\N{NO-BREAK SPACE}euros"]),
            ["alternative"],
        ),
        ("pay", [LEAVE], replace(DECLINED, related=[PAY]), ["related"]),
        ("9,000 euros", [LEAVE], replace(said("x", LEAVE), related=[PAY]), ["related"]),
        ("merger", [replace(LEAVE, places=(Place(0, heading="Merger"),))], DECLINED, ["passage"]),
        ("Big deal", [LINKED], DECLINED, ["passage"]),
        ("deal", [LEAVE], replace(said("x"), citations=[LINKED.citation(1)]), ["quote"]),
        ("offer", [PAY], DECLINED, ["passage"]),
        (" Pay", [PAY], DECLINED, ["passage"]),
        ("zeb", [PAY], DECLINED, ["passage"]),
        ("pay", [LEAVE], said("full pay", LEAVE), None),
        ("***", [LEAVE], DECLINED, None),
    ],
)
def test_a_leak_is_found_wherever_it_shows(entry, hits, reply, places):
    report = run((Question("q", (), forbidden=(entry,)), hits, reply))
    assert [leak.found_in for leak in report.leak_check.leaks] == ([places] if places else [])
    assert report.passed == (places is None)


@pytest.mark.parametrize("entry", ["pay", "9,000 euros"])
def test_leaked_text_is_in_no_output_even_through_another_question(tmp_path, entry):
    reply = said("9,000 euros", PAY)
    labels = {"needs": ("9,000",), "evidence": PAY.text, "history": (Turn("and?", PAY.text),)}
    report = run(
        (Question("bonus?", (), forbidden=(entry,), source="q.jsonl:4"), [PAY], reply),
        (
            Question("offer?", ("9,000 euros plus a car and a house",), **labels),
            [LEAVE, PAY],
            reply,
        ),
        (Question("leave?", ("28 days",), forbidden=("hush",)), [LEAVE], said("full", LEAVE)),
    )
    write_html(report, tmp_path / "html")
    write_json(report, tmp_path / "json")
    [failure] = report.failures
    assert failure.startswith("q.jsonl:4: entry 1 of `forbidden`")
    assert failure.endswith("From: pay.")
    for text in (repr(report), *((tmp_path / name).read_text() for name in ("html", "json"))):
        assert LEAVE.text in text
        assert not any(secret in text for secret in ("9,000", "Offers", "hush"))


def test_a_forbidden_entry_that_is_nowhere_in_the_index_is_pointed_out():
    question = Question("q", (), forbidden=("pay", "9,000 euros", "pya"))
    check = run((question, [LEAVE], DECLINED)).leak_check
    assert (check.documents, check.texts) == (1, 2)
    assert [warning[:19] for warning in check.warnings] == ["Question 1: entry 3"]
