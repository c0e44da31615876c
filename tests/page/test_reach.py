"""By keyboard, on a phone, in the dark and behind a proxy."""

from playwright.sync_api import expect

from rag_opensearch.types import Alternative, Span
from tests.support.page import (
    ARABIC_PAGE,
    BONUS,
    FERRY,
    LEAVE,
    OVERFLOW,
    TRAVELLER,
    UNBROKEN_PAGE,
    answer_with,
    ask,
    citation,
    passage,
    switch_to,
)

# A radio button is transparent, and its label shows the focus.
FOCUS_IS_OUTLINED = """() => {
  const focused = document.activeElement;
  return getComputedStyle(focused.closest("label") ?? focused).outlineStyle === "solid";
}"""


def test_the_keyboard_reaches_everything_and_shows_where_it_is(page):
    def press(key, role, name):
        page.keyboard.press(key)
        expect(page.get_by_role(role, name=name).first).to_be_focused()
        assert page.evaluate(FOCUS_IS_OUTLINED), name

    expect(page.get_by_role("textbox", name="Question")).to_be_focused()
    page.keyboard.type(BONUS)
    page.keyboard.press("Enter")
    expect(page.locator(".answer-text")).to_contain_text("9,000")
    press("Shift+Tab", "radio", "recruiter")
    press("ArrowRight", "radio", "intern")
    expect(page.get_by_role("status")).to_contain_text("No answer")
    press("Tab", "textbox", "Question")
    press("Tab", "button", "Ask")
    press("Tab", "radio", "Answer")
    press("Tab", "radio", "RAG-Sequence")
    press("ArrowRight", "radio", "RAG-Token")
    press("Tab", "radio", "Automatic")
    press("Tab", "combobox", "Passages (k)")
    press("Tab", "checkbox", "Search again")
    press("Tab", "button", BONUS)
    press("Tab", "button", LEAVE)
    page.keyboard.press("Space")
    expect(page.locator(".answer-text")).to_contain_text("20 weeks")
    press("Tab", "link", "from passage 1")
    page.keyboard.press("Enter")
    expect(page.locator("#passage-1")).to_be_focused()
    for whole in page.locator(".passage summary").all():
        page.keyboard.press("Tab")
        expect(whole).to_be_focused()
    press("Tab", "link", "API reference")


def test_a_narrow_phone_never_scrolls_sideways(visit, demo_url):
    page = visit(demo_url, viewport={"width": 320, "height": 568}, is_mobile=True, has_touch=True)
    switch_to(page, TRAVELLER)
    page.get_by_label("Passages (k)").select_option("20")
    ask(page, FERRY)
    expect(page.locator(".answer-text")).to_be_in_viewport()
    expect(page.get_by_role("heading", name=UNBROKEN_PAGE.title)).to_be_visible()
    expect(page.get_by_text(ARABIC_PAGE.text)).to_have_css("direction", "rtl")
    assert page.evaluate(OVERFLOW) == 0

    word = "W" * 300
    source = passage(word, word)
    answer_with(
        page,
        word,
        passages=[source],
        citations=[citation(source, word)],
        spans=[Span(0, len(word), 0, 1.0)],
        alternatives=[Alternative(word, 0.1)],
    )
    expect(page.locator(".answer-text")).to_have_text(word)
    assert page.evaluate(OVERFLOW) == 0


def test_the_colours_follow_the_system(page):
    def lightness(selector, name):
        colour = page.locator(selector).evaluate(f"node => getComputedStyle(node).{name}")
        return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) / 765

    assert lightness("h1", "color") < 0.2 < 0.9 < lightness("html", "backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert lightness("html", "backgroundColor") < 0.2 < 0.9 < lightness("h1", "color")


def test_the_page_works_under_a_path_prefix(tab, demo_url):
    prefixed = f"{demo_url}/tools/rag"

    def proxy(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace(prefixed, demo_url)))

    page = tab(prefixed)
    page.route(f"{prefixed}/**", proxy)
    page.goto(f"{prefixed}/")
    ask(page, LEAVE)
    expect(page.locator(".answer-text")).to_contain_text("20 weeks")
    with page.expect_response(f"{prefixed}/openapi.json") as reference:
        page.get_by_role("link", name="API reference").click()
    assert "/v1/ask/stream" in reference.value.json()["paths"]
