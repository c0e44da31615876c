"""The benchmarks' entry point, and how their harness saves and resumes."""

import os
import subprocess
import sys
from collections import Counter
from functools import partial

import pytest

from benchmarks import answers
from benchmarks.__main__ import NAMES, main
from benchmarks.support import harness
from benchmarks.support.harness import ROOT, SHOW, URL, Run, parse, revision
from rag_opensearch.evaluation import Question
from tests.support.evaluation import DECLINED, LEAVE, PAY, run, said

RELEASE = "2aeb131"


@pytest.fixture
def start(tmp_path):
    def started(*words):
        words = [*words, "--results", str(tmp_path)]
        return Run("trial", parse("trial", "A trial.", URL | SHOW | {"--size": 1}, words))

    return started


def test_with_no_name_each_benchmark_is_listed_on_one_line(capsys):
    assert main([]) == 0
    _usage, _blank, *lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == NAMES
    assert {"quality", "faults"} <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_each_benchmark_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"usage: python -m benchmarks {name}" in capsys.readouterr().out


def test_an_unknown_name_is_refused_with_the_choices(capsys):
    assert main(["support"]) == 2
    assert "quality" in capsys.readouterr().err


def test_an_interrupted_run_resumes_without_repeating_work(start):
    measured = []

    def square(number, stop_at=None):
        if number == stop_at:
            raise KeyboardInterrupt
        measured.append(number)
        return number**2

    with pytest.raises(KeyboardInterrupt):
        start().each("squares", partial(square, stop_at=2), range(4))
    resumed = start()
    assert "2 results are from" in resumed.heading
    assert resumed.each("squares", square, range(4)) == [0, 1, 4, 9]
    assert measured == [0, 1, 2, 3]


def test_interleaved_timings_resume_by_whole_cases(start):
    calls = []

    def timed(stop_after=None):
        def method(case):
            if calls.count(case) == 1 and case == stop_after:
                raise KeyboardInterrupt
            calls.append(case)
            return case, stop_after is None

        return start().interleaved("pairs", {"a": method, "b": method}, [0, 1, 2], "warm-up")

    with pytest.raises(KeyboardInterrupt):
        timed(stop_after=1)
    results, seconds = timed()
    assert results["a"] == results["b"] == [(0, False), (1, True), (2, True)]
    assert timed() == (results, seconds)
    assert Counter(calls) == {"warm-up": 4, 0: 2, 1: 3, 2: 2}


def test_other_options_settings_or_code_start_again(start, monkeypatch):
    assert start().saved("key", str, "first") == "first"
    assert start("--size", "1").saved("key", str, "again") == "first"
    assert start("--show").saved("key", str, "shown") == "first"
    assert start("--size", "2").saved("key", str, "option") == "option"
    assert start("--fresh").saved("key", str, "fresh") == "fresh"
    assert start().saved("key", str, "again") == "fresh"
    monkeypatch.setenv("RAG_OPENSEARCH_THREADS", "7")
    assert start().saved("key", str, "setting") == "setting"
    monkeypatch.setattr(harness, "revision", lambda *_: "edited")
    assert start().saved("key", str, "code") == "code"


def test_the_revision_follows_the_code_and_not_the_docs(tmp_path):
    (code := tmp_path / "rag_opensearch" / "rag.py").parent.mkdir()
    code.write_text("k = 5")
    before = revision(tmp_path)
    (tmp_path / "README.md").write_text("Hello")
    assert revision(tmp_path) == before
    code.write_text("k = 6")
    assert revision(tmp_path) != before


def test_two_measurements_cannot_share_a_key(start):
    started = start()
    started.saved("key", int)
    with pytest.raises(ValueError, match="Two measurements"):
        started.saved("key", float)


def test_a_password_in_the_url_is_neither_shown_nor_saved(start, tmp_path):
    start("--url", "http://user:hunter2@cluster.invalid").saved("key", int)
    assert "hunter2" not in start("--url", "http://user:hunter2@cluster.invalid").heading
    (file,) = tmp_path.rglob("*.pickle")
    assert b"hunter2" not in bytes(file) + file.read_bytes()


@pytest.mark.parametrize(
    ("reply", "mark"),
    [
        (said(f"Yes. {LEAVE.text}", LEAVE), answers.RIGHT),
        (said(f"No. {LEAVE.text}", LEAVE), answers.WRONG),
        (said(LEAVE.text, LEAVE), answers.RULE),
        (said(LEAVE.text, PAY), answers.OTHER),
        (said("Parental leave lasts 20 weeks.", LEAVE), answers.OTHER),
        (said(LEAVE.text + " And so on." * 25, LEAVE), answers.OTHER),
        (DECLINED, answers.DECLINED),
    ],
)
def test_a_rule_counts_only_if_it_is_cited_nearly_whole_and_short(reply, mark):
    question = Question("Is it paid?", ("yes",), ("leave",))
    attempt = run((question, [LEAVE], reply)).outcomes[0].attempts["token"]
    assert answers.judged(question, attempt, LEAVE.text) == mark


def test_the_checkout_worker_starts_with_the_release(tmp_path):
    command = ["git", "archive", "--output", tmp_path / "release.zip", RELEASE, "rag_opensearch"]
    if not (ROOT / ".git").exists() or subprocess.run(command, cwd=ROOT).returncode:
        pytest.skip("This checkout lacks the release's commit.")
    for checkout in tmp_path / "release.zip", ROOT:
        subprocess.run(
            [sys.executable, "-c", "import checkout_worker"],
            cwd=ROOT / "benchmarks" / "support",
            env=os.environ | {"PYTHONPATH": str(checkout)},
            check=True,
        )
