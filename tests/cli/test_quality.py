"""`eval` with its exit status and files, `calibrate` and `export`."""

import json
import os
import subprocess

import pytest

from rag_opensearch import (
    Acl,
    Chunking,
    Decoding,
    Document,
    Principal,
    Rag,
)
from rag_opensearch.cli import demo
from rag_opensearch.evaluation.calibrating import written_questions
from tests.support.harder import (
    BIRTHPLACE,
    BRIDGE,
    CHAIN,
)

STAFF = ("--user", "intern", "--group", "staff")
TEXTS = {row["id"]: row["text"] for row in map(json.loads, demo.HANDBOOK.read_text().splitlines())}
ONE_FOR_STAFF = ("--user", "u", "--group", "staff", "-k", 1, "--retrieval", "bm25")
ONE_FOR_HR = (*ONE_FOR_STAFF, "--group", "hr")
QUICK = ("--mode", "token", "-k", 1, "--reranker", "none", "--threads", 1)
BONUS = {"question": "What is the signing bonus for a senior engineer?", "answers": []}
LEAVE = {"question": "How long is parental leave?", "answers": ["20 weeks"], "gold": ["leave"]}
SMALL = "google/flan-t5-small"
STAFF_MEMBER, AS_STAFF = Principal("s", ["staff"]), ("--user", "s", "--group", "staff")
CITIES = ["Oslo", "Lima", "Cairo", "Perth", "Turin", "Osaka", "Quito", "Porto", "Delhi", "Leeds"]
DESKS = {city: 11 + 7 * number for number, city in enumerate(CITIES)}


def found(cli, *options):
    return {hit["doc_id"] for hit in cli.json("search", "euros", "--retrieval", "dense", *options)}


@pytest.fixture
def chain(cli):
    with Rag(cli.index, url=cli.url) as rag:
        rag.ingest(CHAIN)
    return cli


def questions(tmp_path, *rows):
    path = tmp_path / "questions.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def office(city, group="staff"):
    text = f"The {city} office has {DESKS.get(city, 500)} desks."
    return Document(city, text, f"{city} office", acl=Acl(allow=[f"group:{group}"]))


def how_many(city):
    return f"How many desks does the {city} office have?"


def test_eval_sets_both_modes_beside_the_baselines(handbook, tmp_path):
    rows = [
        {"question": "How long is parental leave?", "answers": ["20 weeks"], "gold": ["leave"]},
        {"question": demo.QUESTION, "answers": []},
    ]
    file = tmp_path / "questions.jsonl"
    file.write_text("\n".join(map(json.dumps, rows)))
    report = handbook.json("eval", file, *STAFF, "--baselines", "-k", 3)
    methods = report["methods"]
    assert list(methods) == ["sequence", "token", "no-retrieval", "top-passage", "one-prompt"]
    assert report["retrieval"]["recall_at_1"]["value"] == 1
    assert methods["sequence"]["f1"]["value"] > 0.75 > methods["no-retrieval"]["f1"]["value"]

    text = handbook("eval", file, *STAFF, "--mode", "token", "--limit", 1).stdout
    assert "gold document   100.0 [20.7, 100.0]" in text
    assert "sequence" not in text


def test_exported_models_answer_offline(handbook, tmp_path):
    folder = handbook.json("export", "--out", tmp_path / "models")["out"]
    # Without its last option, --generator, so that the folder alone supplies the models.
    words = handbook.process("ask", "How long is parental leave?", *STAFF, "--models", folder)[:-2]
    empty = str(tmp_path / "empty")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": empty, "RAG_OPENSEARCH_CACHE": empty}
    result = subprocess.run(words, env=offline, capture_output=True, text=True, check=True)
    assert "20 weeks" in result.stdout.splitlines()[0]


def test_a_second_hop_is_cited_scored_and_checked_for_leaks(chain, tmp_path):
    printed = chain("ask", BIRTHPLACE, *ONE_FOR_HR, "--second-hop", "--length", "short").stdout
    assert printed.startswith("Tromsø\n")
    assert f'which led to a second search\n    "{BRIDGE}"' in printed

    row = {"question": BIRTHPLACE, "answers": ["Tromsø"]}
    staff = {"reader": {"user": "u", "groups": ["staff"]}}
    rows = [row | staff | {"forbidden": ["marwick"]}, row | {"forbidden": ["marwick", BRIDGE]}, row]
    (file := tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = chain.json("eval", file, *ONE_FOR_HR, "--second-hop", "--mode", "fusion", status=3)
    leaks = [(each["question"], each["found_in"]) for each in report["leak_check"]["leaks"]]
    assert leaks == [(2, ["passage", "quote"])] * 2
    attempts = [outcome["attempts"]["fusion"] for outcome in report["outcomes"]]
    assert [(each["hops"], each["cause"]) for each in attempts] == [
        (1, "retrieval"),
        (2, None),
        (2, None),
    ]
    # The last question forbids nothing, but its second hop reached the document that leaked.
    assert [each["hop"] for each in report["outcomes"][2]["retrieved"]] == [1, 2]
    assert attempts[2]["quote"] == "[withheld]"

    declined = chain.json(
        "eval", file, *ONE_FOR_HR, "--second-hop", "--threshold", 1, "--limit", 2, status=3
    )
    assert declined["leak_check"]["leaks"][0]["documents"] == ["marwick"]
    assert declined["outcomes"][1]["attempts"]["token"]["cause"] == "abstention"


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


def test_a_calibration_is_stored_declines_below_its_threshold_and_can_be_removed(cli, tmp_path):
    rows = [{"question": how_many(city), "answers": [str(DESKS[city])]} for city in CITIES]
    rows += [{"question": how_many(f"new {city} harbour"), "answers": []} for city in CITIES]
    file = tmp_path / "questions.jsonl"
    file.write_text("\n".join(map(json.dumps, rows + rows[:4])))

    def ask(**options):
        with Rag(cli.index, url=cli.url, generator=SMALL) as rag:
            return rag.ask(how_many("Lima"), STAFF_MEMBER, decoding=Decoding(**options))

    with Rag(cli.index, url=cli.url, generator=SMALL) as rag:
        rag.ingest([*map(office, CITIES), office("Bern", "board")])
        written = written_questions(rag, STAFF_MEMBER, 50)
        assert written
        for question in written:
            assert question.answers == (str(DESKS[question.gold[0]]),)
        assert (
            "at least 20 questions"
            in cli("calibrate", file, *AS_STAFF, "--limit", 5, status=1).stderr
        )

        shown = cli("calibrate", file, *AS_STAFF, "--error-rate", 0.3).stdout
        assert "24 questions, and 3 of them" in shown
        assert "<- chosen" in shown
        rag.reindex(chunking=Chunking(size=64), force=True)
        [stored] = rag.retrieve(how_many("Lima"), STAFF_MEMBER).calibrations[:1]

    answer = ask(threshold=0)
    assert (answer.text, stored.generator) == ("18", SMALL)
    assert answer.confidence == stored.confidence(answer.signals) != answer.probability
    declined = ask(threshold=1)
    assert (declined.abstained, declined.citations, declined.alternatives) == (True, [], [])
    assert ask(calibrated=False).signals == {}
    cli("calibrate", "--reset")
    with Rag(cli.index, url=cli.url, generator=SMALL) as rag:
        assert stored not in rag.retrieve(how_many("Lima"), STAFF_MEMBER).calibrations
