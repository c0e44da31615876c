"""Links and dates, from files, rows and `Document`s to what a reader gets."""

import json
from datetime import date, datetime

import docx
import openpyxl
import pytest

from rag_opensearch import UNRESTRICTED, Acl, Chunking, Columns, Document, IngestError
from rag_opensearch.errors import InputError
from rag_opensearch.ingest.chunking import Embedder
from rag_opensearch.ingest.files import read_documents
from tests.support.files import parse_in_process, write

PUBLIC = Acl(public=True)
LINK, DAY = "https://wiki.example/leave", "2025-03-14"
FILLER = "Leave is agreed with the team.\n\n" * 60
PAGE = "<html><head>{}</head><body><p>Leave lasts 26 weeks.</p>{}</body></html>"
LINKED_DATA = {"@graph": [{"url": "https://publisher.example"}, {"dateModified": DAY}]}


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    parse_in_process(monkeypatch)


def read(path, notices, **options):
    documents = read_documents([path], PUBLIC, notify=notices.append, **options)
    return [(each.url, each.updated) for each in documents]


@pytest.mark.parametrize(
    ("name", "content", "url", "updated"),
    [
        ("a.md", f"---\nurl: {LINK}\ndate: 2020-01-01\nupdated: {DAY}\n---\nText.", LINK, DAY),
        ("a.md", f"+++\r\nlastmod = {DAY}T09:00:00Z\r\nurl = '/leave/'\r\n+++\r\nText.", None, DAY),
        ("a.md", "---\npublished: true\nlast_update:\n  date: 3/14/2025\n---\nText.", None, DAY),
        ("a.md", "---\ndate: 2020-01-01\n---\n**Last updated:** 14 March 2025 by Ann", None, DAY),
        ("a.md", "---\nurl: javascript:alert(1)\n---\nText.", None, None),
        ("a.txt", "Version 3 | Effective from March 14, 2025\n\nText.", None, DAY),
        ("a.txt", f"{FILLER}Stand: 14.03.2025", None, DAY),
        ("a.txt", f"{FILLER}Updated: {DAY}\n\n{FILLER}", None, None),
        ("a.txt", "Updated prices apply from 14 March 2025.\nDate: 14 March 2025", None, None),
        ("a.html", PAGE.format(f'<link rel="canonical" href="{LINK}">', ""), LINK, None),
        (
            "a.html",
            PAGE.format(f"<meta property=article:modified_time content={DAY}>", ""),
            None,
            DAY,
        ),
        (
            "a.html",
            PAGE.format("", f"<time itemprop=dateModified datetime={DAY}></time>"),
            None,
            DAY,
        ),
        (
            "a.html",
            PAGE.format(
                f'<script type="application/ld+json">{json.dumps(LINKED_DATA)}</script>', ""
            ),
            None,
            DAY,
        ),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_file_states_its_link_and_date(tmp_path, notices, name, content, url, updated):
    assert read(write(tmp_path / name, content), notices) == [(url, updated)]
    assert not notices


def test_an_unclear_date_costs_only_the_date(tmp_path, notices):
    file = write(tmp_path / "a.md", "---\ndate: 2020-01-01\nupdated: 03/04/2025\n---\nText.")
    assert read(file, notices) == [(None, None)]
    assert "'03/04/2025' is ambiguous" in notices[0]


def test_the_time_that_a_file_was_saved_is_no_date(tmp_path, notices):
    file = docx.Document()
    file.add_paragraph("Leave lasts 26 weeks.")
    file.save(tmp_path / "a.docx")
    file.add_paragraph("Last revised 14 March 2025")
    file.save(tmp_path / "b.docx")
    assert read(tmp_path, notices) == [(None, None), (None, DAY)]


def test_a_base_url_links_each_file_by_its_path(tmp_path, notices):
    file = write(tmp_path / "HR #1" / "Zürich 50%?.txt", "Text.")
    write(tmp_path / "own.md", f"---\ncanonical_url: {LINK}\n---\nText.")
    name = "Z%C3%BCrich%2050%25%3F.txt"
    assert read(tmp_path, notices, base_url="https://ann:secret@files.example/docs/?web=1") == [
        (f"https://files.example/docs/HR%20%231/{name}?web=1", None),
        (LINK, None),
    ]
    assert read(file, notices, base_url="http://files") == [(f"http://files/{name}", None)]
    with pytest.raises(InputError, match="--base-url must be an http"):
        read(file, notices, base_url="files.example/docs")


def test_rows_keep_their_metadata_and_lose_only_a_bad_value(tmp_path, notices):
    rows = [
        {"id": 1, "text": "A.", "url": LINK, "Updated": 1741950000, "page": {"link": f"{LINK}/2"}},
        {"id": 2, "text": "B.", "url": "ftp://ann:secret@files", "updated": "03/04/2025"},
        {"id": 3, "text": "C.", "updated": True},
    ]
    file = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    assert read(file, notices) == [(LINK, DAY), (None, None), (None, None)]
    assert "a.jsonl:2: 'url' is not an http" in notices[1]
    assert "is ambiguous" in notices[2]
    assert notices[2].endswith("without their date: 2.")
    assert "secret" not in str(notices)
    first, *_ = read_documents([file], PUBLIC, columns=Columns(url="page.link"))
    assert (first.url, [*first.metadata]) == (f"{LINK}/2", ["url", "Updated", "page"])


def test_named_columns_are_no_part_of_the_text(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Topic", "Link", "Changed"])
    book.active.append(["Leave", LINK, datetime(2025, 3, 14, 9, 30)])
    book.save(tmp_path / "a.xlsx")
    write(tmp_path / "b.csv", f"Topic;Link;Changed\nLeave;{LINK};14.03.2025\n")
    found = read_documents([tmp_path], PUBLIC, columns=Columns(url="link", updated="changed"))
    assert [(d.text, d.url, d.updated) for d in found] == [("Topic: Leave", LINK, DAY)] * 2


def test_they_reach_hits_citations_and_the_text_and_outlast_a_reindex(rag):
    text = "Parental leave lasts 26 weeks."
    with pytest.raises(IngestError, match=r"'unclear'.* is ambiguous"):
        rag.ingest(
            [
                Document("leave", text, acl=PUBLIC, url=LINK, updated=date(2025, 3, 14)),
                Document("script", "Lunch is at noon.", acl=PUBLIC, url="javascript:alert(1)"),
                Document("unclear", "Desks are shared.", acl=PUBLIC, updated="03/04/2025"),
            ]
        )
    assert rag.text("script", UNRESTRICTED).url is None
    rag.reindex(chunking=Chunking("words", 50))
    answer = rag.ask("How long does parental leave last?", UNRESTRICTED)
    for each in answer.passages[0].hit, answer.citations[0], rag.text("leave", UNRESTRICTED):
        assert (each.url, each.updated) == (LINK, DAY)


def test_a_new_base_url_takes_effect_and_encodes_nothing(rag, tmp_path, monkeypatch):
    write(tmp_path / "leave.txt", FILLER * 2)
    rag.ingest_files([tmp_path], PUBLIC)
    before = rag.search("leave", UNRESTRICTED, retrieval="dense")
    monkeypatch.setattr(Embedder, "_encode", None)
    for base in "https://old.example", "https://new.example":
        assert rag.ingest_files([tmp_path], PUBLIC, base_url=base).written == 1
        after = rag.search("leave", UNRESTRICTED, retrieval="dense")
        assert {hit.url for hit in after} == {f"{base}/leave.txt"}
        assert [hit.score for hit in after] == [hit.score for hit in before]
    assert rag.ingest_files([tmp_path], PUBLIC, base_url=base).unchanged == 1
    rag.ingest_files([tmp_path], PUBLIC)
    assert rag.search("leave", UNRESTRICTED, retrieval="dense") == before
