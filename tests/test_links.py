"""Which values become links and dates."""

from datetime import date, datetime

import pytest

from rag_opensearch.errors import InputError
from rag_opensearch.links import read_date, web_link


@pytest.mark.parametrize(
    ("value", "link"),
    [
        ("https://wiki.example/a?b=1#c", "https://wiki.example/a?b=1#c"),
        (" HTTP://wiki:8080/Zürich \n", "http://wiki:8080/Zürich"),
        (
            "https://wiki.example/Shared Documents/<a>",
            "https://wiki.example/Shared%20Documents/%3Ca%3E",
        ),
        ("https://ann:p@ss@wiki.example/@bo", "https://wiki.example/@bo"),
        ("https://[::1]/a%20b", "https://[::1]/a%20b"),
    ],
)
def test_a_web_address_is_a_link_without_its_password(value, link):
    assert web_link(value) == web_link(link) == link


@pytest.mark.parametrize(
    "value",
    [
        *("javascript:alert(1)", "javascript://wiki.example/%0aalert(1)", "data:text/html,a"),
        *("file:///etc/hosts", "//wiki.example", "wiki.example/a", "/a", "https://", "https:///a"),
        *("https://a.example/\x1b]8;;", "https://a.example/\nb", "https://a.example/\u202egpj"),
        *("https://a.example\\@b.example", "https://ann:pa/ss@a.example", "https://[a"),
        *("https://a.example/" + "a" * 5000, "https://a.example/\ud800", "", None, 7, ["http://a"]),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_anything_else_is_none(value):
    assert web_link(value) is None


@pytest.mark.parametrize(
    "value",
    [
        *(date(2025, 3, 14), datetime(2025, 3, 14, 23, 59), "2025-03-14", " 2025/3/14 ", 20250314),
        *(
            "2025-03-14T23:30:00-08:00",
            "2025-03-14 09:00:00 +0100",
            "2025-03-14T09:00:00.123456789Z",
        ),
        *("14/03/2025", "3/14/2025 9:05 AM", "14.03.2025", "3/14/25", "14-Mar-25", "2025年3月14日"),
        *("14 March 2025", "March 14th, 2025 at 5pm", "Fri, 14 Mar 2025 09:00:00 GMT"),
        *("Friday, March 14, 2025", "14. März 2025", "14\N{NO-BREAK SPACE}mars 2025"),
        *(1741950000, 1741950000.5, 1741950000123, "1741950000123", 1741950000123456789),
    ],
)
def test_a_date_is_read_however_it_is_written(value):
    assert read_date(value) == "2025-03-14"


@pytest.mark.parametrize(
    "value",
    [
        *("yesterday", "March 2025", "14 March", 2025, 45730, 0, True, "2025-02-30", 202503141015),
        *("1 March 2025 to 14 March 2025", "before 14 March 2025", ["2025-03-14"], float("nan")),
    ],
)
def test_what_is_not_one_day_is_refused(value):
    with pytest.raises(InputError, match="Write it as in"):
        read_date(value)


def test_an_ambiguous_date_needs_a_format():
    with pytest.raises(InputError, match="may be 2025-03-04 or 2025-04-03"):
        read_date("03/04/2025")
    assert read_date("03/04/2025", ["strict_date_optional_time", "dd/MM/yyyy"]) == "2025-04-03"
    assert read_date("03/04/25T10:15", ["MM/dd/yy'T'HH:mm"]) == "2025-03-04"
    with pytest.raises(InputError, match="ambiguous"):
        read_date("03/04/2025", ["dd/MM/yyyy", "MM/dd/yyyy"])
