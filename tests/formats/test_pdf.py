"""The PDF reader, on files whose layout is known."""

import textwrap

import pytest

from rag_opensearch.errors import InputError
from rag_opensearch.extras import install_command
from rag_opensearch.formats import registry
from rag_opensearch.formats.options import Limits, Options
from rag_opensearch.types import place_at
from tests.support import pdfs
from tests.support.pdfs import Box, Picture, Text, grid, lines, wrapped

LEAVE = (
    "Staff who have worked here for a year may take unpaid leave of up to three months, provided "
    "that their manager agrees and that the work can be covered by others in the same team, and "
    "they keep their grade and their pension rights for as long as the leave lasts, unless they "
    "take up paid work elsewhere during that time without the written consent of the company."
)
TRAVEL = (
    "Journeys of under four hours are made by train in the second class, and longer ones may be "
    "made by air if the ticket is bought two weeks ahead, while hotels are booked through the "
    "office so that the agreed rates apply, and meals are repaid against receipts up to the daily "
    "limit for the country in which the night was spent, as the finance team sets it each year."
)


@pytest.fixture
def read(tmp_path):
    def written_and_read(*pages, **how):
        return registry.parse(pdfs.write(tmp_path / "file.pdf", pages, **how), Options())

    return written_and_read


def paragraphs(found):
    return found.text.split("\n\n")


def place_of(found, words):
    return place_at(found.places, found.text.index(words))


def in_columns(text, y, xs=(72, 320), characters=48):
    parts = textwrap.wrap(text, characters)
    each = -(-len(parts) // len(xs))
    return [t for i, x in enumerate(xs) for t in lines(x, y, parts[i * each : (i + 1) * each])]


ORDERS = {
    "as read": list,
    "backwards": lambda drawn: drawn[::-1],
    "across": lambda drawn: sorted(drawn, key=lambda text: (text.y, text.x)),
}


@pytest.mark.parametrize("order", ORDERS)
def test_columns_are_read_down_around_full_width_text_in_any_drawing_order(read, order):
    title = "Rules for leave and for travel at the company"
    caption = "Figure 1: Days of leave that were taken in each month of the last year, by team."
    page = [Text(120, 100, title, 18), *in_columns(LEAVE, 140), Text(120, 300, caption)]
    found = read(ORDERS[order]([*page, *in_columns(TRAVEL, 330)]))
    assert paragraphs(found) == [title, LEAVE, caption, TRAVEL]
    assert found.title == title


def test_a_figure_without_text_starts_the_columns_anew(read):
    assert paragraphs(read(in_columns(LEAVE, 100) + in_columns(TRAVEL, 400))) == [LEAVE, TRAVEL]


@pytest.mark.parametrize("order", ORDERS)
def test_three_columns(read, order):
    assert read(ORDERS[order](in_columns(LEAVE, 100, (60, 230, 400), 32))).text == LEAVE


@pytest.mark.parametrize(("turned", "rotate"), [(90, 90), (180, 180), (270, 270), (90, 0), (0, 90)])
def test_rotated_pages_read_like_upright_ones(read, turned, rotate):
    assert read(in_columns(LEAVE, 100), turned=turned, rotate=rotate).text == LEAVE


def test_a_paragraph_runs_on_past_a_footnote_and_each_part_keeps_its_page(read):
    parts = textwrap.wrap(LEAVE, 70)
    first = [*lines(72, 600, parts[:3]), Text(72, 680, "See the staff agreement.", 8)]
    found = read([*first, Text(300, 760, "1")], [*lines(72, 90, parts[3:]), Text(300, 760, "2")])
    assert paragraphs(found) == [LEAVE, "See the staff agreement."]
    assert [place_of(found, words).page for words in (parts[2], parts[3], "See the")] == [1, 2, 1]


def test_paragraphs_and_items_are_parted_by_gaps_indents_and_marks(read):
    page = [*wrapped(72, 100, LEAVE), *wrapped(72, 180, TRAVEL)]
    page += [Text(72, 260, "•"), Text(90, 260, "Passport"), Text(72, 272, "•")]
    page += [Text(90, 272, "Ticket"), *lines(72, 300, ["Head office", "Mill Lane 4"])]
    rest = ["• Passport", "• Ticket", "Head office", "Mill Lane 4"]
    assert paragraphs(read(page)) == [LEAVE, TRAVEL, *rest]


@pytest.mark.parametrize(
    ("end", "start", "elsewhere", "joined"),
    [
        ("reim-", "bursed", "", "reimbursed"),
        ("co-", "owner", "Ask a co-owner.", "co-owner"),
        ("with-", "out", "Go with, out or without.", "without"),
        ("part-", "time", "A part of the time.", "part-time"),
        ("anti-", "American", "", "anti-American"),
        ("COVID-", "19", "", "COVID-19"),
        ("state-of-the-", "art", "", "state-of-the-art"),
        ("pre-", "and post-war", "", "pre- and post-war"),
    ],
)
def test_only_hyphens_that_break_a_word_are_removed(read, end, start, elsewhere, joined):
    text = [f"The words of this line come to their end at {end}", f"{start} and then go on."]
    assert f" at {joined} and " in read([*lines(72, 100, text), Text(72, 200, elsewhere)]).text


def test_a_word_is_rejoined_across_pages(read):
    found = read(
        [Text(72, 600, "Meals that are taken on a journey are reim-")],
        [Text(72, 100, "bursed within a month.")],
    )
    assert found.text == "Meals that are taken on a journey are reimbursed within a month."
    assert place_of(found, "within").page == 2


def test_ligatures_rare_characters_and_raised_digits(read):
    page = [Text(72, 100, "The o\ufb03ce \U00020bb7 is \ufb01ne."), Text(72, 140, "10")]
    assert paragraphs(read([*page, Text(83.2, 136, "6", 7)])) == [
        "The office \U00020bb7 is fine.",
        "10⁶",
    ]


@pytest.mark.parametrize(
    ("first", "second", "joint"),
    [
        ("社員は毎年二十日の有給休暇を取ることがで", "きます。", ""),
        ("직원은 매년 이십일의 유급 휴가를 사용할 수", "있습니다.", " "),
    ],
)
def test_lines_join_with_a_space_only_in_scripts_that_have_them(read, first, second, joint):
    assert read(lines(72, 100, [first, second])).text == first + joint + second


def test_cropped_text_is_left_out_and_a_sideways_stamp_stands_apart(read):
    stamp = Text(40, 160, "Received 30 May 2020", sideways=True)
    found = read([stamp, *wrapped(72, 100, LEAVE), Text(700, 100, "Draft remark")])
    assert paragraphs(found) == [LEAVE, stamp.text]


def test_running_headers_and_page_numbers_go_but_repeated_content_stays(read):
    def page(n):
        margins = [Text(72, 40, "Acme handbook"), Text(72, 760, f"Printed in May, sheet {n + 6}")]
        body = [Text(72, 84, "Not applicable."), Text(72, 120, f"Rule {n} holds.")]
        return [*margins, *body, Text(72, 700, "Signed by the board."), Text(500, 745, f"- {n} -")]

    expected = [
        ("Not applicable.", f"Rule {n} holds.", "Signed by the board.") for n in range(1, 6)
    ]
    assert paragraphs(read(*map(page, range(1, 6)))) == [p for each in expected for p in each]


def test_a_header_that_changes_goes_with_its_page_number(read):
    names = ["Leave", "Travel", "Pay", "Safety"]
    pages = [
        [Text(72, 40, str(n)), Text(480, 40, name), Text(72, 100, "Ask the office.")]
        for n, name in enumerate(names, 11)
    ]
    assert paragraphs(read(*pages)) == ["Ask the office."] * 4


def test_numbers_in_the_margin_that_are_content_stay(read):
    pages = [
        [Text(72, 60, f"Invoice {n}"), Text(72, 100, "Paid."), Text(72, 740, f"Total {total}")]
        for n, total in enumerate([400, 512, 97, 230], 1)
    ]
    text = read(*pages).text
    assert (text.count("Invoice"), text.count("Total")) == (4, 4)


def test_headings_by_size_and_number_but_not_all_that_is_bold(read):
    found = read(
        [
            Text(72, 100, "1 Benefits", 14, bold=True),
            Text(72, 125, "1.1 Leave", bold=True),
            *wrapped(72, 145, LEAVE),
            Text(72, 220, "Never book a flight yourself.", bold=True),
            Text(72, 240, "Table 2 Rates", bold=True),
            Text(72, 260, "Rates are fixed."),
            Text(72, 300, "2 Travel", 14, bold=True),
            *wrapped(72, 325, TRAVEL),
        ]
    )
    assert place_of(found, "Rates are").heading == "1 Benefits > 1.1 Leave"
    assert place_of(found, "Journeys").heading == "2 Travel"
    assert found.title == ""


def test_bookmarks_decide_the_headings_where_they_match_the_pages(read):
    first = [Text(72, 100, "1. Leave"), Text(72, 130, "Read This", 14), *wrapped(72, 160, LEAVE)]
    second = [Text(72, 100, "2. Travel"), *wrapped(72, 130, TRAVEL)]
    found = read(first, second, bookmarks=[("Leave", 1), ("Travel", 2)])
    assert [place_of(found, w).heading for w in ("Staff", "Journeys")] == ["1. Leave", "2. Travel"]
    found = read(first, second, bookmarks=[("a.pdf", 1), ("b.pdf", 2)])
    assert place_of(found, "Staff").heading == "Read This"


@pytest.mark.parametrize(
    ("declared", "title"),
    [
        ("Unpaid leave", "Unpaid leave"),
        ("Microsoft Word - leave.docx", "Time Off"),
        ("Corporate letter template", "Time Off"),
        ("", "Time Off"),
    ],
)
def test_a_declared_title_must_be_borne_out(read, declared, title):
    page = [Text(72, 100, "Time Off", 20), *wrapped(72, 140, LEAVE)]
    assert read(page, title=declared).title == title


@pytest.mark.parametrize("by_columns", [False, True])
def test_table_rows_carry_their_column_names(read, by_columns):
    rows = [
        ["City", "Limit", "Note"],
        ["Oslo", "120", "Breakfast is\nincluded"],
        ["Rome", "", "Ask first"],
        ["New\nYork", "210", "Tax is\nextra"],
    ]
    table = grid([72, 200, 300], 180, rows, bold_head=True)
    table = sorted(table, key=lambda text: text.x) if by_columns else table
    assert paragraphs(read([*wrapped(72, 100, LEAVE), *table, *wrapped(72, 300, TRAVEL)])) == [
        LEAVE,
        "City: Oslo; Limit: 120; Note: Breakfast is included",
        "City: Rome; Note: Ask first",
        "City: New York; Limit: 210; Note: Tax is extra",
        TRAVEL,
    ]


@pytest.mark.parametrize("turned", [0, 90])
def test_rules_part_tight_cells_and_merged_cells_hold_for_all_they_span(read, turned):
    def cell(x, y, width, height, text, bold=False):
        parts = text.split("\n")
        top = y + height / 2 - 6 * len(parts) + 9
        texts = [Text(x + 2, top + 12 * i, part, bold=bold) for i, part in enumerate(parts)]
        return [Box(x, y, width, height), *texts]

    cells = [
        cell(64, 166, 168, 14, "Rates", True),
        cell(64, 180, 46, 28, "Country", True),
        cell(110, 180, 122, 14, "Hotel", True),
        cell(110, 194, 22, 14, "Max", True),
        cell(132, 194, 100, 14, "Note", True),
        cell(64, 208, 46, 40, "Norway"),
        cell(110, 208, 22, 26, "120"),
        cell(132, 208, 100, 26, "Only in\nOslo"),
        cell(110, 234, 22, 14, "90"),
        cell(132, 234, 100, 14, "Elsewhere"),
    ]
    table = [each for own in cells for each in own]
    found = read([*table, *wrapped(72, 100, LEAVE), *wrapped(72, 270, TRAVEL)], turned=turned)
    assert paragraphs(found) == [
        LEAVE,
        "Rates",
        "Country: Norway; Hotel Max: 120; Hotel Note: Only in Oslo",
        "Country: Norway; Hotel Max: 90; Hotel Note: Elsewhere",
        TRAVEL,
    ]


def test_rows_stay_apart_where_only_the_columns_are_ruled(read):
    rows = [["City", "Status"], *([city, "Open"] for city in ("Oslo", "Rome", "Bonn", "Riga"))]
    boxes = [Box(x, y, 100, height) for x in (70, 170) for y, height in ((88, 17), (105, 75))]
    found = read([*boxes, *grid([72, 172], 100, rows, bold_head=True)])
    assert paragraphs(found) == [f"City: {city}; Status: Open" for city, _ in rows[1:]]


def test_a_table_of_long_cells_is_not_read_as_columns(read):
    def cell(text):
        return "\n".join(textwrap.wrap(text, 45))

    rows = [
        [f"Case {n}: {LEAVE[:100].strip()}", f"Rule {n}: {TRAVEL[:120].strip()}"] for n in "ABC"
    ]
    table = grid([72, 320], 100, [[cell(text) for text in row] for row in rows])
    assert paragraphs(read(table)) == ["; ".join(row) for row in rows]


def test_a_first_row_of_data_is_not_taken_for_names(read):
    found = read(grid([72, 200], 100, [["Owner", "Finance"], ["Version", "3"], ["Status", "Open"]]))
    assert paragraphs(found) == ["Owner; Finance", "Version; 3", "Status; Open"]


def test_accounts_keep_years_as_names_and_signs_with_amounts(read):
    rows = [["", "", "2023", "", "2022"], ["Sales", "$", "1,200", "$", "900"]]
    found = read(grid([72, 200, 240, 300, 340], 100, [*rows, ["Costs", "", "(700)", "", "(650)"]]))
    assert paragraphs(found) == [
        "Sales; 2023: $1,200; 2022: $900",
        "Costs; 2023: (700); 2022: (650)",
    ]


@pytest.mark.parametrize("repeated", [False, True])
def test_column_names_hold_on_the_following_pages(read, repeated):
    def page(n):
        names = [["City", "Limit"]] if repeated or n == 1 else []
        rows = [[f"{city} {n}", str(n * 100 + i)] for i, city in enumerate(["Oslo", "Rome"])]
        return grid([72, 200], 50, names + rows, bold_head=bool(names))

    found = read(*map(page, range(1, 5)))
    assert len(paragraphs(found)) == 8
    assert place_of(found, "City: Oslo 4; Limit: 400").page == 4


def test_a_long_file_keeps_every_page_and_heading(tmp_path, monkeypatch):
    monkeypatch.setattr("rag_opensearch.formats.pdf._PAGES_PER_OPENING", 5)
    found = registry.parse(pdfs.handbook(tmp_path / "long.pdf", 12), Options())
    places = [place_of(found, f"is C-{n}.") for n in range(1, 13)]
    assert [(p.page, p.heading) for p in places] == [(n, f"Section {n}") for n in range(1, 13)]
    assert "handbook" not in found.text


def test_a_password_is_refused_but_an_owners_restrictions_are_not(read):
    assert read(wrapped(72, 100, LEAVE), password="").text == LEAVE
    with pytest.raises(InputError, match=r"encrypted.*without a password"):
        read(wrapped(72, 100, LEAVE), password="secret")


@pytest.fixture
def without_ocr(monkeypatch):
    monkeypatch.setattr("rag_opensearch.formats.pdf.has_extra", lambda extra: False)


@pytest.mark.usefixtures("without_ocr")
@pytest.mark.parametrize("stamp", [[], [Text(400, 770, "Scanned by a copier")]])
def test_a_scan_is_refused(read, stamp):
    with pytest.raises(InputError, match=r"a scan.*pip install .*\[ocr\]"):
        read([Picture(), *stamp], [Picture(), *stamp])


@pytest.mark.usefixtures("without_ocr")
def test_text_in_a_font_without_meanings_counts_as_scanned(read):
    with pytest.raises(InputError, match=r"cannot be copied.*For OCR, run"):
        read(lines(72, 100, ["\x05\x11\x12\x06\x14\x15\x07\x17" * 5] * 3))


@pytest.mark.usefixtures("without_ocr")
def test_scanned_pages_are_named_but_blank_and_recognised_ones_are_not(read):
    found = read([Picture(), *wrapped(72, 100, LEAVE)], [Picture()], [Picture()], [], [Picture()])
    assert found.text == LEAVE
    named = "Not read on pages 2-3, 5: 3 scanned or picture pages."
    assert found.notices == (
        "Not read on page 1: 1 large picture.",
        f"{named} For OCR, run: {install_command('ocr')}",
    )


@pytest.mark.parametrize("kept", [0, 5, 300])
def test_a_cut_off_file_is_refused(tmp_path, kept):
    path = pdfs.handbook(tmp_path / "cut.pdf", 1)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"damaged.*save it again"):
        registry.parse(path, Options())


def test_a_damaged_page_is_named_and_the_rest_is_read(tmp_path):
    path = pdfs.write(tmp_path / "file.pdf", [wrapped(72, 100, LEAVE)])
    path.write_bytes(path.read_bytes().replace(b"/Count 1", b"/Count 2"))
    found = registry.parse(path, Options())
    assert found.text == LEAVE
    assert found.notices[0].startswith("Damaged, and not read: page 2.")


def test_too_many_pages_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"3 pages.*--max-pages"):
        registry.parse(pdfs.handbook(tmp_path / "long.pdf", 3), Options(limits=Limits(pages=2)))


@pytest.mark.parametrize(
    ("font", "text", "shown"),
    [
        (b"/SymbolMT ", "\uf0a3 50 \uf06d", "≤ 50 µ"),
        (b"/Wingdings", "\uf0fc ü \uf0fb", "✓ ✓ ✗"),
        (b"/Helvetica", "50 \uf06dg ü", "50 \ufffdg ü"),
    ],
)
def test_a_symbol_font_is_read_as_its_signs(tmp_path, font, text, shown):
    path = pdfs.write(tmp_path / "file.pdf", [[Text(72, 100, text)]])
    path.write_bytes(path.read_bytes().replace(b"/Helvetica>>", font + b">>"))
    assert registry.parse(path, Options()).text == shown


@pytest.mark.parametrize(
    ("value", "last"), [("Yes", "Role: Clerk; Signs: Yes"), ("Bills", "Clerk; (empty); Bills")]
)
def test_an_empty_cell_does_not_shift_the_next(read, value, last):
    rows = [["Role", "Approves", "Signs"], ["Head", value, ""], ["Clerk", "", value]]
    assert paragraphs(read(grid([72, 200, 300], 100, rows)))[-1] == last


@pytest.mark.parametrize("shift", [0, 35, 60])
def test_names_that_repeat_take_the_label_above_them(read, shift):
    years = [Text(200 + shift, 100, "2025"), Text(320 + shift, 100, "2026")]
    rows = [["Area", *["Plan", "Actual"] * 2], ["North", *"1234"], ["South", *"5678"]]
    assert paragraphs(read([*years, *grid([72, 200, 260, 320, 380], 118, rows)])) == [
        "Area: North; 2025 Plan: 1; 2025 Actual: 2; 2026 Plan: 3; 2026 Actual: 4",
        "Area: South; 2025 Plan: 5; 2025 Actual: 6; 2026 Plan: 7; 2026 Actual: 8",
    ]
