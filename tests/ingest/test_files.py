import gzip
import json
import os
import tracemalloc

import pytest

from rag_opensearch.acl import Acl
from rag_opensearch.errors import InputError
from rag_opensearch.formats import jsonl
from rag_opensearch.formats.options import Limits
from rag_opensearch.ingest.files import read_documents
from rag_opensearch.types import Document, Failure

PUBLIC = Acl(public=True)
ROWS = '{"id": 1, "text": "Café\u2028open."}\n{"id": "b", "text": "Two.", "title": "B"}\n'
DOCUMENTS = [Document("1", "Café\u2028open.", acl=PUBLIC), Document("b", "Two.", "B", acl=PUBLIC)]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name="d.jsonl", acl=PUBLIC, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_documents([name], acl, **options))

    return read


def row(**fields):
    return json.dumps({"id": "a", "text": "Text.", **fields})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.jsonl", ROWS),
        ("D.NDJSON", ROWS.rstrip()),
        ("d.JsonL.GZ", gzip.compress(ROWS.encode(), mtime=0)),
        ("d.jsonl", "\ufeff" + ROWS.replace("\n", "\r\n \r\n")),
        ("d.jsonl", ROWS.replace('"id"', '"ID"').replace('"title"', '"Title "')),
    ],
)
def test_ways_of_saving_rows_give_the_same_documents(read, name, content):
    assert read(content, name) == DOCUMENTS


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": "a", "text": "cut', "Not valid JSON"),
        ("[1]", "Expected an object"),
        ("[" * 10_000, "nested too deeply"),
        ('{"text": "a"}', "no `id`"),
        ('{"id": "a", "body": "a"}', "no `text`"),
        (row(id=1.5), "`id`"),
        (row(id=True), "`id`"),
        (row(text=None), "`text`"),
        (row(title=0), "`title`"),
        (row(metadata=[]), "`metadata`"),
        (row(year=float("nan")), "NaN"),
        (row(year=1, metadata={"year": 2}), "both"),
        *[(row(acl=acl), "`acl` must be") for acl in (None, [], "", {}, "public", ["user:a"])],
        (row(acl={"public": True, "denny": ["user:a"]}), "'denny'"),
        (row(acl={"public": True, "deny": None}), "list"),
        (row(acl={"public": True, "tenant": ""}), "The tenant"),
        (row(acl={"public": "false"}), "true or false"),
        (row(acl={"allow": "group:hr"}), "list"),
        (row(acl={"allow": ["hr"]}), "group:NAME"),
        (row(acl={"public": False}, ACL={"public": True}), "twice"),
        ('{"id": 1, "text": "a", "acl": {"deny": ["user:a"], "deny": []}}', "twice"),
        *[
            (row(**{key: ["hr"]}), "looks like a permission")
            for key in ("allow", "Deny", "ACLs", "_acl", "allowedGroups", "tenant_id", "is-public")
        ],
    ],
    ids=lambda value: value[-40:],
)
def test_a_bad_row_names_its_line_and_reading_goes_on(read, line, cause):
    before, failure, after = read(f"{row(id='first')}\n\n{line}\n{row(id='b')}")
    assert (before.source, failure.source, after.source) == ("d.jsonl:1", "d.jsonl:3", "d.jsonl:4")
    assert cause in failure.message


def test_other_keys_become_metadata_with_one_notice(read):
    notices = []
    lines = [row(id=name, Publication="x", metadata={"group": 1}) for name in "ab"]
    documents = read("\n".join(lines), notify=notices.append)
    assert documents[1].metadata == {"Publication": "x", "group": 1}
    assert len(notices) == 1


def test_the_runs_acl_only_narrows_a_rows_own(read):
    shared = Acl(["group:all"], ["user:b"], public=True, tenant="t")
    [document] = read(row(acl={"Allow": ["group:hr"], "deny": ["user:a"]}), acl=shared)
    assert document.acl == Acl(["group:hr"], ["user:a", "user:b"], tenant="t")
    [failure] = read(row(acl={"public": True, "tenant": "other"}), acl=shared)
    assert "tenant" in failure.message


@pytest.mark.parametrize("name", ["d.jsonl", "d.txt"])
@pytest.mark.parametrize("acl", [None, Acl(deny=["user:a"], tenant="t")])
def test_a_document_without_an_acl_is_refused_with_the_remedy(read, name, acl):
    [failure] = read(row(), name, acl)
    assert "--public" in failure.message


def test_a_truncated_gzip_gives_its_good_rows_then_a_failure(read):
    whole = gzip.compress("\n".join(row(id=number) for number in range(5000)).encode())
    *documents, failure = read(whole[: len(whole) // 2], "d.jsonl.gz")
    assert len(documents) > 2000
    assert [document.id for document in documents] == list(map(str, range(len(documents))))
    assert failure.source == f"d.jsonl.gz:{len(documents) + 1}"
    assert "cut short" in failure.message


@pytest.mark.parametrize("name", ["d.jsonl", "d.txt"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "cp1252"])
def test_a_file_that_is_not_in_the_named_encoding_is_refused(read, name, encoding):
    content = '{"id": 1, "text": "Café"}\n'
    [failure] = read(content.encode(encoding), name, encoding="utf-8")
    assert "--encoding" in failure.message
    assert read(content.encode(encoding), name, encoding=encoding) == read(content, name)


def test_bad_arguments_are_refused_before_any_reading():
    with pytest.raises(InputError, match="Unknown encoding"):
        read_documents([], encoding="hex")
    with pytest.raises(InputError, match="empty"):
        read_documents([""])
    with pytest.raises(InputError, match="must be an Acl"):
        read_documents([], {"public": True})


def test_oversized_lines_and_files_are_refused(read, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE_LENGTH", 50)
    failure, document = read(f"{row(text='a' * 500)}\n{row()}")
    assert "over 50 characters" in failure.message
    assert document.source == "d.jsonl:2"
    assert "over 1 MB" in read("a" * 1_000_001, "d.txt", limits=Limits(megabytes=1))[0].message


def test_rows_stream_in_constant_memory(tmp_path):
    path = tmp_path / "d.jsonl"
    path.write_text("\n".join(row(id=number, text="a" * 2000) for number in range(3000)))
    next(read_documents([path], PUBLIC))  # It loads chardet's tables.
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_documents([path], PUBLIC)) == 3000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 5
    finally:
        tracemalloc.stop()


def test_text_keeps_its_line_ends_and_loses_its_byte_order_mark(read):
    [document] = read("\ufeff# One\r\nTwo\r", "Notes.TXT")
    assert (document.title, document.text) == ("Notes", "# One\r\nTwo\r")


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("Intro\r\n\r\n## The *leave* `policy` ##\r\n# Later", "The leave policy"),
        ("Leave\n=====\nText", "Leave"),
        ("```\n# a comment\n```\n# Real", "Real"),
        ("---\r\nTitle: 'Pay: 1984'\r\n---\r\n# Heading", "Pay: 1984"),
        ("---\nauthor: [\n---\n# Heading", "Heading"),
        ("---\nauthor: x\n---\n#hashtag", "stem"),
    ],
)
def test_a_markdown_title_comes_from_front_matter_heading_or_name(read, text, title):
    [document] = read(text, "stem.md")
    assert (document.title, document.text) == (title, text)


@pytest.mark.parametrize(
    "front",
    [
        "acl:\n  allow: [group:hr]",
        '"acl": {"allow": ["group:hr"]}',
        "title: T\nvisibility: private",
        "security:\n  - deny: [user:bob]",
        "security: {allowed_groups: [hr]}",
    ],
)
def test_a_permission_in_front_matter_is_refused_rather_than_ignored(read, front):
    [failure] = read(f"---\n{front}\n---\nText", "d.md")
    assert "would not be enforced" in failure.message


@pytest.mark.parametrize("extra", [{"allowedgroups": ["hr"]}, {"security": [{"allow": ["hr"]}]}])
def test_a_permission_run_together_or_nested_is_refused_too(read, extra):
    [failure] = read(row(**extra))
    assert "would not be enforced" in failure.message


def test_only_the_last_row_of_an_id_is_read_so_a_rerun_never_restores_an_old_acl(read):
    rows = [row(), row(id="b"), row(acl={"allow": ["group:hr"]})]
    notices = []
    documents = read("\n".join(rows), notify=notices.append)
    assert [(each.id, each.acl) for each in documents] == [("b", PUBLIC), ("a", Acl(["group:hr"]))]
    assert notices == ["Passed over d.jsonl:1: d.jsonl:3 has the same id, and replaces it."]


def test_a_folder_is_read_in_order_without_hidden_files_or_links_out(tmp_path):
    folder = tmp_path / "docs"
    for name in ("z.txt", "a/b.md", "m.txt", ".git/x.txt", ".x.md", "logo.zip", "../outside.txt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("Text.")
    for name, target in {"in.txt": "z.txt", "out.txt": "../outside.txt", "loop": "."}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.txt")
    notices = []
    documents = list(read_documents([folder], PUBLIC, notify=notices.append))
    assert [document.title for document in documents] == ["b", "in", "m", "z"]
    for name, notice in zip(["loop", "out.txt", "pipe.txt", "logo.zip"], notices, strict=True):
        assert name in notice


def test_a_files_id_is_its_own_however_it_is_reached(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "x.md").write_text("Text.")
    first, second = (document.id for document in read_documents(tmp_path, PUBLIC))
    monkeypatch.chdir(tmp_path / "a")
    again = read_documents(["x.md", ".", "../b/x.md"], PUBLIC)
    assert [document.id for document in again] == [first, second]
    assert first != second


def test_a_named_path_that_gives_nothing_is_a_failure(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.zip").touch()
    (tmp_path / "a.jsonl").touch()
    causes = {"gone": "No such", "empty": "No file", "a.zip": "Unsupported", "a.jsonl": "no rows"}
    failures = read_documents([tmp_path / name for name in causes], PUBLIC)
    for failure, cause in zip(failures, causes.values(), strict=True):
        assert isinstance(failure, Failure)
        assert cause in failure.message
