import gzip
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rag_opensearch import Acl, Columns, read_documents
from rag_opensearch.errors import InputError
from rag_opensearch.evaluation import read_questions
from rag_opensearch.formats.jsonl import read_rows
from rag_opensearch.formats.text import Decoded, decode

PUBLIC = Acl(public=True)
GERMAN = "Zoë Müller prüft die Bestellungen für das Büro in Köln: höchstens 50 €."
JAPANESE = "①髙橋さんは毎週月曜日に東京の営業部で予算表を確認します。"
SAID = {
    "cp1252": GERMAN,
    "cp1250": "Zamówienia dla biura w Łodzi sprawdza się w każdą środę.",
    "cp1251": "Заказы для офиса проверяются каждую среду.",
    "cp932": JAPANESE,
    "utf-8": GERMAN,
    "utf-8-sig": GERMAN,
    "utf-16": JAPANESE,
    "utf-16-le": GERMAN,
    "utf-16-be": GERMAN,
    "utf-32": GERMAN,
}
PROVEN = ("utf-8", "utf-8-sig", "utf-16", "utf-32")
FORMS = {
    "txt": "{}",
    "md": "{}",
    "rst": "{}",
    "html": "<p>{}",
    "csv": 'id,text\r\n1,"{}"\r\n',
    "json": '[{{"id": "{id}", "text": "{}"}}]',
    "jsonl": '{{"id": "{id}", "text": "{}"}}\n',
    "jsonl.gz": '{{"id": "{id}", "text": "{}"}}\n',
}
PLAIN_ROWS = b'{"id": 1, "text": "%b"}\n' % (b"The office opens at nine. " * 40) * 2000


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, text, encoding):
    data = text.encode(encoding)
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return name


def test_a_folder_of_mixed_encodings_is_read_and_each_guess_is_named():
    files = {f"{encoding}.{kind}": (encoding, kind) for encoding in SAID for kind in FORMS}
    for name, (encoding, kind) in files.items():
        save(name, FORMS[kind].format(SAID[encoding], id=name), encoding)
    notices = []
    for name, document in zip(
        files, read_documents([*files], PUBLIC, notify=notices.append), strict=True
    ):
        assert document.text.removeprefix("id: 1; text: ") == SAID[files[name][0]]
    assert notices == [
        f"{name}: The encoding was guessed to be {encoding}. If letters are wrong, pass --encoding."
        for name, (encoding, _) in files.items()
        if encoding not in PROVEN
    ]


@pytest.mark.parametrize("named", ["cp1252", "cp932", "utf-16-le", "cp850"])
@pytest.mark.parametrize("encoding", PROVEN)
def test_unicode_overrules_the_named_encoding(named, encoding):
    for text in ("Zoë", "Plain text", "C:\\a~b"):
        assert decode(text.encode(encoding), named) == Decoded(text)


@pytest.mark.parametrize(
    ("named", "text"),
    [
        ("Windows-1252", "Café"),
        ("latin-1", "\x81é"),
        ("iso8859_15", "5 €"),
        ("mac-roman", "Zoë"),
        ("mac-romanian", "Café"),
        ("cp037", "Zoë"),
        ("shift_jis", "表"),
        ("gb2312", "表"),
        ("iso2022_jp", "東京"),
        ("utf-7", "Zoë Müller"),
        ("utf-16-le", "東京"),
        ("utf-16-be", "Да"),
        ("utf-32-be", "a"),
    ],
)
def test_a_named_encoding_is_no_guess(named, text):
    assert decode(text.encode(named), named) == Decoded(text)
    save("d.jsonl", json.dumps({"text": text}, ensure_ascii=False), named)
    (row,) = read_rows(Path("d.jsonl"), named)
    assert (row.fields, row.guess) == ({"text": text}, None)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "é",
        "GIF89a is a café's format",
        "# coding: cp1251\nZoë",
        "\x1b[1mBold\x1b[0m\f",
        "1+AOk- and ~{0!~}",
        '<meta charset="shift_jis">C:\\a~b',
    ],
)
def test_valid_utf_8_is_read_whatever_it_looks_like(text):
    assert decode(text.encode(), None) == Decoded(text)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_letters_after_megabytes_of_ascii_decide_in_a_file_and_a_pipe(encoding):
    data = PLAIN_ROWS + FORMS["jsonl"].format(SAID[encoding], id=2).encode(encoding)
    guess = None if encoding in PROVEN else encoding
    assert decode(data, None) == Decoded(data.decode(encoding), guess)
    os.mkfifo(pipe := Path("pipe.jsonl"))
    with ThreadPoolExecutor() as pool:
        pool.submit(pipe.write_bytes, data)
        *others, last = read_rows(pipe)
    assert (len(others), last.fields["text"], last.guess) == (2000, SAID[encoding], guess)


@pytest.mark.parametrize(
    "junk", [random.Random(0).randbytes(900), b"\x89PNG\r\n\x1a\n", b"a\0b", b"Cut" + bytes(999)]
)
def test_binary_junk_is_refused(junk):
    with pytest.raises(InputError, match="This is not"):
        decode(junk, None)


def test_the_padding_of_a_fixed_width_export_is_dropped():
    assert decode("1,Zoë\0\0\0,Köln\0\n".encode(), None) == Decoded("1,Zoë,Köln\n")


@pytest.mark.parametrize("named", [None, "cp1252"])
def test_a_stray_byte_does_not_garble_utf_8(named):
    line = FORMS["jsonl"].format(GERMAN, id=1)
    data = line.encode() + b'{"id": 2, "text": "Caf\xe9"}\n'
    with pytest.raises(InputError, match="Line 2: This is not utf-8"):
        decode(data, named)
    Path("d.jsonl").write_bytes(data)
    row, failure = read_rows(Path("d.jsonl"), named)
    assert (row.fields["text"], failure.source) == (GERMAN, "d.jsonl:2")


@pytest.mark.parametrize(
    ("name", "form", "columns"),
    [
        ("d.csv", "id,text,no\n1,{0},{1}\n2,{0},bo", {"deny_users": ["no"]}),
        ("d.csv", "id|text|to\n1|{0}|{1}\n2|{0}|bo", {"allow_groups": ["to"]}),
        ("d.tsv", "id\ttext\tof\n1\t{0}\t{1}\n2\t{0}\tbo", {"tenant": "of"}),
        *(
            (
                name,
                form
                % '{{"id": 1, "text": "{0}", "acl": {{"public": true, "deny": ["user:{1}"]}}}}',
                columns,
            )
            for columns in ({}, {"id": "id"})
            for name, form in [
                ("d.json", '[%s, {{"id": 2, "text": "{0}"}}]'),
                ("d.jsonl", '%s\n{{"id": 2, "text": "{0}"}}'),
            ]
        ),
    ],
)
def test_a_permission_outside_ascii_is_never_guessed(name, form, columns):
    def read(**options):
        return [*read_documents([name], PUBLIC, columns=Columns(**columns), **options)]

    # In cp932 these two letters end with the bytes of \ and |.
    save(name, form.format(JAPANESE, "表ポ"), "cp932")
    failure, other = read()
    assert "--encoding cp932" in failure.message
    assert (other.id, other.text) == ("2", JAPANESE)
    assert "表ポ" in repr(read(encoding="cp932")[0].acl)


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        ("d.csv", "id,text,no\n", "{},{},{}\n"),
        ("d.jsonl", "", '{{"id":{},"text":"{}","no":"{}"}}\n'),
    ],
)
def test_a_deny_that_was_added_in_utf_8_is_not_read_in_the_named_encoding(name, head, row):
    old, added = head + row.format(1, "Café in Zürich", "Zoë"), row.format(2, "Pay", "Zoë")
    Path(name).write_bytes(old.encode("cp1252") + added.encode())
    columns = Columns(deny_users=["no"])
    document, failure = read_documents([name], PUBLIC, columns=columns, encoding="cp1252")
    assert document.acl.deny == ("user:Zoë",)
    assert "mixes UTF-8" in failure.message


@pytest.mark.parametrize("named", [None, "cp1252"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_permission_in_unicode_needs_no_flag_and_survives_one(encoding, named):
    row = '{"id": 1, "text": "a", "acl": {"public": true, "deny": ["user:Zoë"]}}'
    (document,) = read_documents([save("d.jsonl", row, encoding)], encoding=named)
    assert document.acl.deny == ("user:Zoë",)


@pytest.mark.parametrize(
    "rule", ["path: Büro, public: true", "path: '**', public: true, deny: ['user:Zoë']"]
)
def test_rules_outside_ascii_are_never_guessed(rule):
    def read(**options):
        (document,) = read_documents(["Büro"], rules="rules.yaml", **options)
        return document.acl

    Path("Büro").mkdir()
    save("Büro/a.txt", "Text.", "ascii")
    save("rules.yaml", f"# {GERMAN}\n- {{path: '**', public: true}}", "cp1252")
    assert read() == PUBLIC
    save("rules.yaml", f"# {GERMAN}\n- {{{rule}}}", "cp1252")
    with pytest.raises(InputError, match="--encoding cp1252"):
        read()
    assert read(encoding="cp1252").deny == (("user:Zoë",) if "deny" in rule else ())


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("q.csv", "question,answer,user\n{0},a,{1}"),
        ("q.csv", "question,answer,user,forbidden\n{0},a,bo,{1}"),
        ("q.json", '[{{"question": "{0}", "answers": [], "reader": {{"user": "{1}"}}}}]'),
        ("q.jsonl", '{{"question": "{0}", "answers": [], "reader": {{"user": "{1}"}}}}'),
    ],
)
def test_a_question_may_be_guessed_but_not_who_asks(name, form):
    notices = []
    (question,) = read_questions(
        save(name, form.format(GERMAN, "bo"), "cp1252"), notify=notices.append
    )
    assert question.text == GERMAN
    assert "guessed to be cp1252" in notices[0]
    with pytest.raises(InputError, match="--encoding cp1252"):
        read_questions(save(name, form.format(GERMAN, "Zoë"), "cp1252"))
    (question,) = read_questions(name, encoding="cp1252")
    assert "Zoë" in (question.reader.user, *question.forbidden)
