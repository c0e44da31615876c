from rag_opensearch.generation.rows import named_rows

HEADER = "Sold:\n\n| Town | Bicycles |\n|---|---|"
TABLE = f"{HEADER}\n| Graz | 38 |\n| Lyon | 45 |\n| New Lyon | 52 |"


def test_only_the_named_rows_stay_under_the_header():
    assert named_rows("How many in Lyon?", TABLE) == f"{HEADER}\n| Lyon | 45 |"
    assert named_rows("How many in New Lyon?", TABLE) == f"{HEADER}\n| New Lyon | 52 |"
    assert named_rows("Graz or Lyon?", TABLE) == f"{HEADER}\n| Graz | 38 |\n| Lyon | 45 |"


def test_all_rows_stay_if_the_answer_may_be_in_another():
    for question in "Which town sold most?", "Which town sold more than Lyon?":
        assert named_rows(question, TABLE) == TABLE
