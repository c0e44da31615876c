"""An index, and an endpoint that writes about it a sentence at a time."""

import uuid
from contextlib import contextmanager

from rag_opensearch import Acl, Document, Endpoint, Rag
from tests.support.endpoint import Held, completion, mocked

HOW = "How do I claim travel expenses?"
FIRST = "To claim travel expenses, fill in the travel form."
SECOND = "Your manager signs the travel form within 5 days."
PAID = "Payroll pays refunds on the 25th of each month."
TEXTS = {
    "travel": f"{FIRST} {SECOND}",
    "refunds": PAID,
    "hr-travel": "Directors claim travel expenses without a form. Payroll pays their refunds.",
}
# With these, the first search finds only `travel`.
NARROW = {"k": 1, "retrieval": "bm25"}
PATIENCE = 60


@contextmanager
def travel_index(url):
    with Rag(f"test-{uuid.uuid4().hex[:12]}", url=url) as rag:
        rag.ingest(
            Document(name, text, acl=Acl(["group:hr" if name.startswith("hr") else "group:staff"]))
            for name, text in TEXTS.items()
        )
        yield rag.index
        rag.drop()


def writer(*drafts):
    """Gives these replies to the streamed requests, in turn. A text is sent without a pause."""
    waiting = list(drafts)

    def reply(request):
        if not request.json.get("stream"):
            return completion("fill in the travel form")
        draft = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        return draft(request) if callable(draft) else completion(draft)

    return reply


@contextmanager
def writing(url, index, reply, **settings):
    """A `Rag` whose endpoint replies so, and checks too."""
    with mocked(reply) as mock:
        endpoint = Endpoint(mock.url, "small", **settings)
        with Rag(index, url=url, reranker="none", checker="none", endpoint=endpoint) as rag:
            yield rag, mock


def busy(request):
    request.wfile.write(b"HTTP/1.1 429 Busy\r\nretry-after: 600\r\ncontent-length: 0\r\n\r\n")


class Breaking(Held):
    """It hangs up when it is let go on."""

    def _hold(self, request):
        super()._hold(request)
        raise ConnectionError
