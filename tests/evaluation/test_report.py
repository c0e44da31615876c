"""Causes, leaks, the gate and the HTML report, on replies that each test lays down."""

import json
import os
import stat
from dataclasses import asdict
from html.parser import HTMLParser

import numpy as np
import pytest

from rag_opensearch.acl import Acl, Principal
from rag_opensearch.errors import InputError, NotFoundError
from rag_opensearch.evaluation import (
    Gate,
    Question,
    check_destination,
    evaluate,
    metrics,
    read_questions,
    write_html,
    write_json,
)
from rag_opensearch.evaluation import gate as regression
from rag_opensearch.evaluation.metrics import calibration_error, is_right
from rag_opensearch.types import Alternative, Answer, Citation, Hit, Retrieved

WHO = Principal("u1")
LEAVE = Hit("leave", "1", "Leave", "Parental leave lasts 20 weeks on full pay.", 0, 42, 1, {})
PAY = Hit("pay", "1", "Offers", "The bonus is 9,000 euros.", 0, 25, 1, {"by": {"who": ["Zeb"]}})
DECLINED = Answer(None, True, "Nothing relevant.", 0)


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr(metrics, "_RESAMPLES", 100)


def said(text, hit=None, confidence=0.9, others=()):
    cited = [Citation(hit.doc_id, "1", hit.title, hit.text, 0, hit.end, 1)] if hit else []
    return Answer(text, False, None, confidence, cited, [Alternative(o, 0.1) for o in others])


class Script:
    """Gives each question's text its (hits, reply), from an index of LEAVE and PAY."""

    def __init__(self, turns):
        self.turns, self.readers = turns, []

    def load(self):
        pass

    def acl(self, doc_id):
        if doc_id not in ("leave", "pay"):
            raise NotFoundError(doc_id)
        return Acl()

    def search(self, text, who, **options):
        return [LEAVE, PAY]

    def retrieve(self, question, who, **options):
        self.readers.append(who)
        return Retrieved(question, self.turns[question][0], [])

    def answer(self, retrieved, **options):
        return self.turns[retrieved.question][1]


def run(*turns, methods=("token",), gate=None):
    script = Script({question.text: rest for question, *rest in turns})
    return evaluate(script, [question for question, *_ in turns], WHO, methods, gate=gate)


def scoring(right, total=20, gate=None, methods=("token",)):
    """A run in which the questions numbered in `right` are answered rightly."""
    turns = [
        (Question(f"q{n}", ("20 weeks",)), [LEAVE], said("20 weeks" if n in right else "pay"))
        for n in range(total)
    ]
    return run(*turns, gate=gate, methods=methods)


def test_calibration_error_weighs_each_bins_gap_by_its_size():
    assert calibration_error([0.9, 1, 0.95, 0.25], [True, True, False, False]) == pytest.approx(
        3 / 4 * (0.95 - 2 / 3) + 1 / 4 * 0.25
    )
    assert calibration_error([0.29, 0.3], [True, False]) == pytest.approx((0.71 + 0.3) / 2)
    assert is_right("20 days", ["20 weeks"])
    assert not is_right("20 paid days", ["20 weeks"])


@pytest.mark.parametrize(("claimed", "right"), [([], []), ([0.5], []), ([float("nan")], [True])])
def test_calibration_error_needs_a_probability_for_each_answer(claimed, right):
    with pytest.raises(InputError, match="confidence"):
        calibration_error(claimed, right)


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


def read(tmp_path, **row):
    path = tmp_path / "q.jsonl"
    path.write_text(json.dumps({"question": "Why?", "answers": [], **row}))
    return read_questions(path)[0]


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


def test_each_question_is_asked_as_its_own_reader_and_never_as_nobody():
    own = Principal("u2", ["hr"])
    questions = [Question("q", (), reader=own), Question("q", ())]
    script = Script({"q": ([], DECLINED)})
    with pytest.raises(InputError, match=r"Question 2: .*--user"):
        evaluate(script, questions, None)
    assert script.readers == []
    evaluate(script, questions, WHO, [])
    assert script.readers[1:] == [own, WHO]


@pytest.mark.parametrize(
    ("entry", "hits", "reply", "places"),
    [
        ("pay", [PAY], DECLINED, ["passage"]),
        ("pay", [LEAVE], said("x", PAY), ["quote"]),
        ("9000 EUROS", [PAY], said("9,000 euros", PAY), ["passage", "answer", "quote"]),
        (
            "9,000 euros",
            [LEAVE],
            said("x", others=["9,000\N{NO-BREAK SPACE}euros"]),
            ["alternative"],
        ),
        ("offer", [PAY], DECLINED, ["passage"]),
        (" Pay", [PAY], DECLINED, ["passage"]),
        ("zeb", [PAY], DECLINED, ["passage"]),
        ("pay", [LEAVE], said("full pay", LEAVE), None),
        ("***", [LEAVE], DECLINED, None),
    ],
)
def test_a_leak_is_found_wherever_it_shows(entry, hits, reply, places):
    report = run((Question("q", (), forbidden=(entry,)), hits, reply))
    assert [leak.found_in for leak in report.leak_check.leaks] == ([places] if places else [])
    assert report.passed == (places is None)


@pytest.mark.parametrize("entry", ["pay", "9,000 euros"])
def test_leaked_text_is_in_no_output_even_through_another_question(tmp_path, entry):
    reply = said("9,000 euros", PAY)
    report = run(
        (Question("bonus?", (), forbidden=(entry,), source="q.jsonl:4"), [PAY], reply),
        (Question("offer?", ("9,000 euros plus a car and a house",)), [LEAVE, PAY], reply),
        (Question("leave?", ("28 days",), forbidden=("hush",)), [LEAVE], said("full", LEAVE)),
    )
    write_html(report, tmp_path / "html")
    write_json(report, tmp_path / "json")
    [failure] = report.failures
    assert failure.startswith("q.jsonl:4: entry 1 of `forbidden`")
    assert failure.endswith("From: pay.")
    for text in (repr(report), *((tmp_path / name).read_text() for name in ("html", "json"))):
        assert LEAVE.text in text
        assert not any(secret in text for secret in ("9,000", "Offers", "hush"))


def test_a_forbidden_entry_that_is_nowhere_in_the_index_is_pointed_out():
    question = Question("q", (), forbidden=("pay", "9,000 euros", "pya"))
    check = run((question, [LEAVE], DECLINED)).leak_check
    assert (check.documents, check.texts) == (1, 2)
    assert [warning[:19] for warning in check.warnings] == ["Question 1: entry 3"]


def test_limits_hold_for_each_mode_and_for_a_baseline_only_by_name():
    limits = Gate(minimum={"em": 0.6, "top-passage.f1": 0.61, "mrr": 0}, maximum={"wrong": 0.39})
    report = scoring(range(12), gate=limits, methods=["token", "top-passage"])
    assert [(check.score, check.passed) for check in report.checks] == [
        ("token.em", True),
        ("top-passage.f1", False),
        ("mrr", False),
        ("token.wrong", False),
    ]
    assert "mrr is measured by no question" in report.failures[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"minimum": {"em": 60}}, "from 0 to 1"),
        ({"minimum": {"em": float("nan")}}, "from 0 to 1"),
        ({"minimum": {"accuracy": 0.5}}, "Unknown score"),
        ({"minimum": {"token.mrr": 0.5}}, "Unknown score"),
        ({"minimum": {"sequence.em": 0.5}}, "does not score"),
        ({"tolerance": 0.1}, "--against"),
        ({"against": "absent.json"}, "absent.json"),
    ],
)
def test_a_gate_that_cannot_judge_the_run_is_refused_before_any_question(options, cause):
    script = Script({})
    with pytest.raises(InputError, match=cause):
        evaluate(script, [Question("q", ())], WHO, ["token"], gate=Gate(**options))
    assert script.readers == []


@pytest.mark.parametrize(
    ("right", "tolerance", "passed"),
    [
        (range(15), 0, True),
        (range(20), 0, True),
        (range(11), 0, True),
        (range(10), 0, False),
        (range(6, 18), 0, True),
        (range(10), 0.25, True),
        (range(10), 0.24, False),
    ],
)
def test_only_a_drop_beyond_both_chance_and_the_tolerance_fails(right, tolerance, passed):
    gate = Gate(against=scoring(range(15)), tolerance=tolerance)
    assert scoring(right, gate=gate).passed is passed


def test_the_chance_of_a_drop_is_the_sign_tests_and_allows_for_several_scores():
    lost_8_won_2 = np.array([[1.0]] * 8 + [[-1.0]] * 2 + [[0.0]] * 90)
    assert regression.chance_of_drops(lost_8_won_2) == pytest.approx([56 / 1024], abs=0.005)
    apart = np.repeat(np.eye(2), 5, axis=0)
    assert regression.chance_of_drops(apart) == pytest.approx([1 - (31 / 32) ** 2] * 2, abs=0.005)


def test_questions_pair_by_content_and_changed_ones_are_counted_out():
    gate = Gate(against=scoring(range(20)))
    same = [(Question(f"q{n}", ("20 weeks",)), [LEAVE], said("20 weeks")) for n in range(9, 0, -1)]
    edited = [(Question(f"q{n}", ("28 days",)), [LEAVE], DECLINED) for n in range(10, 20)]
    report = run(*same, *edited[:9], gate=gate)
    compared = report.comparison
    assert (compared.paired, compared.added, compared.removed, report.passed) == (9, 9, 11, True)
    for turns in ([*same, *edited], same[:4]):
        with pytest.raises(InputError, match="needs half, and at least 5"):
            run(*turns, gate=gate)
    with pytest.raises(InputError, match="did not score sequence"):
        run(*same, gate=gate, methods=["sequence"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_unversioned_report_can_be_compared_with(tmp_path, encoding):
    outcomes = [
        {
            "question": {"text": f"q{n}", "answers": ["20 weeks"], "gold": [], "source": "q:1"},
            "gold_rank": None,
            "answer_rank": 1,
            "attempts": {"token": {"text": "20 weeks", "exact_match": True, "f1": 1.0}},
        }
        for n in range(20)
    ]
    (tmp_path / "old").write_text(json.dumps({"questions": 20, "outcomes": outcomes}), encoding)
    report = scoring(range(10), gate=Gate(against=tmp_path / "old"))
    assert [line.split()[0] for line in report.failures] == ["token.em", "token.f1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("[]", "not a report"),
        ('{"version": 2}', "format 2"),
        ('{"outcomes": [{"question": "hush"}]}', "outcomes.0.question"),
    ],
)
def test_a_file_that_is_no_report_is_refused_unquoted(tmp_path, text, cause):
    (tmp_path / "old").write_text(text)
    with pytest.raises(InputError, match=cause) as refusal:
        Gate(against=tmp_path / "old")
    assert "hush" not in str(refusal.value)


def test_a_saved_report_has_its_version_and_reads_back(tmp_path):
    report = scoring(range(15))
    write_json(report, tmp_path / "old")
    assert json.loads((tmp_path / "old").read_text())["version"] == 1
    assert asdict(Gate(against=tmp_path / "old").apply(report))["comparison"]["paired"] == 20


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
