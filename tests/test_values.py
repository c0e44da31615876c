import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rag_opensearch.dates import Date, find_dates, spell
from rag_opensearch.values import is_same, settled, spellings, values_in


def lacking(statement, evidence):
    found = settled(values_in(evidence), values_in(evidence))
    return [
        value for value in values_in(statement) if not any(is_same(value, each) for each in found)
    ]


@pytest.mark.parametrize(
    "spelt",
    [
        *("2025-03-17", "2025/3/17", "20250317", "2025-03-17T08:30:00Z", "2025年3月17日"),
        *("17/03/2025", "3/17/25", "17.3.2025", "17-Mar-25", "17MAR2025", "17. März 2025"),
        *("17 March 2025", "March 17th, 2025", "Mar. 17 2025", "the seventeenth of March, 2025"),
    ],
)
def test_a_date_is_read_in_any_spelling(spelt):
    assert [dates for *_, dates in find_dates(f"On {spelt}, it rained.")] == [(Date(2025, 3, 17),)]


@pytest.mark.parametrize(
    "text", ["Level 3 may be closed", "1/2 a cup", "2.1.10", "10.0.3.2025", "31/31/2025", "Marc 3"]
)
def test_other_figures_are_no_date(text):
    assert find_dates(text) == []


def test_every_spelling_for_a_search_is_of_that_day():
    spelt = list(spell(Date(2025, 3, 22)))
    assert {"2025-03-22", "22.03.2025", "22nd march 2025", "2025 03-22T08"} <= set(spelt)
    assert all("22" in each for each in spelt)


@pytest.mark.parametrize(
    ("value", "same", "others"),
    [
        ("QAT-4127", ["qat4127", "QAT 4127", "/browse/QAT-4127,Mia"], ["QAT-4128", "XAT-4127"]),
        ("QAT-4127", ["a QAT-4127-related bug"], ["QAT-41270", "QAT-4127-B", "QAT-4127.1", "4127"]),
        ("INV/2024/001", ["INV/2024/001"], ["INV/2024/002", "INV/2023/001", "CRN/2024/001"]),
        ("order 4410-7731", ["4410-7731"], ["4410-7732", "4410"]),
        ("2.1", ["v2.1", "2.1.0", "gateway-2.1", "in 2.1."], ["2.10", "2.1.1", "12.1", "2.1-rc1"]),
        ("$2.10", ["$2.1", "2.10 dollars"], ["$21", "$2.11"]),
        ("1234.50 euros", ["1.234,50 €", "1,234.50 €", "€(1,234.50)"], ["1.234,55 €", "50 €"]),
        ("12,50 €", ["12.50 €", "CHF 12.5"], ["12 €", "12,05 €"]),
        ("90,000", ["90000", "$90k", "90 thousand", "90 000"], ["9,000", "90", "190,000"]),
        ("season 5", ["the fifth season", "season five"], ["season 15", "season 5.5"]),
        ("14:30", ["2:30 pm", "2025-03-17T14:30:00Z"], ["2:30", "14:00", "1430"]),
        ("2019", ["FY19", "3 May 2019", "2018-19"], ["2018", "12019"]),
        ("17 March", ["2025-03-17", "March 17"], ["2025-03-16", "2025-04-17", "March 2017"]),
        ("17 March 2025", ["March 17", "In 2025, on March 17"], ["In 2024, on March 17"]),
        ("March 2025", ["2025-03-02", "Mar 2025"], ["2025-04-03", "March 2024"]),
        ("03/04/2025", ["3/4/2025"], ["04/03/2025", "2025-03-04", "2025-04-03", "3 April 2025"]),
        ("3 April 2025", ["03.04.2025", "03/04/2025, 25/04/2025"], ["03/04/2025"]),
        ("3 April 2025", ["04/03/2025, 04/25/2025"], ["03/04/2025, 04/25/2025"]),
    ],
)
def test_a_value_is_found_in_its_own_spellings_only(value, same, others):
    assert [text for text in same if lacking(value, text)] == []
    assert [text for text in others if not lacking(value, text)] == []


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.lists(
        st.sampled_from(
            [*"0123 -/.,:$vx²٣İ\u017f", "2025", "12", "may", "first", "to", "pm", "9" * 40]
        )
    ).map("".join)
)
def test_any_text_is_read_without_an_error(text):
    for value in values_in(text):
        assert text[value.start : value.end] == value.text
        assert list(spellings(value)) is not None
    assert lacking(text, text) == []


@pytest.mark.parametrize(
    ("asked", "shown"),
    [("9467", "9,467"), ("1410", "1,410.00"), ("1410.5", "1,410.50"), ("£81", "81.00")],
)
def test_a_figure_is_searched_for_as_a_sheet_shows_it(asked, shown):
    assert shown in spellings(*values_in(asked))


@pytest.mark.parametrize(("asked", "other"), [("2025", "2,025"), ("2", "2.0"), ("£1.26", "1.3")])
def test_a_year_a_count_and_a_rounding_get_no_such_spelling(asked, other):
    assert other not in spellings(*values_in(asked))
