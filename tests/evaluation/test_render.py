"""The HTML page, and how a report is written to a file."""

import os
import stat
from html.parser import HTMLParser

import pytest

from rag_opensearch.errors import InputError
from rag_opensearch.evaluation import (
    Question,
    check_destination,
    write_html,
)
from rag_opensearch.types import Answer, Hit
from tests.support.evaluation import LEAVE, run, said, scoring

pytestmark = pytest.mark.usefixtures("few_resamples")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_page_shows_each_part_of_a_miss_as_text(tmp_path):
    def markup(name):
        return f'</dd><script>"{name}"</script><img src=x>&amp;'

    names = ["question", "expected", "title", "quote", "answer", "reason", "id"]
    question, expected, title, quote, answer, reason, doc_id = map(markup, names)
    hit = Hit(doc_id, "1", title, quote, 0, 9, 1, {})
    report = run(
        (Question(question, (expected,)), [hit], Answer(None, True, reason, 0)),
        (Question("a\0\u202eb", ()), [hit], said(answer, hit)),
        (Question("answered well", ("20 weeks",)), [LEAVE], said("20 weeks")),
    )
    write_html(report, tmp_path / "page")
    page = Page(tmp_path / "page")
    assert {*map(markup, names), r"a\x00\u202eb"} <= set(page.texts)
    assert not {"script", "img", "link", "a"} & set(page.tags)
    assert "answered well" not in page.texts


def test_many_misses_are_all_there_in_groups(tmp_path):
    write_html(scoring([], total=230), tmp_path / "page")
    page = Page(tmp_path / "page")
    assert page.tags.count("article") == 230
    assert {"Generation: 230", "101 to 200", "201 to 230"} <= set(page.texts)


def test_a_report_replaces_a_file_whole_or_not_at_all_and_is_private(tmp_path, monkeypatch):
    def full_disk(_descriptor):
        raise OSError(28, "No space left on device")

    report, path = scoring([], total=1), tmp_path / "page"
    path.write_text("earlier")
    path.chmod(0o644)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        with pytest.raises(InputError, match="No space left"):
            write_html(report, path)
    assert (path.read_text(), [*tmp_path.iterdir()]) == ("earlier", [path])
    write_html(report, path)
    assert path.read_text().endswith("</html>\n")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("name", [".", "absent/page", "input/page", "x" * 300, "pipe", "input"])
def test_a_destination_that_cannot_be_written_is_refused(tmp_path, name):
    (tmp_path / "input").touch()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="Name a"):
        check_destination(tmp_path / name, [tmp_path / "input"])
