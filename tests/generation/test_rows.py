import pytest

from rag_opensearch.generation.rows import named_part, needs_its_row
from rag_opensearch.retrieval.checkboxes import as_chosen
from rag_opensearch.types import Hit, Place

HEADER = "Sold:\n\n| Town | Bicycles |\n|---|---|"
TABLE = f"{HEADER}\n| Graz | 38 |\n| Lyon | 45 |\n| New Lyon | 52 |"
FARES = "| Ticket | Adult | Child | Zone |\n|---|---|---|---|\n| Day, off peak | £9 | £4 | North |"


def hit(text, columns=None):
    return Hit("a", "r1", "", text, 0, len(text), 1.0, {}, (Place(0, columns=columns),))


def shown(question, text, columns=None):
    return named_part(question, hit(text, columns))


def test_only_the_named_rows_stay_under_the_header():
    assert shown("How many in Lyon?", TABLE) == f"{HEADER}\n| Lyon | 45 |"
    assert shown("How many in New Lyon?", TABLE) == f"{HEADER}\n| New Lyon | 52 |"
    assert shown("Graz or Lyon?", TABLE) == f"{HEADER}\n| Graz | 38 |\n| Lyon | 45 |"


def test_a_comma_before_three_digits_parts_cells_only_in_csv():
    csv = "town,sold,lent\nGraz,120,300\nLyon,450,610"
    assert shown("How many were lent in Lyon?", csv) == "town,sold,lent\ntown: Lyon; lent: 610"
    labelled = "Town: Lyon; Sold: 4,500; Lent: 6,100"
    assert shown("How many were lent?", labelled) == "Town: Lyon; Lent: 6,100"


def test_all_rows_stay_if_the_answer_may_be_in_another():
    for question in "Which town sold most?", "Which town sold more than Lyon?":
        assert shown(question, TABLE) == TABLE


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (f"{FARES}\n| Week | £30 | £12 | All |", None),
        ("| Day, off peak | £9 | £4 | North |", "Fares > Ticket; Adult; Child; Zone"),
        ("Ticket,Adult,Child,Zone\nDay, off peak,£9,£4,North\nWeek,£30,£12,All", None),
        ("Ticket: Day, off peak; Adult: £9; Child: £4; Zone: North", None),
    ],
)
def test_columns_like_the_named_one_go_however_the_table_is_written(text, columns):
    rest = shown("What is a day ticket for a child?", text, columns)
    assert rest.splitlines()[-1] == "Ticket: Day, off peak; Child: £4; Zone: North"


@pytest.mark.parametrize(
    "question", ["What does a day cost?", "Who pays more than a child?", "Where is £4 for a child?"]
)
def test_all_columns_stay_if_the_answer_may_be_in_another(question):
    assert shown(question, FARES) == FARES


@pytest.mark.parametrize("tick", ["✅", "☒", "[x]"])
def test_a_form_in_a_table_still_loses_its_unticked_options(tick):
    form = f"| Method | Chosen |\n|---|---|\n| Cheque | ☐ |\n| Bank transfer | {tick} |"
    read = as_chosen("", shown("Which method was used?", form))
    assert "ticked and chosen: Bank transfer" in read
    assert "Cheque" not in read


def test_a_flag_is_put_in_words():
    matrix = "| Feature | Basic | Pro |\n|---|---|---|\n| Backups | No | ✓ |"
    assert shown("Basic has no backups.", matrix) == "Basic: not Backups."
    assert shown("Who has backups?", matrix) == "Basic: not Backups.; Pro: Backups."


@pytest.mark.parametrize(
    ("question", "phrase", "is_needed"),
    [
        ("What is a day ticket for a child?", "£4", False),
        ("Where is a day ticket valid?", "North", False),
        ("What is a day ticket for a child?", "£9", True),
        ("What is a day ticket?", "£9", True),
        ("What is a day ticket?", "Adult", True),
        ("What is a return for a child?", "£4", True),
    ],
)
def test_a_cell_stands_alone_only_if_no_other_may_be_meant(question, phrase, is_needed):
    assert needs_its_row(question, phrase, hit(FARES), FARES.index("| Day")) is is_needed
