"""`evaluate`: who asks, what is scored, and the cause of each miss."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from rag_opensearch.acl import UNRESTRICTED, Principal
from rag_opensearch.errors import InputError
from rag_opensearch.evaluation import (
    Question,
    evaluate,
)
from rag_opensearch.types import Answer, Citation, Hit, Turn
from tests.support.evaluation import DECLINED, LEAVE, PAY, WHO, Script, run, said

pytestmark = pytest.mark.usefixtures("few_resamples")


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
    monkeypatch.setattr("rag_opensearch.evaluation.run.perf_counter", lambda: rag.clock)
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
        evaluate(ScriptedRag(), [Question("long", (), source="q.jsonl:7")], UNRESTRICTED, ["token"])


def test_an_unknown_method_is_refused_before_any_work():
    rag = ScriptedRag()
    with pytest.raises(InputError, match="Unknown method 'tokens'"):
        evaluate(rag, [Question("Why?", ())], UNRESTRICTED, ["tokens"])
    assert rag.calls == []


def test_abstentions_are_neither_wrong_answers_nor_part_of_the_calibration_error():
    scores = run(
        (Question("a", ("20 weeks",)), [LEAVE], said("20 weeks", confidence=0.8)),
        (Question("b", ("20 weeks",)), [LEAVE], said("pay", confidence=0.8)),
        (Question("c", ("20 weeks",)), [LEAVE], DECLINED),
    ).methods["token"]
    assert (scores.calibration_error.value, scores.calibration_error.n) == (pytest.approx(0.3), 2)
    assert scores.wrong.value == 1 / 3
    assert scores.misses == {"retrieval": 0, "generation": 1, "abstention": 1}


@pytest.mark.parametrize(
    ("answers", "gold", "reply", "method", "cause"),
    [
        (["20 weeks"], [], said("20 paid weeks"), "token", None),
        ([], [], DECLINED, "token", None),
        ([], [], said("20 weeks"), "token", "abstention"),
        (["20 weeks"], [], DECLINED, "token", "abstention"),
        (["20 weeks"], [], said("pay"), "token", "generation"),
        (["28 days"], [], said("pay"), "token", "retrieval"),
        (["28 days"], [], DECLINED, "token", "retrieval"),
        (["28 weeks"], ["leave"], said("pay"), "token", "retrieval"),
        (["20 weeks"], ["sabbatical"], said("pay"), "token", "retrieval"),
        (["fully paid for 20 weeks of leave"], ["leave"], said("no"), "token", "generation"),
        (["Yes"], ["leave"], said("no"), "token", "generation"),
        (["20 weeks"], [], said("pay"), "top-passage", "retrieval"),
        (["28 days"], [], said("pay"), "no-retrieval", "generation"),
    ],
)
def test_a_miss_has_one_cause(answers, gold, reply, method, cause):
    report = run((Question("q", answers, gold), [PAY, LEAVE], reply), methods=[method])
    assert report.outcomes[0].attempts[method].cause == cause


@pytest.mark.parametrize(("added", "quoted"), [("", True), (" Or more.", False)])
def test_a_long_answer_is_held_against_all_of_its_quotes(added, quoted):
    reply = said(f"Yes. {LEAVE.text} {PAY.text}{added}")
    reply = replace(reply, form="verdict", citations=[LEAVE.citation(1), PAY.citation(0)])
    attempt = run((Question("q", ("yes",)), [LEAVE], reply)).outcomes[0].attempts["token"]
    assert (attempt.quote_has_answer, attempt.exact_match, attempt.cause) == (quoted, True, None)


def test_a_question_is_asked_after_its_history():
    script, history = Script({"q": ([], DECLINED)}), (Turn("Who?", "Jo"),)
    evaluate(script, [Question("q", (), history=history)], WHO, [])
    assert script.options["history"] == history


def test_each_question_is_asked_as_its_own_reader_and_never_as_nobody():
    own = Principal("u2", ["hr"])
    questions = [Question("q", (), reader=own), Question("q", ())]
    script = Script({"q": ([], DECLINED)})
    with pytest.raises(InputError, match=r"Question 2: .*--user"):
        evaluate(script, questions, None)
    assert script.readers == []
    evaluate(script, questions, WHO, [])
    assert script.readers[1:] == [own, WHO]
