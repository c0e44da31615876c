import math
from dataclasses import replace

import pytest

from rag_opensearch.retrieval.exact import as_spelt, narrowed, rescored
from rag_opensearch.types import Hit, Retrieved

TICKETS = "QAT-1001 is with Ann. It is urgent. QAT-1002 is with Bo. It can wait."
TANKS = "\n".join(
    ["| Tank | Date | Level |", "|---|---|---|"]
    + [
        f"| {tank} | 2025-03-{day} | {level} |"
        for tank, day, level in [(3, 16, 7), (7, 16, 8), (7, 17, 9)]
    ]
)
RATES = "Grade 6 earns 40 euros. Grade 7 earns 50 euros. Grade 8 earns 60 euros."
HOLIDAYS = "We close on 1 May. We close on 25 December. We close on 26 December."


def hit(text, title="", score=0.0):
    return Hit(f"{title} {text}", "", title, text, 0, len(text), score, {})


def read(question, *hits):
    """What the generator would read, or None after a refusal."""
    hits = [hit(each) if isinstance(each, str) else each for each in hits]
    found = narrowed(Retrieved(question, hits, [-math.log(len(hits))] * len(hits), True))
    if found is None:
        return None
    assert math.fsum(map(math.exp, found.log_prior)) == pytest.approx(1)
    return [each.text for each in found.hits]


@pytest.mark.parametrize(
    ("question", "text", "expected"),
    [
        ("Is QAT-1002 urgent?", TICKETS, ["QAT-1002 is with Bo. It can wait."]),
        ("Who has my ticket qat-1001?", TICKETS, ["QAT-1001 is with Ann. It is urgent."]),
        ("Who has QAT-1001 and QAT-1002?", TICKETS, [TICKETS]),
        ("Who has QAT-1001 and QAT-1003?", TICKETS, None),
        ("Who has my ticket QAT-1003?", TICKETS, None),
        ("Who has QAT-1003?", "Ann has most tickets.", None),
        (
            "Who has QAT-1002?",
            "Owner: Ann\nTicket: QAT-1001\n\nOwner: Bo\nTicket: QAT-1002",
            ["Owner: Bo\nTicket: QAT-1002"],
        ),
        ("Level of tank 7 on 16 March?", TANKS, ["| 7 | 2025-03-16 | 8 |"]),
        ("Level of tank 3 on 17 March?", TANKS, None),
        ("What is the level of tank 8?", TANKS, None),
        ("What did we measure on 18 March?", TANKS, None),
        ("What does grade 7 earn?", RATES, ["Grade 7 earns 50 euros."]),
        ("I am in grade 7. What do I earn?", RATES, ["Grade 7 earns 50 euros."]),
        ("What do grades 6 and 7 earn?", RATES, [RATES.partition(" Grade 8")[0]]),
        ("What does grade 9 earn?", RATES, None),
        ("What does a 5 kg parcel cost?", "A 1 kg parcel is $4. A 2 kg parcel is $6.", None),
        ("Who won in 2016?", "Ann won in 2015.", None),
        ("Level on 9 March 2025?", f"Levels from 1 March 2025 to 31 March 2025:\n\n{TANKS}", None),
        ("Which Java for Gateway 3.1?", "Gateway 2.x needs Java 8.", None),
        ("Which Java for Gateway 3.1?", "Gateway 3.2 or later needs Java 21.", None),
    ],
)
def test_neighbours_are_not_read(question, text, expected):
    assert read(question, text) == expected


@pytest.mark.parametrize(
    ("question", "text"),
    [
        ("I make $90,000, can I get overtime?", "Overtime stops at $80,000. It starts at $20,000."),
        ("I signed it 150 days ago. What now?", "A plan needs 120 days. A review needs 30 days."),
        ("Can I work from home four days a week?", "Staff work from home two days a week."),
        ("I started on September 15, will I be reviewed?", HOLIDAYS),
        ("When do we close if I start on 3 March?", HOLIDAYS),
        ("Can I take leave on 24 December?", HOLIDAYS),
        ("Is the office closed on 24 December?", HOLIDAYS),
        ("How do I book leave for 24 December?", "Book online. Leave expires on 31 March."),
        ("Is parental leave 30 weeks?", "Parental leave is 20 weeks."),
        ("Is the deadline 17 March?", "The deadline is 20 March."),
        ("Does Gateway 2.1 need Java 11?", "Gateway 2.1 needs Java 8."),
        ("What does a 5 kg parcel cost?", "Up to 2 kg is $4. Up to 10 kg is $6."),
        ("How much leave after 5 years?", "3 years earn 20 days. 10 years earn 25 days."),
        ("How much leave for someone with 5 years?", "Leave rises to 25 days at 3 years."),
        ("What is the pension for someone born on 3 May 1960?", "The pension is $200 a week."),
        ("Which Java for Gateway 3.1?", "Gateway 3.0 or later needs Java 21."),
        ("Which Java for Gateway 2.4?", "Gateway 2.x needs Java 8."),
        ("What is the rate on 3 March 2025?", "From 1 January 2025, the rate is 45p."),
        ("Who led in 1916?", "Ann led in 1914-18."),
        ("What absorbs CO2?", "Leaves absorb carbon dioxide."),
        ("Who won in 2016?", "The 2016 final was close. Ann won, as she had in 2012."),
    ],
)
def test_a_rule_is_read_whole(question, text):
    assert read(question, text) == [text]


def test_a_title_names_the_value_for_its_text():
    own, other = hit("Ann has it.", "QAT-1001"), hit("See QAT-1001. Bo has it.", "QAT-1002")
    assert read("Who has QAT-1001?", other, own) == ["See QAT-1001.", own.text]
    assert read("Who has QAT-1000?", hit(TICKETS, "QAT-1000 to QAT-1002")) is None


def test_a_row_that_refers_to_the_value_is_read_only_if_the_question_is_about_that():
    own, other = "QAT-1001 is with Ann.", "QAT-1002 is with Bo, blocked by QAT-1001."
    assert read("Who is QAT-1001 with?", other, own) == [own]
    assert read("What is blocked by QAT-1001?", other, own) == [other, own]


def test_a_document_that_names_only_this_value_may_answer_in_another_passage():
    opening, other = hit("This is the manual of the XR-2000."), hit("It weighs 9 kg.")
    later = replace(hit("It weighs 3 kg."), doc_id=opening.doc_id)
    assert read("What does the XR-2000 weigh?", other, later, opening) == [later.text, opening.text]


def test_an_answer_cannot_run_on_into_a_neighbour():
    own, neighbour, more = hit("Grade 7 earns 50."), hit("Grade 8 earns 60."), hit("Pay is weekly.")
    found = Retrieved("What does grade 7 earn?", [own], [0.0], nearby=(neighbour, more))
    assert narrowed(found).nearby == (more,)


def test_a_row_keeps_its_header():
    (row,) = narrowed(Retrieved("Level on 17 March?", [hit(TANKS)], [0.0])).hits
    assert (row.context, TANKS[row.start : row.end]) == ("Tank; Date; Level", row.text)


def test_the_value_outranks_its_neighbours_and_reaches_the_floor():
    hits = [hit("QAT-1001: Ann", score=9), hit("QAT-1002: Bo", score=-8)]
    neighbour, own = rescored("Who has QAT-1002?", hits, -2.0)
    assert neighbour.score < own.score == -2


def test_the_models_get_a_date_as_the_passage_spells_it():
    assert as_spelt("Level on Mar 17th?", [hit(TANKS)]) == "Level on 2025-03-17?"


def test_the_models_get_a_figure_as_the_sheet_shows_it():
    row = hit("Units: 9,467; Cost: £1,410.00; Stock: 2,025; Weight: 1.2 thousand")
    assert as_spelt("9467 at 1410, 2025 or 1200", [row]) == "9,467 at 1,410.00, 2025 or 1200"
