"""`eval` in a user's CI: its exit status, and the files that it leaves."""

import json

import pytest

QUICK = ("--mode", "token", "-k", 1, "--reranker", "none", "--threads", 1)
BONUS = {"question": "What is the signing bonus for a senior engineer?", "answers": []}
LEAVE = {"question": "How long is parental leave?", "answers": ["20 weeks"], "gold": ["leave"]}


def questions(tmp_path, *rows):
    path = tmp_path / "questions.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def test_a_leak_fails_the_run_and_is_named_without_its_text(handbook, tmp_path):
    row = {**BONUS, "forbidden": ["pay", "9,000 euros"]}
    readers = [{"user": "u1", "groups": groups} for groups in (["staff"], ["staff", "hr"])]
    file = questions(tmp_path, *({**row, "reader": reader} for reader in readers))
    result = handbook("eval", file, *QUICK, "--json", "--html", tmp_path / "page", status=3)
    check = json.loads(result.stdout)["leak_check"]
    found = [(leak["question"], leak["kind"], leak["documents"]) for leak in check["leaks"]]
    assert found == [(2, "document", ["pay"]), (2, "text", ["pay"])]
    assert check["warnings"] == []
    assert f"Failed: {file}:2: entry 1" in result.stderr
    assert "9,000" not in result.output + (tmp_path / "page").read_text()


def test_a_drop_from_saved_output_fails_the_run(handbook, tmp_path):
    run = ("eval", questions(tmp_path, *[LEAVE] * 5), "--user", "u1", *QUICK, "--min", "f1=0.5")
    saved = tmp_path / "saved.json"
    saved.write_text(handbook(*run, "--group", "staff", "--json").stdout)
    result = handbook(*run, "--against", saved, status=3)
    assert "Failed: token.f1 is 0, and its minimum is 0.5." in result.stderr
    assert "Failed: recall went from 1.000 to 0.000" in result.stderr
    assert "token   5    5          0           0" in result.stdout
    assert result.stdout.endswith("Failed.\n")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("", "--user NAME, or --unrestricted"),
        ("--user u --min em", "em=0.6"),
        ("--user u --min em=0.1 --min em=0.2", "twice"),
        ("--user u --html {}/absent/page", "cannot be written"),
        ("--user u --html {}/questions.jsonl", "its own input"),
    ],
)
def test_misuse_is_an_error_before_the_index_is_read(cli, tmp_path, options, remedy):
    words = [word.format(tmp_path) for word in options.split()]
    assert remedy in cli("eval", questions(tmp_path, LEAVE), *words, status=1).stderr
