"""Checking a claim."""

from dataclasses import asdict

from playwright.sync_api import expect

from rag_opensearch import Verdict
from rag_opensearch.types import Probabilities
from tests.support.page import MARKUP, OVERFLOW, TRAVELLER, citation, passage, switch_to


def check(page, claim):
    page.get_by_role("radio", name="Check a claim").check()
    page.get_by_role("textbox", name="Claim").fill(claim)
    page.get_by_role("button", name="Check").click()


def test_a_verdict_has_its_quote_and_goes_with_its_reader(page):
    check(page, "Parental leave is unpaid.")
    expect(page.get_by_role("status")).to_have_text("Verdict: Refuted.")
    expect(page.locator("mark")).to_have_text("Parental leave lasts 20 weeks on full pay.")
    expect(page.get_by_role("group", name="Mode")).to_be_hidden()

    switch_to(page, TRAVELLER)
    expect(page.get_by_role("status")).to_have_text("Verdict: Not enough information.")
    expect(page.locator("#result")).not_to_contain_text("20 weeks")

    page.get_by_role("radio", name="Answer").check()
    expect(page.locator("#result")).to_be_empty()
    expect(page.get_by_role("textbox", name="Question")).to_be_visible()


def test_both_sides_of_a_contradiction_fit_a_phone(visit, demo_url):
    page = visit(demo_url, viewport={"width": 320, "height": 568}, is_mobile=True)
    new, old = passage("new", "It is 20 weeks."), passage("old", f"It is 12 weeks. {MARKUP}")
    sides = [citation(new, new.hit.text)], [citation(old, old.hit.text)]
    verdict = Verdict("supports", Probabilities(0.6, 0.3, 0.1), *sides, [new, old], {"total": 1})
    page.route("**/v1/verify", lambda route: route.fulfill(json=asdict(verdict)))
    check(page, "It is 20 weeks.")
    expect(page.locator(".answer-text")).to_have_text("Supported, but passages disagree")
    expect(page.locator(".opposing blockquote")).to_have_text(old.hit.text)
    expect(page.locator("mark")).to_have_count(2)
    assert page.evaluate(OVERFLOW) == 0
