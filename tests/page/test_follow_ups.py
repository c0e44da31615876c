"""Sentences, follow-ups, a second hop and written questions."""

from playwright.sync_api import expect

from rag_opensearch.types import Sentence, Span
from tests.support.harder import BIRTHPLACE, BRIDGE, EARLIER, FOLLOW_UP
from tests.support.page import (
    BONUS_QUOTE,
    INTERN,
    LEAVE,
    MARKUP,
    OVERFLOW,
    STREAM,
    answer_with,
    ask,
    citation,
    passage,
    switch_to,
)


def history_sent(page, action):
    with page.expect_request(STREAM) as sent:
        action()
    return [turn["question"] for turn in sent.value.post_data_json["history"]]


def test_a_follow_up_is_a_choice_and_goes_with_its_reader(page):
    box = page.get_by_role("checkbox", name="Follow up on")
    page.get_by_label("Passages (k)").select_option("1")
    expect(box).to_be_hidden()
    ask(page, LEAVE)
    expect(box).to_be_visible()
    assert history_sent(page, lambda: ask(page, EARLIER)) == []

    page.get_by_role("checkbox", name=f"Follow up on {EARLIER}").check()
    assert history_sent(page, lambda: ask(page, FOLLOW_UP)) == [EARLIER]
    expect(page.locator(".answer-text")).to_contain_text("9,000")
    expect(page.locator(".rewritten")).to_contain_text("signing bonus")
    expect(box).not_to_be_checked()
    assert history_sent(page, page.get_by_role("radio", name="Fusion").check) == [EARLIER]
    expect(page.locator(".passages")).to_contain_text("read together")

    assert history_sent(page, lambda: switch_to(page, INTERN)) == []
    expect(page.get_by_role("status")).to_contain_text("No answer")
    expect(box).to_be_hidden()
    expect(page.locator("#last-question")).to_be_empty()


def test_a_second_hop_shows_the_quote_that_led_to_it(page):
    page.get_by_label("Passages (k)").select_option("1")
    page.get_by_role("checkbox", name="Search again").check()
    page.get_by_role("radio", name="A few words").check()
    ask(page, BIRTHPLACE)
    expect(page.locator(".answer-text")).to_have_text("Tromsø")
    bridge = page.locator(".citations li").last
    expect(bridge).to_have_text(f"{BRIDGE}Heron gauge, which led to a second search")
    expect(page.locator(".passage code")).to_have_text(["marwick"])


def test_a_sentences_marker_leads_to_its_source(page):
    page.get_by_label("Passages (k)").select_option("1")
    page.get_by_role("radio", name="Sentences").check()
    ask(page, LEAVE)
    expect(page.locator(".answer-text")).to_contain_text("20 weeks on full pay.")
    page.get_by_role("link", name="Quote 1").first.click()
    expect(page.locator("#quote-1")).to_be_focused()
    expect(page.locator("#quote-1")).to_contain_text("Leave")


def test_markers_spans_and_a_vote_stay_text_and_fit_a_phone(visit, demo_url):
    page = visit(demo_url, viewport={"width": 320, "height": 568}, is_mobile=True)
    source = passage("a", "One. Two.")
    answer_with(
        page,
        text := f"😀 One. {MARKUP}",
        passages=[source],
        citations=[citation(source, "One."), citation(source, "Two.")],
        sentences=[Sentence(0, 6, [0, 1]), Sentence(7, len(text), [])],
        spans=[Span(2, 5, 0, 1.0), Span(7, 11, 0, 1.0)],
        method="vote",
        rewritten=MARKUP + "W" * 200,
    )
    expect(page.locator(".answer-text")).to_have_text(f"😀 One. [1][2] {MARKUP} [no source]")
    expect(page.locator("[data-passage]")).to_have_text(["One", "<img"])
    expect(page.locator(".answer")).to_contain_text("the passages voted")
    for place in (".rewritten", "#last-question"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator("main img, main script")).to_have_count(0)
    assert page.evaluate(OVERFLOW) == 0


def test_a_written_question_has_its_quote_and_goes_with_its_reader(page):
    page.get_by_role("radio", name="Write a question").check()
    page.get_by_role("textbox", name="Its answer").fill("9,000 euros")
    page.get_by_role("button", name="Write").click()
    expect(page.locator(".answer-text")).to_contain_text("signing bonus")
    expect(page.locator("mark")).to_have_text(BONUS_QUOTE)
    switch_to(page, INTERN)
    expect(page.get_by_role("region", name="No question")).to_be_visible()
    expect(page.locator("#result")).not_to_contain_text("bonus")
