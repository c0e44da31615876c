"""Documents, users and made-up replies for the page's tests."""

import json
from dataclasses import asdict

from rag_opensearch import Acl, Document, Principal
from rag_opensearch.types import Answer, Citation, Hit, WeighedPassage

STREAM = "**/v1/ask/stream"
BONUS = "How large is the signing bonus for a senior engineer?"
BONUS_QUOTE = "The signing bonus for a senior engineer is 9,000 euros."
LEAVE = "How long is parental leave?"
FERRY = "When does the ferry leave?"
MARKUP = '<img src=x onerror="document.title=1"><script>alert(1)</script>&amp;'
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"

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


def ask(page, question):
    page.get_by_label("Question", exact=True).fill(question)
    page.keyboard.press("Enter")


def switch_to(page, principal):
    page.get_by_role("radio", name=principal.user).check()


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
