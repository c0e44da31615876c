"""Where a quote stands in its file, and the text around it."""

from dataclasses import replace

from playwright.sync_api import expect

from tests.support import page as support
from tests.support.page import FERRY, FERRY_PAGE, MARKUP, TRAVELLER


def test_a_quote_names_its_sheet_row_and_heading_as_text(page):
    source = support.passage("prices", "Tea costs 2 euros.")
    quote = replace(support.citation(source, "Tea"), sheet="Q1", row=7, heading=MARKUP)
    support.answer_with(page, "2 euros", citations=[quote], passages=[source])
    expect(page.locator(".citations .place")).to_have_text(f"sheet Q1, row 7, {MARKUP}")


def test_a_source_shows_its_link_and_date_and_no_path(page):
    link, first = "https://wiki.example/prices", support.passage("prices", "Tea costs 2 euros.")
    named = {"doc_id": "/srv/private/prices.csv#2", "title": "", "updated": "2025-03-14"}
    linked = replace(first, hit=replace(first.hit, url=link, index="shop", **named))
    faulty = replace(first, hit=replace(first.hit, url="javascript:alert(1)", index="wiki"))
    quote = linked.hit.citation(0.5)
    support.answer_with(page, "2 euros", citations=[quote], passages=[linked, faulty])
    source = page.locator(".citations")
    expect(source).to_contain_text("prices.csv#2updated 2025-03-14")
    expect(source.get_by_role("link", name="Open on wiki.example")).to_have_attribute("href", link)
    expect(page.locator(".passages .source-link")).to_have_count(1)
    expect(page.locator(".passages code")).to_have_text(["prices.csv#2 in shop", "prices in wiki"])
    assert "private" not in page.content()


def test_the_whole_text_opens_with_the_passage_marked(page):
    support.switch_to(page, TRAVELLER)
    support.ask(page, FERRY)
    passage = page.locator(".passage.cited")
    passage.get_by_text("Whole text").click()
    expect(passage.locator(".whole")).to_have_text(FERRY_PAGE.text)
    expect(passage.locator(".whole mark")).to_have_text(
        passage.locator(".passage-text").first.text_content()
    )
