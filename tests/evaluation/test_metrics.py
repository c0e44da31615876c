import json
from types import SimpleNamespace

import pytest

from rag_opensearch.acl import UNRESTRICTED
from rag_opensearch.errors import InputError
from rag_opensearch.evaluation import Question, evaluate, metrics, read_questions, run
from rag_opensearch.evaluation.metrics import contains, exact_match, f1
from rag_opensearch.types import Answer, Citation, Hit


@pytest.mark.parametrize(
    ("prediction", "answers", "matches", "overlap"),
    [
        ("The  U.S. Army!", ["navy", "us army"], True, 1),
        ("20 paid weeks", ["20 weeks", "weeks"], False, 0.8),
        ("no no no", ["no"], False, 0.5),
        ("the", ["Paris"], False, 0),
        (None, ["Paris"], False, 0),
        (None, ["A"], False, 0),
        (None, [], True, 1),
        ("the", [], False, 0),
    ],
)
def test_answers_are_scored_as_squad_scores_them(prediction, answers, matches, overlap):
    assert exact_match(prediction, answers) is matches
    assert f1(prediction, answers) == pytest.approx(overlap)


def test_containing_an_answer_means_its_whole_words_in_a_row():
    assert contains("In PARIS's old\nquarter", "Paris")
    assert contains("In Paris's old\nquarter", "the old quarter.")
    assert not contains("In 1984", "19")
    assert not contains("The", "the")


@pytest.mark.parametrize(
    ("successes", "n", "low", "high"), [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611)]
)
def test_a_share_has_wilsons_interval(successes, n, low, high):
    estimate = metrics.share([number < successes for number in range(n)])
    assert (estimate.low, estimate.high) == pytest.approx((low, high), abs=1e-4)


def test_the_bootstrap_repeats_and_agrees_with_the_normal_interval():
    estimate = metrics.mean([0, 1] * 200)
    assert estimate == metrics.mean([0, 1] * 200)
    assert (estimate.low, estimate.high) == pytest.approx((0.451, 0.549), abs=0.006)


def test_pairing_finds_a_gain_that_separate_intervals_hide():
    first, second = [1] * 58 + [0] * 42, [1] * 50 + [0] * 50
    assert metrics.mean(first).low < metrics.mean(second).high
    assert metrics.paired_difference(first, second).low > 0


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


class ScriptedRag:
    """Always finds the same two passages. Its clock moves only when it works."""

    def __init__(self):
        self.clock = 0
        self.calls = []

    def load(self):
        self.clock += 1000

    def retrieve(self, question, who, **options):
        self.clock += 1
        self.calls.append("retrieve")
        texts = {"a": "It is red.", "b": "It is blue."}
        hits = [Hit(name, "1", "", text, 0, 9, 1, {}) for name, text in texts.items()]
        return SimpleNamespace(question=question, hits=hits)

    def answer(self, retrieved, *, mode, decoding, on_search):
        self.clock += 10
        self.calls.append(mode)
        if retrieved.question == "long":
            raise InputError("Shorten it.")
        if mode == "no-retrieval":
            return Answer("green", False, None, 1)
        if retrieved.question == "none":
            return Answer(None, True, "no evidence", 0)
        return Answer("red", False, None, 1, [Citation("a", "1", "", "It is red.", 0, 10, 1)])


def test_each_method_is_scored_on_one_retrieval_a_question(monkeypatch):
    rag = ScriptedRag()
    monkeypatch.setattr(run, "perf_counter", lambda: rag.clock)
    questions = [
        Question("first", ("red",), ("a",)),
        Question("second", ("blue",), ("b",)),
        Question("missed", ("pink",), ("c",)),
        Question("none", ()),
    ]
    report = evaluate(rag, questions, UNRESTRICTED, ["token", "no-retrieval"], k=2)

    turns = ["retrieve", "token", "no-retrieval", "retrieve", "no-retrieval", "token"]
    assert rag.calls[1:] == turns * 2
    found, token, bare = report.retrieval, *report.methods.values()
    assert (found.recall_at_1.value, found.recall_at_k.value, found.mrr.value) == (
        1 / 3,
        2 / 3,
        0.5,
    )
    assert (found.answer_recall_at_1.value, found.answer_recall_at_k.value) == (1 / 3, 2 / 3)
    assert (token.exact_match.value, token.abstained.value) == (0.5, 0.25)
    assert (token.abstained_on_unanswerable.value, bare.abstained_on_unanswerable.value) == (1, 0)
    assert (token.quote_has_answer.value, token.cites_gold.value) == (1, 1 / 3)
    assert [each.latency_p95.value for each in (found, token, bare)] == [1, 11, 10]
    [difference] = report.differences
    assert (difference.first, difference.exact_match.value) == ("token", 0.5)


def test_scores_that_no_question_supports_are_absent():
    report = evaluate(ScriptedRag(), [Question("none", ())], UNRESTRICTED, ["token"])
    assert report.retrieval.mrr is report.methods["token"].quote_has_answer is None


def test_a_question_that_a_model_refuses_is_named():
    with pytest.raises(InputError, match=r"q\.jsonl:7: Shorten it"):
        evaluate(ScriptedRag(), [Question("long", (), source="q.jsonl:7")], UNRESTRICTED)


def test_an_unknown_method_is_refused_before_any_work():
    rag = ScriptedRag()
    with pytest.raises(InputError, match="Unknown method 'tokens'"):
        evaluate(rag, [Question("Why?", ())], UNRESTRICTED, ["tokens"])
    assert rag.calls == []
