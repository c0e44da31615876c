"""What all readers share: the outline that they build, and the process that they run in."""

import os
import signal
import threading

import psutil
import pytest

from rag_opensearch import Acl, Document, Limits, Place, RagError, read_documents
from rag_opensearch.formats.blocks import Paragraph, with_guessed_headings
from rag_opensearch.formats.parsed import Outline
from rag_opensearch.ingest.chunking import cut
from rag_opensearch.ingest.validation import validated
from rag_opensearch.types import context, place_at

PUBLIC = Acl(public=True)


def test_each_piece_of_an_outline_has_its_page_and_headings_and_no_passage_two_sections():
    outline = Outline()
    outline.page(1)
    outline.heading(1, "Handbook")
    outline.heading(2, "Leave")
    outline.paragraph("It  lasts\n26")
    outline.page(2)
    outline.run_on("weeks.")
    outline.heading(2, "Pay")
    outline.row(["Grade", "Note", "Salary"], ["A", "", "10", "extra"])
    found = outline.extracted()
    document = validated(Document("d", found.text, acl=PUBLIC, places=found.places))
    passages = [found.text[a:b].strip() for a, b in cut(document, lambda _, text: [(0, len(text))])]
    assert passages == [
        "Handbook\n\nLeave\n\nIt lasts 26 weeks.",
        "Pay\n\nGrade: A; Salary: 10; extra",
    ]
    places = [place_at(found.places, found.text.index(word)) for word in ("26", "weeks", "Grade")]
    assert [(each.page, context("Handbook", each)) for each in places] == [
        (1, "Handbook > Leave"),
        (2, "Handbook > Leave"),
        (2, "Handbook > Pay"),
    ]


@pytest.mark.parametrize(
    "places",
    ["page 1", [Place(2), Place(1)], [Place(99)], [Place(0, page=0)], [Place(0, heading=1)]],
)
def test_places_that_cannot_be_are_refused(places):
    with pytest.raises(RagError, match="lace"):
        validated(Document("d", "Text.", acl=PUBLIC, places=places))


@pytest.fixture
def stuck(tmp_path):
    """A pipe that is named outright is read, and its reader waits for ever."""
    os.mkfifo(tmp_path / "stuck.txt")
    (tmp_path / "good.txt").write_text("Text.")
    return [tmp_path / "stuck.txt", tmp_path / "good.txt"]


def readers():
    return [each for each in psutil.Process().children() if "formats.child" in str(each.cmdline())]


def test_a_reader_that_hangs_costs_only_its_file(stuck):
    failure, document = read_documents(stuck, PUBLIC, limits=Limits(seconds=3))
    assert ("over 3 s" in failure.message, document.text) == (True, "Text.")
    assert readers() == []


def test_a_reader_that_crashes_costs_only_its_file(stuck):
    def crash():
        with stuck[0].open("wb"):  # It returns once the reader has the pipe open.
            (reader,) = readers()
            reader.send_signal(signal.SIGSEGV)

    threading.Thread(target=crash).start()
    failure, document = read_documents(stuck, PUBLIC)
    assert ("crashed the reader" in failure.message, document.text) == (True, "Text.")


def test_a_reader_that_outgrows_its_memory_costs_only_its_file(stuck):
    with (large := stuck[1].with_name("large.txt")).open("wb") as file:
        file.truncate(190_000_000)
    limits = Limits(memory_megabytes=150)
    failure, document = read_documents([large, stuck[1]], PUBLIC, limits=limits)
    assert ("150 MB of memory" in failure.message, document.text) == (True, "Text.")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_settles_a_text_files_encoding(tmp_path, encoding):
    (tmp_path / "a.txt").write_text("Café.", encoding)
    (document,) = read_documents([tmp_path], PUBLIC, encoding="cp1252")
    assert document.text == "Café."


@pytest.mark.parametrize(("length", "level"), [(100, None), (30_000, 1)])
def test_a_styled_heading_does_not_claim_a_long_unstyled_rest(length, level):
    body = Paragraph("w" * length)
    blocks = [Paragraph("Leave", 1), body, Paragraph("PAY"), body, Paragraph("TRAVEL"), body]
    assert [each.level for each in with_guessed_headings(blocks)[::2]] == [1, level, level]
