"""Chromium, driving the page against the real service."""

import shutil
import threading
import uuid
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from rag_opensearch import Chunking, Rag, read_documents
from rag_opensearch.cli.demo import HANDBOOK
from rag_opensearch.server import Demo
from tests.support import page as support
from tests.support.harder import CHAIN
from tests.support.serving import running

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


@pytest.fixture(scope="package")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.fail("No `chromium` is on PATH. On Debian: apt-get install chromium", pytrace=False)
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)


@pytest.fixture(scope="package")
def rag(opensearch_url):
    name, short = f"test-{uuid.uuid4().hex[:12]}", Chunking(size=100)
    with Rag(name, url=opensearch_url, generator="google/flan-t5-small", chunking=short) as rag:
        oddities = [support.FERRY_PAGE, support.ARABIC_PAGE, support.UNBROKEN_PAGE]
        rag.ingest([*read_documents([HANDBOOK]), *oddities, *CHAIN])
        yield rag
        rag.drop()


@pytest.fixture(scope="package")
def demo_url(rag):
    users = [support.RECRUITER, support.INTERN, support.TRAVELLER]
    with running(rag, demo=Demo(users, [support.BONUS, support.LEAVE])) as url:
        yield url


@contextmanager
def watched(browser, url, failures, **options):
    """A new tab. Any error in it, or request beyond `url`, fails the test.

    Chromium itself logs each failed request. `failures` has words of those that are expected.
    """
    errors, requests = [], []
    with browser.new_context(**options) as context:
        context.add_init_script(REPORT_VIOLATIONS)
        page = context.new_page()
        page.on("console", lambda entry: entry.type == "error" and errors.append(entry.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        yield page
    assert [error for error in errors if not any(words in error for words in failures)] == []
    assert [each for each in requests if not each.startswith(f"{url}/")] == []


@pytest.fixture
def tab(browser):
    """Opens a watched tab that has not gone anywhere yet."""
    with ExitStack() as stack:
        yield lambda url, failures=(), **options: stack.enter_context(
            watched(browser, url, failures, **options)
        )


@pytest.fixture
def visit(tab):
    def opened(url, failures=(), **options):
        page = tab(url, failures, **options)
        page.goto(f"{url}/")
        return page

    return opened


@pytest.fixture
def page(visit, demo_url):
    """The demo, as the recruiter."""
    return visit(demo_url)


@pytest.fixture
def generator_may_run(rag, monkeypatch):
    """The real generator waits until this event is set."""
    allowed, settle = threading.Event(), rag.settle

    def waiting(pending):
        allowed.wait()
        settle(pending)

    monkeypatch.setattr(rag, "settle", waiting)
    yield allowed
    allowed.set()
