"""Exact values, from ingest to the answer, with the default models."""

import uuid

import docx
import pytest

from rag_opensearch import Acl, Decoding, Document, Principal, Rag
from rag_opensearch.text import contains

FIRST = ["Ana", "Boris", "Chen", "Dara", "Emil", "Fay", "Gus", "Hana", "Ivo"]
LAST = ["Adler", "Brandt", "Costa", "Duarte", "Engel", "Fuchs", "Gomez", "Haas"]
TICKETS = {n: f"{FIRST[n % 9]} {LAST[n % 8]}" for n in range(4110, 4181) if n != 4127}
LEVELS = {day: 400 + day * 37 % 101 for day in range(1, 22) if day != 9}
JAVA = {"2.1": 8, "2.10": 17, "2.1.1": 11, "3.0": 21}
TOWNS = ["Bern", "Graz", "Lyon", "Porto", "Turin", "Malmo"]
SOLD = {town: 120 + 13 * n for n, town in enumerate(TOWNS)}
STOLEN = {town: 31 + 7 * n for n, town in enumerate(TOWNS)}
TABLES = {
    "This table counts the bicycles that were sold.": SOLD,
    "This table counts the bicycles that were stolen.": STOLEN,
}
TEXTS = {
    "lines": "\n".join(f"QAT-{n} is assigned to {name}" for n, name in TICKETS.items()),
    "versions": " ".join(f"Gateway {v} requires Java {java}." for v, java in JAVA.items()),
    "slashes": "date,level\n03/04/2025,511\n04/03/2025,622\n05/03/2025,733",
    "characters": "\n\n".join(
        [
            "The hinge is rated for 10⁶ cycles.",
            "The drain pipe is 1½ inches wide.",
            "To rebuild the cache, run the command `cachectl rebuild`.",
            "The Polish office is in Łódź.",
            "The Japanese office is called 東京支社.",
        ]
    ),
    "form": "Payment method: ☐ Cheque ☒ Bank transfer\n\nDelivery: ☒ Courier ☐ Post ☐ Pickup",
    "rules": "Staff who earn under $60,000 get a rail pass. Reviews are held on 30 November, for "
    "everyone who started before 1 October.",
}


def markdown(tables):
    return "\n\n".join(
        f"{caption}\n\n| Town | Bicycles |\n|---|---|\n"
        + "\n".join(f"| {town} | {count} |" for town, count in rows.items())
        for caption, rows in tables.items()
    )


def write_files(folder):
    """A file for each group."""
    (folder / "tickets.csv").write_text(
        "Ticket,Assignee\n" + "\n".join(f"QAT-{n},{name}" for n, name in TICKETS.items())
    )
    (folder / "tanks.csv").write_text(
        "Tank,Date,Level\n" + "\n".join(f"A,2025-03-{d:02},{level}" for d, level in LEVELS.items())
    )
    (folder / "markdown.md").write_text(f"# Bicycles\n\n{markdown(TABLES)}")
    word = docx.Document()
    for caption, rows in TABLES.items():
        word.add_paragraph(caption)
        table = word.add_table(0, 2, "Light List")
        for row in [("Town", "Bicycles"), *rows.items()]:
            for cell, value in zip(table.add_row().cells, row, strict=True):
                cell.text = str(value)
    word.save(folder / "word.docx")
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def rag(opensearch_url, tmp_path_factory):
    with Rag(f"test-{uuid.uuid4().hex[:12]}", url=opensearch_url) as rag:
        for file in write_files(tmp_path_factory.mktemp("values")):
            rag.ingest_files([file], only(file.stem))
        rag.ingest(Document(name, text, acl=only(name)) for name, text in TEXTS.items())
        rag.ingest(
            Document(f"QAT-{n}", f"The assignee is {name}.", f"Ticket QAT-{n}", acl=only("pages"))
            for n, name in TICKETS.items()
        )
        yield rag
        rag.drop()


def only(group):
    return Acl(allow=[f"group:{group}"])


def ask(rag, group, question, **options):
    return rag.ask(question, Principal("ann", [group]), **options)


def given(answer, values):
    """Which of them it says, whether as a phrase or in its sentence."""
    return {each for each in values if contains(answer.text or "", str(each))}


@pytest.mark.parametrize("group", ["tickets", "lines", "pages"])
def test_a_ticket_gets_its_own_assignee_and_an_absent_one_nobody(rag, group):
    assert given(ask(rag, group, "Who has QAT-4128?"), TICKETS.values()) == {TICKETS[4128]}
    for absent in "QAT-4127", "XAT-4128", "XAT 4128", "QAT-412", "ticket 4127":
        assert ask(rag, group, f"Who has {absent}?").abstained, absent


def test_an_absent_value_is_answered_if_abstention_is_off(rag):
    assert ask(rag, "tickets", "Who has QAT-4127?", decoding=Decoding(abstain=False)).text


def test_a_forbidden_value_is_as_an_absent_one(rag):
    forbidden, absent = (ask(rag, "tanks", f"Who has QAT-{n}?") for n in (4128, 4127))
    assert (forbidden.text, forbidden.reason) == (None, absent.reason)


@pytest.mark.parametrize("date", ["2025-03-17", "17 March 2025", "Mar 17th", "3/17/25"])
def test_a_date_gets_its_own_row(rag, date):
    answer = ask(rag, "tanks", f"What was the level on {date}?")
    assert given(answer, LEVELS.values()) == {LEVELS[17]}
    assert [(each.quote, each.row) for each in answer.citations] == [
        (f"Tank: A; Date: 2025-03-17; Level: {LEVELS[17]}", 17)
    ]


@pytest.mark.parametrize("date", ["2025-03-09", "9 March", "17 March 2024", "03/04/2025"])
def test_an_absent_or_ambiguous_date_is_declined(rag, date):
    assert ask(rag, "tanks", f"What was the level on {date}?").abstained


def test_an_ambiguous_date_is_read_as_the_document_spells_it(rag):
    answer = ask(rag, "slashes", "What was the level on 04/03/2025?")
    assert given(answer, [511, 622, 733]) == {622}


@pytest.mark.parametrize("version", ["2.1", "2.10", "2.1.1"])
def test_a_version_is_not_its_prefix(rag, version):
    answer = ask(rag, "versions", f"Which Java does Gateway {version} require?")
    assert given(answer, JAVA.values()) == {JAVA[version]}


@pytest.mark.parametrize("question", ["Which Java for 3.1?", "Does Gateway 2.1.2 need Java 11?"])
def test_an_absent_version_is_declined(rag, question):
    assert ask(rag, "versions", question).abstained


@pytest.mark.parametrize("group", ["markdown", "word"])
def test_a_cell_comes_from_the_table_that_counts_it(rag, group):
    for counted, table in ("stolen", STOLEN), ("sold", SOLD):
        answer = ask(rag, group, f"How many bicycles were {counted} in Lyon?")
        assert given(answer, [*SOLD.values(), *STOLEN.values()]) == {table["Lyon"]}


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("How many cycles is the hinge rated for?", "10⁶"),
        ("How wide is the drain pipe?", "1½ inches"),
        ("Which command rebuilds the cache?", "cachectl rebuild"),
        ("Where is the Polish office?", "Łódź"),
        ("What is the Japanese office called?", "東京支社"),
    ],
)
def test_an_answer_is_in_the_characters_of_its_source(rag, question, expected):
    answer = ask(rag, "characters", question)
    assert expected in answer.text
    assert answer.text in TEXTS["characters"]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Which payment method was chosen?", "Bank transfer"),
        ("Which delivery was chosen?", "Courier"),
    ],
)
def test_the_ticked_option_is_the_chosen_one(rag, question, expected):
    assert ask(rag, "form", question).text == expected


@pytest.mark.parametrize(
    ("question", "rule"),
    [
        ("I earn $45,000. Who gets a rail pass?", "under $60,000"),
        ("I started on September 15. When are reviews held?", "30 November"),
    ],
)
def test_a_value_that_describes_the_asker_still_gets_the_rule(rag, question, rule):
    assert rule in ask(rag, "rules", question).citations[0].quote


def test_a_box_without_a_tick_supports_no_claim(rag):
    who = Principal("ann", ["form"])
    assert rag.verify("The payment method is bank transfer.", who).label == "supports"
    assert rag.verify("The payment method is cheque.", who).label != "supports"


def test_the_hits_of_another_search_are_held_to_the_values_too(rag):
    def answer(question, text):
        return rag.answer(rag.rank(question, [[Document("hit", text)]])).text

    assert answer("Who is QAT-4170 assigned to?", TEXTS["lines"]) == TICKETS[4170]
    assert answer("Who is QAT-4127 assigned to?", TEXTS["lines"]) is None
    stolen = answer("How many bicycles were stolen in Lyon?", markdown(TABLES))
    assert stolen == str(STOLEN["Lyon"])
