"""Training's rows and options, its output folder, and whom a trained generator answers."""

import json
from pathlib import Path

import pytest

from rag_opensearch import UNRESTRICTED, Acl, Hit, Principal, RagError
from rag_opensearch.acl import UnsurePrincipal
from rag_opensearch.evaluation import Question
from rag_opensearch.models.folders import Bundle, write_bundle
from rag_opensearch.models.trained import Trained, is_open
from rag_opensearch.training import Training, read_examples
from rag_opensearch.training.data import Candidates, label_of, split

TRAINER = Principal("ana", ["hr", "staff"], "north")
LABELS = ["supports", "refutes", "not_enough_information"]


def written(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.jsonl",
            lines(
                {"claim": "A.", "label": "SUPPORTS"},
                {"Claim": "B.", "Label": "Refuted"},
                {"claim": "C.", "label": "NOT ENOUGH INFO"},
            ),
        ),
        (
            "b.jsonl",
            lines(
                *(
                    {"question": q, "answers": [a]}
                    for q, a in zip(["A.", "B.", "C."], LABELS, strict=True)
                )
            ),
        ),
        ("c.csv", "Claims\n\nLabel;Claim\nsupports;A.\nREFUTES ;B.\n\nnot-enough-info;C.\n"),
    ],
)
def test_claims_are_read_however_they_are_written(tmp_path, name, text):
    examples = read_examples(written(tmp_path, name, text))
    assert [each.text for each in examples] == ["A.", "B.", "C."]
    assert [*map(label_of, examples)] == LABELS


QUESTION, CLAIM = {"question": "Why?", "answer": "So"}, {"claim": "It is.", "label": "supports"}
AS_QUESTION = {"question": "It is.", "answer": "REFUTES"}


@pytest.mark.parametrize(
    ("usual", "bad", "cause"),
    [
        (QUESTION, {"question": "Why?"}, "no `answers`"),
        (QUESTION, {"question": " ", "answer": "So"}, "`question`"),
        (QUESTION, QUESTION | {"reader": {"user": "bo"}}, "own reader"),
        (QUESTION, CLAIM, "claim"),
        (CLAIM, CLAIM | {"label": "SUPORTS"}, "SUPPORTS"),
        (CLAIM, CLAIM | {"label": True}, "SUPPORTS"),
        (CLAIM, {"claim": "It is."}, "`label`"),
        (CLAIM, QUESTION, "claims"),
        (AS_QUESTION, AS_QUESTION | {"answer": "REFUTS"}, "SUPPORTS"),
    ],
)
def test_a_bad_row_names_its_line(tmp_path, usual, bad, cause):
    with pytest.raises(RagError, match=rf"rows.jsonl:3: .*{cause}"):
        read_examples(written(tmp_path, "rows.jsonl", lines(usual, usual, bad, usual)))


def test_no_question_is_on_both_sides_of_the_split_and_the_seed_decides_it():
    rows = [Question(text.format(n), ("A",)) for n in range(50) for text in ("Is {}?", "is {}")]
    first, again, other = (split(rows, None, 0.1, seed) for seed in (1, 1, 2))
    assert first == again != other
    assert (len(first.training), len(first.validation)) == (90, 10)
    numbers = [{e.text.strip("Iis ?") for e in side} for side in (first.training, first.validation)]
    assert not set.intersection(*numbers)
    assert len(split(rows, rows[:8:2], 0.1, 0).training) == 92
    with pytest.raises(RagError, match="at least 4"):
        split(rows[:6], None, 0.1, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"retrieval": "bm25", "learn": "both"},
        {"retrieval": "bm25", "objective": "distil"},
        {"objective": "distil", "learn": "generator"},
        {"objective": "distil", "k": 1},
        {"mode": "top-passage"},
        {"validation": 0},
        {"lora": 0},
        {"encoder_rate": float("nan")},
        {"generator_rate": "1e-4"},
        {"seed": -1},
    ],
)
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(RagError):
        Training(**options)


def test_passages_with_the_answer_take_up_to_half_of_those_read():
    texts = ["no", "no", "It is 20 weeks.", "no", "120 weeks", "20 Weeks", "20 weeks"]
    found = Candidates([Hit("d", "r", "", text, 0, 0, 0, {}) for text in texts], None, [])
    assert found.holding(["20 weeks"]) == [2, 5, 6]
    assert found.to_read([2, 5, 6], 4) == [0, 1, 2, 5]
    assert found.to_read([], 2) == [0, 1]


@pytest.mark.parametrize(
    ("asker", "shared", "served"),
    [
        (TRAINER, None, True),
        (Principal("ana", ["staff", "legal", "hr"], "north"), None, True),
        (UNRESTRICTED, None, True),
        (Principal("ana", ["staff"], "north"), None, False),
        (Principal("ana", ["hr", "staff"]), None, False),
        (Principal("bo", ["hr", "staff"], "north"), None, False),
        (Principal("bo", ["hr"], "north"), Acl(allow=["group:hr"]), True),
        (Principal("bo", ["hr"], "south"), Acl(allow=["group:hr"]), False),
        (Principal("bo", ["hr"]), Acl(allow=["user:bo"]), False),
        (Principal("bo", ["hr"], "south"), Acl(allow=["group:hr"], tenant="south"), True),
        (Principal("bo", ["hr", "temps"], "north"), Acl(allow=["group:hr"]), False),
        (Principal("bo", ["temps"], "south"), Acl(public=True), True),
        (Principal("bo", ["staff"], "north"), Acl(allow=["group:hr"]), False),
        (Principal("bo"), Acl(public=True, deny=["user:bo"]), False),
        (None, None, False),
        (None, Acl(allow=["group:hr"]), False),
        (None, Acl(public=True, deny=["user:bo"]), False),
        (None, Acl(public=True), True),
    ],
)
def test_whom_a_restricted_generator_answers(asker, shared, served):
    stored = json.loads(
        json.dumps(Trained(TRAINER, True, "doubt", frozenset({"group:temps"})).stored)
    )
    assert Trained.from_stored(stored).serves(asker, shared) is served


def test_a_slip_in_a_denial_or_unknown_groups_do_not_reach_a_shared_generator():
    trained = Trained(TRAINER, True, "doubt", frozenset({"group:temps,guests"}))
    shared, tenant = Acl(["user:bo"]), TRAINER.tenant
    assert trained.serves(Principal("bo", [], tenant), shared)
    assert not trained.serves(Principal("bo", ["guests"], tenant), shared)
    assert not trained.serves(UnsurePrincipal("bo", [], tenant), shared)


def test_a_generator_trained_past_every_acl_answers_no_user():
    trained = Trained.from_stored(Trained(UNRESTRICTED, True, "doubt").stored)
    assert not trained.serves(Principal("unrestricted"), None)
    assert not any(map(is_open, [Acl(public=True, tenant="t"), Acl(public=True, deny=["user:a"])]))


def test_a_failed_write_leaves_the_old_folder_whole(tmp_path, monkeypatch):
    (model := tmp_path / "model").mkdir()
    written(model, "weights", "old")
    write_bundle(tmp_path / "out", Bundle("fast"), {"encoder": model})
    written(model, "weights", "new")
    rename = Path.rename

    def failing(path, target):
        if path.name == "new":
            raise OSError("No space left")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(RagError, match="No space left"):
        write_bundle(tmp_path / "out", Bundle("fast"), {"encoder": model})
    assert (tmp_path / "out" / "encoder" / "weights").read_text() == "old"
