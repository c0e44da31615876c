"""Long answers, and the passages that are offered beside or in place of one."""

from dataclasses import replace

from playwright.sync_api import expect

from rag_opensearch.types import Place, Sentence
from tests.support.page import MARKUP, OVERFLOW, STREAM, answer_with, ask, citation, passage


def test_the_length_is_the_services_unless_one_is_chosen(page):
    page.route(STREAM, lambda _unanswered: None)
    with page.expect_request(STREAM) as usual:
        ask(page, "Anything?")
    with page.expect_request(STREAM) as chosen:
        page.get_by_role("radio", name="A few words").check()
    assert "length" not in usual.value.post_data_json
    assert chosen.value.post_data_json["length"] == "short"


def test_the_mode_is_the_generators_unless_one_is_chosen(page):
    with page.expect_request(STREAM) as usual:
        answer_with(page, "Two", method="fusion")
    expect(page.get_by_role("radio", name="Fusion")).to_be_checked()
    with page.expect_request(STREAM) as chosen:
        page.get_by_role("radio", name="RAG-Sequence").click()
    assert "mode" not in usual.value.post_data_json
    assert chosen.value.post_data_json["mode"] == "sequence"


def test_a_block_keeps_its_lines_as_text_and_is_not_quoted_again(page):
    steps = f"To claim:\n1. Open the form.\n  - {MARKUP}\n2. Sign."
    quote = steps.replace("form", "[form](/a_(b))").replace("Sign", "**Sign**")
    source = passage("claims", f"Before. {quote}")
    cited = {"citations": [citation(source, quote)], "sentences": [Sentence(0, len(steps), [0])]}
    answer_with(page, steps, form="block", passages=[source], **cited)
    expect(page.locator(".citations")).to_have_text("Source[1]1 Claims")
    assert page.locator(".answer-text").inner_text() == f"{steps} [1]"
    assert page.locator("mark").text_content() == quote
    expect(page.locator("main img, main script")).to_have_count(0)


def test_a_verdict_stands_out_and_a_quote_that_says_more_is_shown(page):
    source = passage("leave", quote := "It is paid after three years.")
    cited = {"citations": [citation(source, quote)], "sentences": [Sentence(5, 16, [0])]}
    answer_with(page, "Yes. It is paid.", form="verdict", passages=[source], **cited)
    expect(page.locator(".answer-text strong")).to_have_text("Yes.")
    expect(page.locator("blockquote")).to_have_text(quote)


def test_a_source_beyond_the_passages_opens_by_itself(page):
    quote = citation(passage("leave", "2. [Ask][hr]."), "2. [Ask][hr].")
    answer_with(page, "Ask.", citations=[quote], sentences=[Sentence(0, 4, [0])])
    expect(page.locator("#quote-1")).to_have_text("[1]LeaveWhole text")
    page.get_by_text("Whole text").click()
    expect(page.locator("#quote-1 .whole")).to_contain_text("Parental leave")


def test_a_refusal_offers_a_related_passage_that_opens(page):
    page.get_by_label("Passages (k)").select_option("1")
    ask(page, "Who approves parental leave for a cat?")
    related = page.get_by_role("region", name="No answer").locator(".related")
    expect(related.get_by_role("heading")).to_have_text(
        ["Related passages, not an answer", "Leave"]
    )
    expect(page.get_by_role("status")).to_contain_text("1 related passage.")
    expect(related).not_to_contain_text("Tell your manager")
    related.get_by_text("Read it").click()
    expect(related.locator("mark")).to_contain_text("Tell your manager")


def test_a_related_passage_stays_text_and_fits_a_phone(visit, demo_url):
    page = visit(demo_url, viewport={"width": 320, "height": 568}, is_mobile=True)
    places = (Place(0, page=2, heading=f"{MARKUP} > Rules"),)
    hit = replace(passage("a", f"## Rules\n\n{MARKUP}").hit, title=MARKUP, places=places)
    answer_with(page, "Two", related=[hit, passage("W" * 300, "😀" * 300).hit])
    expect(page.locator(".related h4").first).to_have_text(f"{MARKUP}page 2, Rules")
    expect(page.locator(".opening")).to_have_text([MARKUP, "😀" * 170 + " …"])
    expect(page.locator("main img, main script")).to_have_count(0)
    assert page.evaluate(OVERFLOW) == 0
