"""What is refused before it reaches a route."""

import json

import pytest

from rag_opensearch.server.settings import MAX_READ_BYTES
from tests.support.service import (
    INTERN,
    checked,
)

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize("path", ["/v1/ask", "/v1/ask/stream", "/v1/search"])
@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "Not valid JSON"),
        (b'{"question": ', 400, "Not valid JSON"),
        (b'{"question": "a", "question": "b"}', 400, "twice"),
        (b'{"question": "a", "k": NaN}', 400, "NaN"),
        (b'{"question": "caf\xe9"}', 400, "UTF-8"),
        (b"[" * 100_000, 400, "nested"),
        (b"[]", 422, "`body`"),
        (b"null", 422, "`body`"),
        (b"{}", 422, "`question`: Field required"),
        (b'{"question": " "}', 422, "empty"),
        (b'{"question": 7}', 422, "`question`"),
        (b'{"question": "\\ud800"}', 422, "nicode"),
        (b'{"question": "a", "\\ud800": 1}', 422, "unknown"),
        (json.dumps({"question": "a" * 2001}), 422, "limit is 2,000"),
        (b'{"question": "a", "k": 0}', 422, "`k`"),
        (b'{"question": "a", "k": true}', 422, "`k`"),
        (b'{"question": "a", "k": 51}', 422, "limit is 50"),
        (b'{"question": "a", "k": 1' + b"0" * 400 + b"}", 422, "`k`"),
        (b'{"question": "a", "retrieval": "fuzzy"}', 422, "hybrid"),
        (b'{"question": "a", "filters": {}}', 422, "`filters` is unknown"),
        (b'{"question": "a", "filter": {"script": {}}}', 422, "script"),
        (b" " * (MAX_READ_BYTES + 1), 413, "1,048,576 bytes"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_body_is_refused_with_its_cause(api, path, body, status, cause):
    assert cause in checked(api.client.post(path, headers=INTERN | JSON, content=body), status)


def test_a_body_of_unstated_length_is_cut_off_at_the_limit(api):
    chunks = (b" " * 65_536 for _ in range(MAX_READ_BYTES // 65_536 + 1))
    assert "limit" in checked(
        api.client.post("/v1/ask", headers=INTERN | JSON, content=chunks), 413
    )


def test_oversized_headers_are_refused(api):
    assert "headers" in api.get("/v1/me", INTERN | {"X-Padding": "a" * 1_500_000}, 413)


def test_unknown_routes_and_methods_say_where_to_look(api):
    assert "openapi.json" in api.get("/v1/nothing", status=404)
    assert "openapi.json" in api.get("/v1/ask", status=405)
    api.get("/page/..%2Fsettings.py", status=404)
