"""`verify` on the command line."""

from rag_opensearch import Citation, Verdict
from rag_opensearch.cli import render
from rag_opensearch.generation.claims_verdict import Probabilities

UNPAID = "Parental leave is unpaid."


def test_verify_quotes_what_the_user_may_see(handbook):
    printed = handbook("verify", UNPAID, "--user", "u", "--group", "staff").stdout
    assert printed.startswith("Refuted.\n\n[1] Leave (leave, ")
    assert '"Parental leave lasts 20 weeks on full pay."' in printed
    outsider = handbook.json("verify", UNPAID, "--user", "u", "--retrieval", "bm25")
    assert (outsider["label"], outsider["citations"]) == ("not_enough_information", [])


def test_verify_needs_a_reader_and_a_claim(handbook):
    assert "--user" in handbook("verify", UNPAID, status=1).stderr
    assert "The claim is empty" in handbook("verify", " ", "--user", "u", status=1).stderr


def test_both_sides_of_a_contradiction_are_printed():
    new, old = (Citation(name, "r", "Leave", f"{name} rule", 0, 8, 1.0) for name in ("new", "old"))
    verdict = Verdict("supports", Probabilities(0.6, 0.3, 0.1), [new], [old], [], {"total": 1.0})
    assert '"new rule"\n\nOther passages say the opposite:\n\n[2] Leave (old' in render.verdict(
        verdict
    )
