"""`ask` with a model that writes, and with an endpoint that fails."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rag_opensearch import Principal, Turn
from rag_opensearch.cli import app, render
from tests.support.endpoint import Held, mocked
from tests.support.written import (
    FIRST,
    HOW,
    NARROW,
    PAID,
    PATIENCE,
    SECOND,
    TEXTS,
    busy,
    travel_index,
    writer,
    writing,
)

OPENING = f"    {FIRST} [1]"
FALSE = ["It costs 77 euros a day.", "Pay 88 euros to us."]


@pytest.fixture(scope="module")
def index(opensearch_url):
    with travel_index(opensearch_url) as name:
        yield name


@pytest.fixture
def words(opensearch_url, index):
    return lambda mock, *first: [
        *(first or ("ask", HOW)),
        *("--url", opensearch_url, "--index", index, "--user", "u", "--group", "staff"),
        *("--reranker", "none", "--checker", "none", "--retrieval", "bm25", "-k", "1"),
        *("--endpoint", mock.url, "--endpoint-model", "small"),
    ]


def run(arguments, status=0):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@contextmanager
def after_its_opening(arguments):
    command, pipe = [sys.executable, "-m", "rag_opensearch", *arguments], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe) as process:
        try:
            assert os.read(process.stdout.fileno(), 1000).decode() == OPENING
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("draft", "part"),
    [
        (f"{FIRST} {SECOND} {PAID}", "days. [2]"),
        (f"1. {FIRST}\n2. {FALSE[0]}\n3. {SECOND}\n4. {FALSE[1]}", "[1]\n    […]\n    3. Your"),
        (f"{SECOND} {FALSE[0]} {FALSE[1]}", "[1]\n\n    From the source:\n"),
        (FALSE[0], FIRST),
    ],
    ids=["wrapped", "list with gaps", "too little", "nothing kept"],
)
@pytest.mark.parametrize("question", [HOW, "How do I claim them?"])
def test_an_answer_printed_in_parts_is_the_whole_answers_print(
    opensearch_url, index, words, question, draft, part
):
    earlier, who = "What are travel expenses?", Principal("u", ["staff"])
    with writing(opensearch_url, index, writer(draft)) as (rag, mock):
        printed = run(words(mock, "ask", question, "--after", earlier)).stdout
        whole = render.answer(rag.ask(question, who, history=[Turn(earlier)], **NARROW))
    untimed = [re.sub(r"in [\d.]+ s", "", each) for each in (printed, f"{whole}\n")]
    assert untimed[0] == untimed[1]
    assert part in printed
    assert printed.startswith("Taken as") == (question != HOW)


@pytest.mark.parametrize(
    ("draft", "ending"),
    [
        (f"{FIRST} {SECOND}", f"{FIRST} {SECOND}\n ['travel', 'travel']\n"),
        (busy, f"It asks for a wait of 600 s. {[TEXTS['travel']]}\n"),
    ],
    ids=["whole", "failed"],
)
def test_the_manuals_python_example_prints_as_it_goes(opensearch_url, index, capsys, draft, ending):
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    example = manual.split("## Streaming\n\n```python\n")[1].split("```")[0]
    with writing(opensearch_url, index, writer(draft)) as (rag, _):
        exec(example, {"rag": rag, "who": Principal("u", ["staff"])})
    assert capsys.readouterr().out.endswith(ending)


def test_json_is_one_object_and_the_searches_can_be_turned_off(words):
    with mocked(writer(f"{FIRST} {PAID}", PAID)) as mock:
        assert json.loads(run([*words(mock), "--json"]).stdout)["text"] == f"{FIRST} {PAID}"
        mock.reply = writer(f"{FIRST} {PAID}", PAID)
        without = run([*words(mock), "--json", "--max-searches", "0", "--group-size", "1"])
        assert json.loads(without.stdout)["text"] == FIRST
        assert "group size" in run([*words(mock), "--group-size", "0"], 1).stderr


def test_a_models_control_codes_are_printed_as_text(words):
    with mocked(writer("Fill in \x1b[2Jthe \u202eform.")) as mock:
        printed = run([*words(mock), "--no-abstain"]).stdout
    assert printed.startswith("    Fill in \\x1b[2Jthe \\u202eform. [")


def test_ctrl_c_stops_the_request_and_gives_the_sources_of_what_was_printed(words):
    with mocked(writer(held := Held(f"{FIRST} "))) as mock, after_its_opening(words(mock)) as ask:
        ask.send_signal(signal.SIGINT)
        rest, said = ask.communicate(timeout=PATIENCE)
        assert held.left.wait(PATIENCE)
    assert (ask.returncode, said) == (130, b"Interrupted. What was finished is kept.\n")
    assert rest.startswith(b"\n\n[1] (travel, 0-50)")


def test_a_closed_pipe_stops_the_request_at_the_next_sentence(words):
    first, again = Held(f"{FIRST} ", PAID), Held(f"{PAID} ")
    with mocked(writer(first, again)) as mock, after_its_opening(words(mock)) as ask:
        ask.stdout.close()
        first.go_on.set()
        assert again.left.wait(PATIENCE)
        assert ask.wait(PATIENCE) == 141
        assert ask.stderr.read() == b"Error: the output was closed before all of it was written.\n"


def test_what_was_printed_stands_when_the_endpoint_then_fails(words):
    with mocked(writer(f"{FIRST} {PAID}", busy)) as mock:
        result = run(words(mock), 1)
    assert result.stdout.startswith(f"{OPENING}\n\n[1] (travel, 0-50)")
    assert "\n\nThe answer is unfinished.\n\nRelated passages" in result.stdout
    assert "status 429" in result.stderr


@pytest.mark.parametrize("asked", [("ask", HOW), ("verify", "Travel is free.")])
def test_a_failing_endpoint_leaves_the_permitted_passages_to_read(words, asked):
    with mocked(busy) as mock:
        mock.verdict = None
        plain, as_json = run(words(mock, *asked), 1), run([*words(mock, *asked), "--json"], 1)
    assert " ".join(plain.stdout.split()).endswith(TEXTS["travel"])
    assert plain.stderr.startswith(f"Error: The endpoint {mock.url} replied with status 429.")
    problem = json.loads(as_json.stdout)
    assert plain.stderr == as_json.stderr == f"Error: {problem['error']['message']}\n"
    assert [hit["text"] for hit in problem["related"]] == [TEXTS["travel"]]
