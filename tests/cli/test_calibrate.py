"""`calibrate` fits an index's own abstention, which every reader then uses."""

import json

from rag_opensearch import Acl, Chunking, Decoding, Document, Principal, Rag
from rag_opensearch.evaluation.calibrating import written_questions

SMALL = "google/flan-t5-small"
STAFF, AS_STAFF = Principal("s", ["staff"]), ("--user", "s", "--group", "staff")
CITIES = ["Oslo", "Lima", "Cairo", "Perth", "Turin", "Osaka", "Quito", "Porto", "Delhi", "Leeds"]
DESKS = {city: 11 + 7 * number for number, city in enumerate(CITIES)}


def office(city, group="staff"):
    text = f"The {city} office has {DESKS.get(city, 500)} desks."
    return Document(city, text, f"{city} office", acl=Acl(allow=[f"group:{group}"]))


def how_many(city):
    return f"How many desks does the {city} office have?"


def test_a_calibration_is_stored_declines_below_its_threshold_and_can_be_removed(cli, tmp_path):
    rows = [{"question": how_many(city), "answers": [str(DESKS[city])]} for city in CITIES]
    rows += [{"question": how_many(f"new {city} harbour"), "answers": []} for city in CITIES]
    file = tmp_path / "questions.jsonl"
    file.write_text("\n".join(map(json.dumps, rows + rows[:4])))

    def ask(**options):
        with Rag(cli.index, url=cli.url, generator=SMALL) as rag:
            return rag.ask(how_many("Lima"), STAFF, decoding=Decoding(**options))

    with Rag(cli.index, url=cli.url, generator=SMALL) as rag:
        rag.ingest([*map(office, CITIES), office("Bern", "board")])
        written = written_questions(rag, STAFF, 50)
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
        [stored] = rag.retrieve(how_many("Lima"), STAFF).calibrations[:1]

    answer = ask(threshold=0)
    assert (answer.text, stored.generator) == ("18", SMALL)
    assert answer.confidence == stored.confidence(answer.signals) != answer.probability
    declined = ask(threshold=1)
    assert (declined.abstained, declined.citations, declined.alternatives) == (True, [], [])
    assert ask(calibrated=False).signals == {}
    cli("calibrate", "--reset")
    with Rag(cli.index, url=cli.url, generator=SMALL) as rag:
        assert stored not in rag.retrieve(how_many("Lima"), STAFF).calibrations
