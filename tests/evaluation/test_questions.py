"""Reading question files."""

import json

import pytest

from rag_opensearch.acl import Principal
from rag_opensearch.errors import InputError
from rag_opensearch.evaluation import (
    Question,
    read_questions,
)
from tests.support.tables import write_workbook

TABLE = [
    ["Question", "Answers", "Gold", "User", "Groups", "Forbidden"],
    ["How long?", "20 weeks | twenty, or so", 7, "", "", ""],
    ["Bonus?", "[]", "", 12, "hr|all", "pay | 9,000 euros"],
]
ROWS = [
    {"question": "How long?", "answer": ["20 weeks", "twenty, or so"], "gold": [7]},
    {
        "question": "Bonus?",
        "answers": [],
        "reader": {"user": 12, "groups": ["hr", "all"]},
        "forbidden": ["pay", "9,000 euros"],
    },
]
QUESTIONS = [
    Question("How long?", ("20 weeks", "twenty, or so"), ("7",)),
    Question("Bonus?", (), (), None, Principal("12", ["hr", "all"]), ("pay", "9,000 euros")),
]


def read(tmp_path, **row):
    path = tmp_path / "q.jsonl"
    path.write_text(json.dumps({"question": "Why?", "answers": [], **row}))
    return read_questions(path)[0]


def joined(separator):
    return "Our questions\r\n\r\n" + "\r\n".join(separator.join(map(str, row)) for row in TABLE)


def test_questions_are_read_up_to_the_limit(tmp_path):
    path = tmp_path / "q.jsonl"
    path.write_text('{"Question": "Why?", "answers": [], "gold": [7], "id": 1}\n' * 3)
    assert read_questions(path, 2) == [Question("Why?", (), ("7",))] * 2


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": "Why?", "reply": "So"}, "no `answers`"),
        ({"question": " ", "answers": []}, "`question`"),
        ({"question": "?" * 2001, "answers": []}, "`question`"),
        ({"question": "Why?", "answers": "So"}, "`answers`"),
        ({"question": "Why?", "answers": [""]}, "`answers`"),
        ({"question": "Why?", "answers": [], "gold": "a"}, "`gold`"),
        ("Why?", "object"),
    ],
)
def test_a_bad_question_names_its_line(tmp_path, row, cause):
    path = tmp_path / "q.jsonl"
    path.write_text(f'{{"question": "Why?", "answers": []}}\n{json.dumps(row)}')
    with pytest.raises(InputError, match=f"q.jsonl:2: .*{cause}"):
        read_questions(path)


def test_a_row_may_name_its_reader_and_what_is_forbidden(tmp_path):
    question = read(
        tmp_path, Reader={"User": 7, "groups": ["hr"], "tenant": "t"}, forbidden=["pay", 12]
    )
    assert (question.reader, question.forbidden) == (Principal("7", ["hr"], "t"), ("pay", "12"))
    assert read(tmp_path, reader=None, forbidden=None, user="logged", groups="easy").reader is None


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"reader": {"groups": ["hr"]}}, "must have `user`"),
        ({"reader": "u"}, "must have `user`"),
        ({"reader": {"user": ""}}, "user"),
        ({"reader": {"user": "u", "groups": "hr"}}, "`groups` must be a list"),
        ({"reader": {"user": "u", "group": ["hr"]}}, "only `groups`"),
        ({"user": "u", "forbidden": ["pay"]}, "inside `reader`"),
        ({"forbiden": ["pay"]}, "Write `forbidden`"),
        ({"forbidden": ["pay"], "forbidden_text": ["hush"]}, "Write `forbidden`"),
        ({"forbidden": "hush"}, "must be a list"),
        ({"forbidden": [["hush"]]}, "must be a list"),
        ({"forbidden": [" "]}, "1 to"),
    ],
)
def test_a_row_whose_leak_check_would_not_run_as_meant_is_refused(tmp_path, row, cause):
    with pytest.raises(InputError, match=f"q.jsonl:1: .*{cause}") as refusal:
        read(tmp_path, **row)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("q.csv", joined(";"), "utf-8-sig"),
        ("q.tsv", joined("\t"), "utf-16"),
        ("q.json", json.dumps(ROWS, indent=2), "utf-8"),
        ("q.json", "\n".join(map(json.dumps, ROWS)), "utf-8"),
        ("q.jsonl", "\n".join(map(json.dumps, ROWS)), "utf-16"),
    ],
    ids=lambda value: value[:8],
)
def test_every_kind_of_file_gives_the_same_questions(tmp_path, name, content, encoding):
    (tmp_path / name).write_text(content, encoding)
    assert read_questions(tmp_path / name) == QUESTIONS


def test_a_workbook_gives_them_too(tmp_path):
    path = write_workbook(tmp_path / "q.xlsx", TABLE, others={"Help": [["Fill it in"]]})
    assert read_questions(path) == QUESTIONS
    path.write_text("Not a workbook")
    with pytest.raises(InputError, match="damaged"):
        read_questions(path)


def test_an_answer_column_holds_one_answer(tmp_path):
    (tmp_path / "q.csv").write_text("question,answer,reader\nWhy?,a | b,bo")
    assert read_questions(tmp_path / "q.csv") == [
        Question("Why?", ("a | b",), reader=Principal("bo"))
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("query,answer\nWhy?,So", "no column 'question'"),
        ("question,reply\nWhy?,So", "no `answer`"),
        ("question,answer\nWhy?,", r"row 2: .*write \[\]"),
        ("question,answer,answers\nWhy?,So,So", "Keep one"),
        ("question,answer,forbidden,Forbidden\nWhy?,So,,hush", "twice"),
        ("question,answer,forbiden\nWhy?,So,hush", "Write `forbidden`"),
        ("question,,answer\nWhy?,hush,So", "no name"),
        ("question,answer,forbidden\nWhy?,So,hush; pay", "one entry or several"),
        ('question,answer,forbidden\nWhy?,So,"[hush]"', "not a JSON list"),
        ("question,answer,groups\nWhy?,So,hr", "who asks"),
        ("question,answer,reader,user\nWhy?,So,al,bo", "who asks"),
        ("question,answer,raeder,forbidden\nWhy?,So,bo,hush", "would be ignored"),
        ("question,answer,user,group,forbidden\nWhy?,So,bo,hr,hush", "would be ignored"),
    ],
)
def test_a_table_that_would_not_be_scored_or_checked_as_meant_is_refused(tmp_path, content, cause):
    (tmp_path / "q.csv").write_text(content)
    with pytest.raises(InputError, match=cause) as refusal:
        read_questions(tmp_path / "q.csv")
    assert "hush" not in str(refusal.value)
