"""What the page shows of an answer."""

import re

import pytest
from playwright.sync_api import expect

from rag_opensearch.generation.confidence import NOTHING_RELEVANT
from rag_opensearch.types import Alternative, Span
from tests.support.page import (
    BONUS,
    BONUS_QUOTE,
    FERRY,
    FERRY_PAGE,
    INTERN,
    LEAVE,
    MARKUP,
    RECRUITER,
    STREAM,
    TRAVELLER,
    answer_with,
    ask,
    citation,
    passage,
    switch_to,
)


def readings(page, name):
    meters = page.get_by_role("meter", name=name)
    return meters.evaluate_all("meters => meters.map(meter => meter.value)")


def test_a_sample_question_shows_what_the_library_answers(page, rag):
    page.get_by_role("button", name=BONUS).click()
    answer = rag.ask(BONUS, RECRUITER)

    expect(page.locator(".answer-text")).to_have_text(answer.text)
    expect(page.get_by_role("status")).to_contain_text(f"Answer: {answer.text}")
    expect(page.locator("blockquote")).to_have_text([BONUS_QUOTE])
    expect(page.locator("#passage-1 mark")).to_have_text([BONUS_QUOTE])
    texts = page.locator(".passage-text").all_text_contents()
    assert texts == [each.hit.text for each in answer.passages]
    read = [each.posterior for each in answer.passages if each.posterior is not None]
    assert readings(page, "Confidence") == pytest.approx([answer.confidence])
    assert readings(page, "Prior") == pytest.approx([each.prior for each in answer.passages])
    assert readings(page, "Posterior") == pytest.approx(read)
    expect(page.get_by_text("Not read")).to_have_count(len(texts) - len(read))
    expect(page.locator(".timings dt")).to_have_text(list(answer.timings))


def test_passages_are_shown_before_the_answer(page, generator_may_run):
    ask(page, BONUS)
    expect(page.locator("#passage-1")).to_contain_text(BONUS_QUOTE)
    expect(page.get_by_role("status")).to_have_text("Reading 5 passages…")
    assert len(readings(page, "Prior")) == 5
    assert readings(page, "Posterior") == []

    generator_may_run.set()
    expect(page.locator(".answer-text")).to_contain_text("9,000")


def test_another_user_is_told_why_there_is_no_answer(page):
    ask(page, BONUS)
    expect(page.locator(".answer-text")).to_contain_text("9,000")
    switch_to(page, INTERN)
    expect(page.get_by_role("region", name="No answer")).to_contain_text(NOTHING_RELEVANT)
    expect(page.locator(".passage")).to_have_count(0)
    assert "9,000" not in page.content()


@pytest.mark.parametrize("answered", [True, False])
def test_a_switch_of_user_clears_the_page_before_any_reply(page, generator_may_run, answered):
    if answered:
        generator_may_run.set()
    ask(page, BONUS)
    expect(page.locator("mark" if answered else "#passage-1")).to_contain_text("9,000")
    page.route(STREAM, lambda _unanswered: None)
    switch_to(page, INTERN)
    assert "9,000" not in page.content()


@pytest.mark.parametrize(
    "move_on",
    [lambda page: switch_to(page, INTERN), lambda page: ask(page, LEAVE)],
    ids=["user", "question"],
)
def test_moving_on_aborts_the_earlier_request(page, generator_may_run, move_on):
    ask(page, BONUS)
    expect(page.locator("#passage-1")).to_contain_text(BONUS_QUOTE)
    with page.expect_event("requestfailed") as failed:
        move_on(page)
    assert failed.value.post_data_json["question"] == BONUS
    assert RECRUITER.user in failed.value.headers["x-rag-principal"]

    generator_may_run.set()
    expect(page.locator(".timings")).to_be_visible()
    assert "9,000" not in page.locator(".answer").inner_text()
    expect(page.get_by_role("alert")).to_be_empty()


def test_a_change_of_mode_or_k_asks_again(page):
    ask(page, LEAVE)
    expect(page.locator(".answer-text")).to_contain_text("20 weeks")
    expect(page.locator(".sources")).to_have_count(0)
    page.get_by_role("radio", name="RAG-Token").check()
    expect(page.get_by_role("link", name="20 weeks, from passage 1")).to_be_visible()
    page.get_by_label("Passages (k)").select_option("3")
    expect(page.locator(".passage")).to_have_count(3)


def test_a_quote_after_emoji_and_markup_is_highlighted_exactly(page):
    switch_to(page, TRAVELLER)
    page.get_by_role("radio", name="A few words").check()
    ask(page, FERRY)
    expect(page.locator("mark")).to_have_count(1)
    assert page.locator("mark").text_content() == "The ferry leaves at noon."
    cited = page.locator(".cited")
    expect(cited.get_by_role("heading")).to_have_text(FERRY_PAGE.title)
    expect(cited.locator("code")).to_have_text(FERRY_PAGE.id)
    assert cited.locator(".passage-text").text_content() == FERRY_PAGE.text.split("\n\n")[1]
    expect(page.locator("main img, main script")).to_have_count(0)


def test_quotes_find_their_passage_and_overlapping_ones_are_joined(page):
    text = "😀 One. Two. Three. Four. Five."
    earlier, other, later = passage("a", text), passage("b", text, 100), passage("a", text, 100)
    quotes = ["Five.", "Two. Three.", "One. Two.", "Two."]
    citations = [citation(later, quote, page=7) for quote in quotes]
    answer_with(page, "Two", citations=citations, passages=[earlier, other, later])

    expect(page.locator("mark")).to_have_count(2)
    assert page.locator("#passage-3 mark").all_text_contents() == ["One. Two. Three.", "Five."]
    assert page.locator("#passage-3 .passage-text").text_content() == text
    expect(page.locator(".citations li").first).to_contain_text("page 7")
    page.locator(".citations a").first.click()
    expect(page.locator("#passage-3")).to_be_focused()


def test_each_span_names_its_source_in_words(page):
    passages = [passage("north", "Bergen"), passage("south", "Lisbon")]
    spans = [Span(0, 8, 1, 0.8), Span(9, 19, 0, 0.6)]
    answer_with(page, "🌍 Lisbon and Bergen", passages=passages, spans=spans)

    sources = ["🌍 Lisbon from 2 South80%", "and Bergen from 1 North60%"]
    expect(page.locator(".sources li")).to_have_text(sources)
    assert page.locator(".answer-text").text_content() == "🌍 Lisbon and Bergen"
    page.get_by_role("link", name="🌍 Lisbon, from passage 2").click()
    expect(page.locator("#passage-2")).to_be_focused()


def test_weights_and_alternatives_have_their_numbers(page):
    weights = [(0.87, 0.999), (0.09, 0.001), (0.03, None), (0.01, None)]
    passages = [passage("a", "Text.", 0, *pair) for pair in weights]
    others = [Alternative("Oslo", 0.25), Alternative("Porto", 0.0)]
    answer_with(page, "Bergen", passages=passages, alternatives=others, unread_mass=0.04)

    expect(page.locator(".prior .figure")).to_have_text(["87%", "9%", "3%", "1%"])
    expect(page.locator(".posterior")).to_contain_text([">99%", "<1%", "Not read", "Not read"])
    expect(page.locator(".passages")).to_contain_text("2 passages unread, with 4% of the prior")
    expect(page.locator(".alternatives li")).to_have_text(["Oslo25%", "Porto0%"])
    expect(page.locator(".timings")).to_have_text(re.compile(r"total1\.[23] s"))


def test_markup_in_an_answer_stays_text(page):
    source = passage("a", MARKUP)
    answer_with(
        page,
        MARKUP,
        passages=[source],
        citations=[citation(source, MARKUP)],
        spans=[Span(0, len(MARKUP), 0, 1.0)],
        alternatives=[Alternative(MARKUP, 0.1)],
    )
    for place in (".answer-text", "blockquote", "mark", "#result q", ".alternatives", "#status"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator("main img, main script")).to_have_count(0)
