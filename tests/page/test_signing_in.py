"""Outside the demo, a token says who is asking."""

import os
import time

import jwt
import pytest
from playwright.sync_api import expect

from rag_opensearch.server import ServiceSettings
from tests.support.page import BONUS, MARKUP, STREAM, ask
from tests.support.serving import running

SECRET, ISSUER, AUDIENCE = "s" * 64, "https://login.example", "rag"


def token(user="u42", lifetime=3600):
    claims = {"sub": user, "groups": ["hr"], "iss": ISSUER, "aud": AUDIENCE}
    return jwt.encode({**claims, "exp": int(time.time()) + lifetime}, SECRET)


@pytest.fixture(scope="module")
def url(rag):
    settings = ServiceSettings(
        jwt_secret=SECRET, jwt_issuer=ISSUER, jwt_audience=AUDIENCE, audit_log=os.devnull
    )
    with running(rag, settings) as url:
        yield url


@pytest.fixture
def page(visit, url):
    return visit(url, failures=["status of 401"])


def sign_in(page, text):
    expect(page.get_by_label("Bearer token")).to_be_focused()
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")


def test_a_pasted_token_is_used_until_signing_out(page):
    sign_in(page, f" Bearer {token()} ")
    expect(page.get_by_role("banner")).to_contain_text("Signed in as u42 hr")
    expect(page.get_by_role("group", name="Ask as")).to_be_hidden()
    ask(page, BONUS)
    expect(page.locator(".answer-text")).to_contain_text("9,000")

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Bearer token")).to_be_focused()
    assert "9,000" not in page.content()
    assert "u42" not in page.content()
    expect(page.locator("#last-question")).to_be_empty()
    assert page.locator("#question").input_value() == page.locator("#token").input_value() == ""


def test_a_token_is_kept_in_memory_only(page, url):
    sign_in(page, token())
    expect(page.get_by_label("Question", exact=True)).to_be_focused()
    assert page.context.storage_state(indexed_db=True) == {"cookies": [], "origins": []}
    assert page.evaluate("sessionStorage.length") == 0
    assert page.url == f"{url}/"
    page.reload()
    expect(page.get_by_label("Bearer token")).to_be_visible()


def test_a_bad_token_is_explained(page):
    for text, words in [(token(lifetime=-60), "has expired"), ("eyJ…", "That is not a token")]:
        sign_in(page, text)
        expect(page.get_by_role("alert")).to_contain_text(words)
        expect(page.get_by_label("Question", exact=True)).to_be_hidden()


def test_a_token_that_expires_is_asked_for_again(page):
    sign_in(page, token())
    expired = {"authorization": f"Bearer {token(lifetime=-60)}"}
    page.route(STREAM, lambda route: route.continue_(headers=route.request.headers | expired))
    ask(page, BONUS)
    expect(page.get_by_role("alert")).to_contain_text("has expired")
    expect(page.get_by_label("Bearer token")).to_be_focused()


def test_a_proxy_that_adds_the_token_signs_the_user_in(visit, url):
    page = visit(url, extra_http_headers={"Authorization": f"Bearer {token(MARKUP)}"})
    expect(page.get_by_role("banner")).to_contain_text(f"Signed in as {MARKUP}")
    expect(page.get_by_label("Bearer token")).to_be_hidden()
    expect(page.get_by_role("button", name="Sign out")).to_be_hidden()
    ask(page, BONUS)
    expect(page.locator(".answer-text")).to_contain_text("9,000")
