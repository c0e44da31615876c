"""An index that follows a folder, and the text that citations refer to."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from rag_opensearch import (
    UNRESTRICTED,
    Acl,
    Chunking,
    Columns,
    Document,
    IngestError,
    Place,
    Principal,
    RagError,
    read_documents,
)
from rag_opensearch.cli import render
from rag_opensearch.errors import InputError, NotFoundError
from rag_opensearch.extras import install_command
from rag_opensearch.formats import registry
from rag_opensearch.formats.child import ParserProcess
from rag_opensearch.formats.parsed import Extracted
from rag_opensearch.models.onnx.encoders import OnnxEncoder
from rag_opensearch.store import Cluster, index_versions, layout
from rag_opensearch.store.migration import ADDED_FIELDS
from tests.support.files import parse_in_process, write
from tests.support.mails import eml

STAFF, HR = Principal("s", ["staff"]), Principal("h", ["staff", "hr"])
EVERYONE = Acl(allow=["group:staff"])
OPEN = "- {path: '**', allow: [group:staff]}\n"
CLOSED = "- {path: hr, allow: [group:hr]}\n" + OPEN
FIRST, SECOND = "Leave\n\nIt is open to all.  ", "It lasts 26 weeks.\n\n"
PAGED = Document(
    "paged",
    f"{FIRST}{SECOND}Lunch\n\nIt lasts 45 minutes.",
    "Handbook",
    acl=Acl(["group:hr"]),
    places=[
        Place(0, page=1, heading="Parental leave"),
        Place(len(FIRST), page=2, heading="Parental leave"),
        Place(len(FIRST + SECOND), page=2, heading="Lunch"),
    ],
)


@pytest.fixture
def drive(tmp_path):
    for name in ("lunch", "hr/pay", "team/desks"):
        write(tmp_path / "drive" / f"{name}.txt", f"Notes on {name}.")
    return tmp_path / "drive"


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that a parser was given."""
    names, read = [], ParserProcess.parse
    monkeypatch.setattr(
        ParserProcess, "parse", lambda self, path: names.append(path.stem) or read(self, path)
    )
    return names


def seen(rag, who):
    return {Path(hit.doc_id).stem for hit in rag.search("notes", who, retrieval="dense")}


def failing(rag, *arguments, **options):
    with pytest.raises(IngestError) as raised:
        rag.ingest_files(*arguments, **options)
    return raised.value.report


def test_a_second_run_reads_only_what_changed_and_still_applies_new_rules(rag, drive, opened):
    write(rules := drive / "rules.yaml", OPEN)
    assert rag.ingest_files([drive], rules=rules).written == 3
    opened.clear()
    write(drive / "lunch.txt", "Notes on lunce.")  # The same size and time of modification.
    write(rules, CLOSED)
    report = rag.ingest_files([drive], rules=rules, widen=True)
    assert (opened, report.written, report.acl_changed, report.unchanged) == (["lunch"], 1, 1, 1)
    assert (seen(rag, STAFF), seen(rag, HR)) == ({"lunch", "desks"}, {"lunch", "desks", "pay"})


def test_a_new_reader_reads_its_files_again_and_only_new_text_is_encoded(rag, drive, monkeypatch):
    def run(version, parse):
        encoded.clear()
        monkeypatch.setitem(registry.VERSIONS, "markdown", version)
        monkeypatch.setattr("rag_opensearch.formats.markdown.parse", parse)
        return rag.ingest_files([drive], EVERYONE)

    def reader(last):
        places = (Place(0, heading="Leave"), Place(15, heading="Pay"))
        return lambda *_: Extracted(f"Notes on leave\n{last}", places=places)

    def broken(*_):
        raise InputError("It is damaged.")

    parse_in_process(monkeypatch)
    encoded, encode = [], OnnxEncoder.encode_passages
    monkeypatch.setattr(
        OnnxEncoder, "encode_passages", lambda self, new: encoded.extend(new) or encode(self, new)
    )
    write(drive / "guide.md", "Any text.")
    run(101, reader("Pay is 410."))
    assert run(101, broken).unchanged == 4
    report = run(102, reader("Pay is £410."))
    assert (report.written, report.new_files, encoded) == (1, {}, [("guide > Pay", "Pay is £410.")])
    with pytest.raises(IngestError) as raised:
        run(103, broken)
    assert (raised.value.report.hidden, "guide" in seen(rag, STAFF)) == (1, False)
    report = run(104, reader("Pay is £410."))
    assert (report.new_files, encoded, "guide" in seen(rag, STAFF)) == ({}, [], True)


def test_a_run_counts_the_files_that_it_stores_for_the_first_time(rag, drive, monkeypatch):
    parse_in_process(monkeypatch)
    row = '{{"id": "{}", "text": "Notes."}}\n'.format
    write(drive / "rows.jsonl", row("a") + row("b"))
    assert rag.ingest_files([drive], EVERYONE).new_files == {".txt": 3, ".jsonl": 1}
    write(drive / "rows.jsonl", row("c"))
    write(drive / "lunch.txt", "Other notes.")
    write(drive / "broken.msg", "No mail.")
    for name in ("a.eml", "b.EML", "c.md"):
        write(drive / name, bytes(eml()))
    shown = render.ingested(failing(rag, [drive], EVERYONE))
    assert shown.endswith(" New files: 2 .eml, 1 .md.")


def test_an_attachment_is_found_in_its_place_only_by_those_who_may_see_its_mail(rag, drive):
    write(rules := drive / "rules.yaml", CLOSED)
    write(drive / "hr/move.eml", bytes(eml(files=[("lease.md", b"# Rent\n\nIt is 900 francs.")])))
    rag.ingest_files([drive], rules=rules)
    [hit] = rag.search("francs", HR, retrieval="bm25")
    assert (hit.title, hit.updated) == ("Office move", "2025-03-03")
    assert (hit.place.attachment, hit.place.heading) == ("lease.md", "Rent")
    assert not rag.search("francs", STAFF, retrieval="bm25")


def test_without_ocr_one_message_serves_for_all_images(rag, drive, monkeypatch):
    monkeypatch.setattr(registry, "has_ocr", lambda: False)
    parse_in_process(monkeypatch)
    for number in range(200):
        write(drive / f"{number}.png", b"0")
    notices = []
    documents = list(read_documents([drive], EVERYONE, notify=notices.append))
    assert [type(each) for each in documents] == [Document] * 3
    report = failing(rag, [drive], EVERYONE)
    assert (report.written, report.failed) == (3, 200)
    [notice], [failure] = notices, report.failures
    for message in (notice, str(failure)):
        assert "0.png: Reading this image and 199 more" in message
        assert message.endswith(install_command("ocr"))


def test_old_text_is_hidden_when_its_file_is_refused_or_fails(rag, drive):
    write(rules := drive / "rules.yaml", OPEN)
    rag.ingest_files([drive], rules=rules)
    write(drive / "hr/pay.txt", b"\0 broken")
    write(drive / "lunch.txt", b"\0 broken")
    write(rules, "- {path: hr, allow: [group:hr]}\n- {path: '*.txt', allow: [group:staff]}")
    report = failing(rag, [drive], rules=rules, prune=True)
    assert (report.failed, report.removed, seen(rag, HR)) == (3, 0, set())
    write(rules, OPEN)
    failing(rag, [drive], rules=rules)
    assert seen(rag, STAFF) == {"desks"}


def test_prune_removes_gone_files_and_rows_of_these_paths_and_nothing_else(rag, drive):
    row = '{{"id": "{}", "text": "Notes."}}\n'.format
    write(drive / "rows.jsonl", row("kept") + row("dropped"))
    write(neighbour := drive.with_name("drive2") / "other.txt", "Notes.")
    rag.ingest_files([drive, neighbour.parent], EVERYONE)
    rag.ingest([Document("api", "Notes.", acl=EVERYONE)])
    before = seen(rag, STAFF)
    shutil.rmtree(drive / "hr")
    neighbour.unlink()
    write(drive / "rows.jsonl", row("kept"))

    assert rag.ingest_files([drive], EVERYONE).removed == 0
    assert before - seen(rag, STAFF) == {"pay", "dropped"}
    assert rag.doctor().healthy
    assert rag.ingest_files([drive], EVERYONE, prune=True, exclude=["team"]).removed == 3
    assert before - seen(rag, STAFF) == {"pay", "dropped", "desks"}

    write(drive / "rows.jsonl", row("kept")[:-5])
    assert failing(rag, [drive], EVERYONE, prune=True).removed == 0


def test_a_table_that_was_stored_whole_is_hidden_once_its_rows_have_their_own_readers(rag, drive):
    write(table := drive / "table.csv", "Name,Note,Team\nbonus,Notes on pay,hr\n")
    rag.ingest_files([table], EVERYONE)
    assert seen(rag, STAFF) == {"table"}
    rag.ingest_files([table], columns=Columns(id="name", text=["note"], allow_groups=["team"]))
    assert (seen(rag, STAFF), seen(rag, HR)) == (set(), {"bonus"})

    write(rules := drive / "rules.yaml", OPEN)
    report = failing(rag, [drive], rules=rules, prune=True)
    assert "permissions of their own" in report.failures[0].message
    assert seen(rag, HR) == {"lunch", "pay", "desks"}
    assert (report.hidden, report.removed) == (2, 0)


def test_narrower_permissions_reach_text_that_could_not_be_replaced(rag, drive):
    row = '{{"id": "{}", "text": "{}"}}\n'.format
    write(drive / "rows.jsonl", row("emptied", "Notes.") + row("dropped", "Notes."))
    rag.ingest_files([drive], EVERYONE)
    write(drive / "rows.jsonl", row("emptied", "") + "{broken")
    (drive / "team").rename(drive.with_name("outside"))
    (drive / "team").symlink_to("../outside")
    report = failing(rag, [drive], Acl(["group:hr"]), prune=True, widen=True)
    assert (report.removed, seen(rag, STAFF), seen(rag, HR)) == (1, set(), {"lunch", "pay"})


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


OPEN_ROW = {"id": "pay", "text": "Notes.", "acl": {"allow": ["group:staff"]}}
SHARED_ROW = {"id": "pay", "text": "Notes."}
REVOKED = OPEN_ROW | {"acl": {"allow": ["group:hr"]}}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (OPEN_ROW, [REVOKED | {"text": ""}]),
        (OPEN_ROW, [REVOKED | {"title": 7}]),
        (OPEN_ROW, [OPEN_ROW | {"acl": {"alow": ["group:hr"]}}]),
        (OPEN_ROW, [{"ID": "pay"}]),
        (OPEN_ROW, [OPEN_ROW, REVOKED | {"title": 7}]),
        (SHARED_ROW, [REVOKED | {"text": ""}]),
        (SHARED_ROW, [SHARED_ROW | {"deny": ["user:s"]}]),
    ],
)
def test_a_refused_row_that_may_be_a_revocation_hides_the_stored_one(rag, tmp_path, before, after):
    other, file = OPEN_ROW | {"id": "other"}, tmp_path / "rows.jsonl"
    shared = Acl(["group:staff", "group:guests"])
    write(file, lines(before, other))
    rag.ingest_files([file], shared)
    write(file, lines(*after, other))
    assert failing(rag, [file], shared, prune=True).removed == 0
    assert seen(rag, HR) == {"other"}
    assert "hidden" in rag.notices[-1]
    write(file, lines({"id": "pay"}, REVOKED, other))
    assert failing(rag, [file], shared, widen=True).passages == 0
    assert (seen(rag, STAFF), seen(rag, HR)) == ({"other"}, {"pay", "other"})


def test_an_ambiguous_deny_cell_hides_its_stored_row(rag, tmp_path):
    table = "Key,Note,Team,Not\npay,Notes,staff,{}\nother,Notes,staff,\n".format
    columns = Columns(id="key", text=["note"], allow_groups=["team"], deny_users=["not"])
    write(file := tmp_path / "table.csv", table(""))
    rag.ingest_files([file], columns=columns)
    write(file, table('"Smith, Jo"'))
    failing(rag, [file], columns=columns)
    assert seen(rag, STAFF) == {"other"}


def test_a_run_without_any_acl_leaves_unchanged_files_as_they_were(rag, drive):
    rag.ingest_files([drive], EVERYONE)
    write(drive / "lunch.txt", "Other notes.")
    assert failing(rag, [drive]).failed == 3
    assert seen(rag, STAFF) == {"pay", "desks"}


def test_a_rule_that_lets_nobody_in_closes_a_folder(rag, drive):
    write(rules := drive / "rules.yaml", OPEN)
    rag.ingest_files([drive], rules=rules)
    write(rules, "- {path: hr, allow: []}\n" + OPEN)
    assert rag.ingest_files([drive], rules=rules).unchanged == 2
    assert seen(rag, HR) == {"lunch", "desks"}


def test_nothing_is_pruned_after_a_failed_scan(rag, drive, monkeypatch):
    rag.ingest_files([drive], EVERYONE)
    (drive / "lunch.txt").unlink()
    assert failing(rag, [drive, drive / "typo"], EVERYONE, prune=True).removed == 0
    with monkeypatch.context() as patch:
        listing = Path.iterdir
        patch.setattr(Path, "iterdir", lambda p: listing(p / "denied" if p.name == "hr" else p))
        assert failing(rag, [drive], EVERYONE, prune=True).removed == 0
    shutil.rmtree(drive)
    drive.mkdir()  # As a mount point is, without its drive.
    assert failing(rag, [drive], EVERYONE, prune=True).removed == 0
    assert "Nothing was pruned" in rag.notices[-1]
    assert (seen(rag, STAFF), rag.status(UNRESTRICTED).hidden) == (set(), 3)


def test_every_bad_file_is_named_and_the_others_go_in(rag, drive):
    assert failing(rag, [drive / "typo"], EVERYONE).failed == 1
    with pytest.raises(NotFoundError):
        rag.status(STAFF)
    for number in range(101):
        write(drive / f"logo{number:03}.zip", "x")
    write(drive / "~$lock.docx", "x")
    report = failing(rag, [drive], EVERYONE)
    assert (report.written, report.failed) == (3, 101)
    assert "Unsupported" in report.failures[0].message
    assert "logo100.zip" in rag.notices[-1]
    assert rag.ingest_files([drive], EVERYONE, exclude=["**/*.ZIP"]).unchanged == 3


def check_paged(rag):
    answer = rag.ask("How long is parental leave?", HR)
    (quote,) = answer.citations
    assert (answer.text, quote.page, quote.heading) == ("26 weeks", 2, "Parental leave")
    whole = rag.text("paged", HR)
    assert (whole.text, whole.places) == (PAGED.text, tuple(PAGED.places))
    assert (whole.revision, whole.text[quote.start : quote.end]) == (quote.revision, quote.quote)
    assert rag.search("parental", HR, retrieval="bm25")[0].place.heading == "Parental leave"


def test_headings_find_a_passage_and_its_quote_has_its_own_page_also_after_a_reindex(rag):
    rag.ingest([PAGED])
    check_paged(rag)
    assert {each.check: each.level for each in rag.doctor().findings}["vectors"] == "ok"
    rag.reindex(chunking=Chunking(size=8))
    check_paged(rag)


def test_a_forbidden_text_looks_like_an_absent_one_from_the_moment_it_is_revoked(rag):
    def refusal(doc_id, who):
        with pytest.raises(NotFoundError) as raised:
            rag.text(doc_id, who)
        return str(raised.value)

    rag.ingest([PAGED])
    absent = refusal("absent", HR)
    assert refusal("paged", STAFF) == absent
    rag.set_acl("paged", Acl(["group:staff"], ["group:hr"]))
    assert (refusal("paged", HR), rag.text("paged", STAFF).title) == (absent, "Handbook")
    rag.delete("paged")
    assert refusal("paged", STAFF) == absent
    with pytest.raises(RagError, match="needs a Principal"):
        rag.text("paged", None)


def test_a_text_is_not_read_past_a_filter_on_the_name(rag, opensearch_url):
    rag.ingest([PAGED])
    with closing(Cluster(opensearch_url)) as cluster:
        (index,) = cluster.client.indices.get_alias(name=rag.index)
        only = {"filter": {"term": {"doc_id": "another"}}}
        cluster.client.indices.put_alias(index=index, name=rag.index, body=only)
    with pytest.raises(NotFoundError):
        rag.text("paged", HR)


def test_an_index_from_before_places_is_upgraded_by_its_next_ingest(rag, drive, monkeypatch):
    def early_meta(self, meta=layout.Layout.meta.fget):
        return meta(self) | {"format": 1, "settings": {}}

    def early(kind, definition=layout.definition):
        body = definition(kind)
        for name in {*ADDED_FIELDS[kind]} - {"total", "gap", "old_cuts"}:
            del body["mappings"]["properties"][name]
        return body

    with monkeypatch.context() as patch:
        patch.setattr(layout, "definition", early)
        patch.setattr(layout, "configure_analysis", lambda *_: None)
        patch.setattr(index_versions, "upgrade", lambda *_: None)
        patch.setattr(layout.Layout, "meta", property(early_meta))
        rag.ingest([Document("first", "Notes.", acl=EVERYONE)])
        assert rag.ingest_files([drive], EVERYONE).written == 3
        rag.ingest([PAGED])
        assert rag.text("paged", HR).places == ()
        assert rag.doctor().healthy
    assert rag.ingest_files([drive], EVERYONE).unchanged == 3
    (drive / "lunch.txt").unlink()
    assert rag.ingest_files([drive], EVERYONE, prune=True).removed == 1
    assert rag.ingest([PAGED]).written == 1
    check_paged(rag)
