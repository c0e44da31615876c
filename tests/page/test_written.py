"""Sentences as they are written, and an endpoint that fails."""

from contextlib import ExitStack
from dataclasses import asdict

import pytest
from playwright.sync_api import expect

from rag_opensearch.server import Demo
from rag_opensearch.types import AnswerPart, Sentence
from tests.support.endpoint import Held
from tests.support.page import INTERN, MARKUP, answer_with, ask, citation, event, passage, stream
from tests.support.serving import running
from tests.support.written import (
    FIRST,
    HOW,
    PATIENCE,
    SECOND,
    TEXTS,
    Breaking,
    busy,
    travel_index,
    writer,
    writing,
)


@pytest.fixture(scope="module")
def index(opensearch_url):
    with travel_index(opensearch_url) as name:
        yield name


@pytest.fixture
def behind(opensearch_url, index, visit):
    """Opens the page of a service whose endpoint replies so."""
    with ExitStack() as stack:

        def opened(reply):
            rag, mock = stack.enter_context(writing(opensearch_url, index, reply))
            mock.verdict = None
            url = stack.enter_context(running(rag, demo=Demo([INTERN], [])))
            return visit(url, failures=["status of 503"])

        yield opened


def words(page):
    return page.locator(".answer-text").text_content()


def test_a_list_grows_item_by_item_with_its_sources(behind):
    held = Held(f"1. {FIRST}\n", f"2. It costs 77 euros a day.\n3. {SECOND}")
    page = behind(writer(held))
    ask(page, HOW)
    expect(page.locator(".writing .answer-text")).to_have_text(f"1. {FIRST} [1]")
    expect(page.locator("#quote-1")).to_contain_text("travel")
    expect(page.locator("#passage-1")).to_contain_text(SECOND)
    held.go_on.set()
    expect(page.locator(".answered")).to_be_visible()
    assert words(page) == f"1. {FIRST} [1]\n[…]\n3. {SECOND} [2]"


def test_a_new_question_stops_the_writing_and_a_failure_leaves_its_own_sentences(behind):
    page = behind(writer(held := Held(f"{FIRST} "), other := Breaking(f"{SECOND} ")))
    ask(page, HOW)
    expect(page.locator(".writing .answer-text")).to_contain_text(FIRST)
    ask(page, f"{HOW} ")
    expect(page.locator(".writing .answer-text")).to_contain_text(SECOND)
    other.go_on.set()
    expect(page.get_by_role("alert")).to_contain_text("endpoint failed the request")
    assert held.left.wait(PATIENCE)
    expect(page.locator(".unfinished h2")).to_have_text("Unfinished answer")
    assert words(page) == f"{SECOND} [1]"


@pytest.mark.parametrize("task", ["ask", "verify"])
def test_a_failing_endpoint_leaves_the_permitted_passages_to_read(behind, task):
    page = behind(busy)
    page.locator(f"[name=task][value={task}]").check()
    page.locator("#question").fill(HOW if task == "ask" else "Travel is free.")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("endpoint is over its rate")
    expect(page.locator(".found .passage-text")).to_have_text([TEXTS["travel"]])
    expect(page.locator(".answer")).to_have_count(0)


def test_a_models_words_stay_text_and_a_quote_keeps_its_number(behind):
    page, source = behind(None), passage("a", "One. Two.")
    one, two = citation(source, "One."), citation(source, "Two.")
    said = f"😀 {MARKUP} ![a](/a.png) [b](/b) http://127.0.0.1/c"
    parts = [
        AnswerPart(said, [one]),
        AnswerPart("\n[…]", []),
        AnswerPart("\n\nFrom the source:\nTwo. One.", [two, one]),
    ]
    stream(page, *(event("sentence", asdict(part)) for part in parts))
    ask(page, HOW)
    expect(page.get_by_role("alert")).to_contain_text("The connection was lost")
    assert words(page) == f"{said} [1]\n[…]\n\nFrom the source:\nTwo. One. [2][1]"
    expect(page.locator(".answer-text :not(span, a.marker)")).to_have_count(0)


def test_only_the_verdict_of_a_list_is_bold(behind):
    page, source = behind(None), passage("a", "One.")
    cited = {"citations": [citation(source, "One.")], "sentences": [Sentence(7, 11, [0])]}
    answer_with(page, "Yes.\n- One.", form="verdict", **cited)
    expect(page.locator(".answer-text strong")).to_have_text("Yes.")
    assert words(page) == "Yes.\n- One. [1]"
