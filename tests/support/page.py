"""Chromium, and documents, users and made-up replies for the page's tests."""

import json
from contextlib import contextmanager
from dataclasses import asdict

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from rag_opensearch import Acl, Document, Principal
from rag_opensearch.types import Answer, Citation, Hit, WeighedPassage
from tests.support.browser import fetched, installed

STREAM = "**/v1/ask/stream"
BONUS = "How large is the signing bonus for a senior engineer?"
BONUS_QUOTE = "The signing bonus for a senior engineer is 9,000 euros."
LEAVE = "How long is parental leave?"
FERRY = "When does the ferry leave?"
MARKUP = '<img src=x onerror="document.title=1"><script>alert(1)</script>&amp;'
PHONE = {"viewport": {"width": 320, "height": 568}, "is_mobile": True, "has_touch": True}
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
COLOUR_RULES = ["color-contrast", "link-in-text-block"]
VIOLATIONS = """async (options) => (await axe.run(options)).violations.flatMap(
  ({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`))"""

RECRUITER = Principal("recruiter", ["staff", "hr"])
INTERN = Principal("intern", ["staff"])
TRAVELLER = Principal("Zoë 旅 🧳", ["équipe"], tenant="nord")

_TRAVELLERS = Acl(allow=["group:équipe"], tenant="nord")
FERRY_PAGE = Document(
    id=f"ferry {MARKUP}",
    title=f"Ferry {MARKUP}",
    # Two passages, so that the quote's own does not start at 0.
    text="Gulls 🐦 nest on the pier. " * 10
    + f"\n\nSee {MARKUP} here. Welcome 😀👩‍👩‍👧 aboard. The ferry leaves at noon. Bring a coat.",
    acl=_TRAVELLERS,
)
ARABIC_PAGE = Document(
    id="arabic", title="العبّارة", text="تغادر العبّارة عند الظهر. أحضر معطفًا.", acl=_TRAVELLERS
)
UNBROKEN_PAGE = Document(id="i" * 300, title="T" * 300, text="w" * 600, acl=_TRAVELLERS)

QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (e) => console.error("CSP: " + e.violatedDirective))
"""


@contextmanager
def chromium():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=installed() or fetched(), args=QUIET_BROWSER
        )


@contextmanager
def watched(browser, url, failures, provider=None, **options):
    """A new tab. Any error in it, or request beyond `url` and `provider`, fails the test.

    Chromium itself logs each failed request. `failures` has words of those that are expected.
    """
    errors, requests = [], []

    def note(seen, what):
        # The provider's own pages are not ours to judge.
        if not (provider and page.url.startswith(provider)):
            seen.append(what)

    with browser.new_context(**options) as context:
        context.add_init_script(REPORT_VIOLATIONS)
        page = context.new_page()
        page.on("console", lambda entry: entry.type == "error" and note(errors, entry.text))
        page.on("pageerror", lambda error: note(errors, str(error)))
        page.on("request", lambda request: note(requests, request.url))
        yield page
    unexpected = [error for error in errors if not any(words in error for words in failures)]
    unexpected += [each for each in requests if not each.startswith((f"{url}/", f"{provider}/"))]
    assert not unexpected, unexpected


def ask(page, question):
    page.get_by_label("Question", exact=True).fill(question)
    page.keyboard.press("Enter")


def switch_to(page, principal):
    page.get_by_label("Ask as").select_option(f"{principal.user} ({', '.join(principal.groups)})")


def last(page):
    """The latest turn's reply, once it has come."""
    said = page.locator(".turn").last.locator(".said")
    expect(said).to_be_visible()
    return said


def choose(page, **options):
    """Turn on Details, and set its options by their names."""
    page.get_by_role("button", name="Details").click()
    for name, value in options.items():
        page.locator(f"[name={name}]").select_option(value)


def check_access(page):
    """Every rule of axe-core passes, those on colour in dark too, and nothing scrolls sideways."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(Axe().axe_script + ";null")
    for scheme, rules in [("dark", {"runOnly": COLOUR_RULES}), ("light", {})]:
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(VIOLATIONS, rules | {"resultTypes": ["violations"]}) == []
    assert page.evaluate(OVERFLOW) <= 0


def left_behind(page):
    """All that the next person at this tab could find."""
    values = "[...document.querySelectorAll('input')].map(each => each.value)"
    kept = f"JSON.stringify([{{...sessionStorage}}, {{...localStorage}}, location.href, {values}])"
    return page.content() + page.evaluate(kept)


def passage(doc_id, text, start=0, prior=0.5, posterior=0.5):
    hit = Hit(doc_id, "r1", doc_id.title(), text, start, start + len(text), 1.0, {})
    return WeighedPassage(hit, prior, posterior)


def citation(source, quote, page=None):
    hit = source.hit
    start = hit.start + hit.text.index(quote)
    return Citation(hit.doc_id, "r1", hit.title, quote, start, start + len(quote), 0.5, page)


def event(name, data):
    return f"event: {name}\ndata: {json.dumps(data)}\n\n"


def stream(page, *events):
    """Reply to every question with these events."""
    body = "".join(events)
    page.route(STREAM, lambda route: route.fulfill(content_type="text/event-stream", body=body))


def answer_with(page, text, **fields):
    """Ask, and get an answer that the models cannot be relied on to give."""
    answer = Answer(text, False, None, 0.5, timings={"total": 1.25}, **fields)
    stream(page, event("answer", asdict(answer)))
    ask(page, "Anything?")
    return last(page)
