import pytest

from rag_opensearch.errors import InputError
from rag_opensearch.formats import registry
from rag_opensearch.types import place_at


@pytest.fixture
def read(tmp_path):
    def saved(page, encoding="utf-8"):
        (tmp_path / "d.html").write_bytes(page.encode(encoding))
        return registry.parse(tmp_path / "d.html", registry.Options())

    return saved


@pytest.fixture
def lines(read):
    return lambda page: read(page).text.split("\n\n")


@pytest.mark.parametrize(
    ("start", "encoding"),
    [
        ("", "utf-8"),
        ("\ufeff", "utf-8"),
        ("\ufeff", "utf-16-be"),
        ("<meta charset=latin1>", "cp1252"),
    ],
)
def test_a_page_is_decoded_as_it_declares(read, start, encoding):
    found = read(f"{start}<title>Café</title><p>5 €", encoding)
    assert (found.title, found.text, found.notices) == ("Café", "5 €", ())


def test_bytes_that_belie_the_declared_charset_are_noticed(read):
    assert "Save the page as UTF-8" in read("<meta charset=utf-8><p>Café noir", "cp1252").notices[0]


@pytest.mark.parametrize(
    "unread",
    [
        "<script>secret</script><style>secret{}</style><noscript>secret</noscript><!--secret-->",
        "<nav>secret</nav><div role=navigation>secret</div><button>secret</button>",
        "<header>secret</header><footer>secret</footer><template>secret</template>",
        "<p hidden>secret<p aria-hidden=true>secret<p style='DISPLAY: none !important'>secret</p>",
        "<style>/* a */ .x, #y > b {display:none}</style><p class=x>secret<p id=y><b>secret</p>",
        "<div hidden><main>secret</main></div><div hidden><article>secret secret</article></div>",
        "<table><tr hidden><td>secret<tr><td style='visibility:hidden'>secret</table>",
        "<del>secret</del><dialog>secret</dialog><select><option>secret</select>",
        "<sup><a href=#n1>[1]</a></sup><a href=#top>¶</a><a href=/e>Edit this page</a>",
    ],
)
def test_what_is_hidden_or_surrounds_the_content_is_left_out(lines, unread):
    assert lines(f"<body>{unread}<p>Text") == ["Text"]


def test_a_rule_that_does_not_always_hold_hides_nothing(lines):
    rules = "@media print{.a{display:none}} .tab{display:none} .tab.on{display:block}"
    page = f"<style>{rules}</style><p class=a>A<p class='tab on'>B<p class=tab>secret"
    assert lines(page) == ["A", "B"]


@pytest.mark.parametrize("tag", ["main", "article"])
def test_the_main_content_is_preferred_with_its_header_and_forms(read, tag):
    found = read(
        f"<p>Shop<form><{tag}><header><h1>Leave</h1>From May</header><form><h2><div>Who</div>"
        f"<button>may?</button></h2><p>All staff.</form></{tag}></form>"
    )
    assert (found.title, found.text) == ("Leave", "Leave\n\nFrom May\n\nWho may?\n\nAll staff.")
    assert place_at(found.places, found.text.index("All")).heading == "Leave > Who may?"


def test_a_teaser_does_not_replace_the_page(lines):
    assert lines("<p>The whole policy.<article>News</article>") == ["The whole policy.", "News"]


def test_only_blocks_and_breaks_split_words(lines):
    page = (
        "<div>un<b>believ</b><x:y>able</x:y> 10<sup>6</sup><p>a<br>b<br> <br>c</p>d</div><pre>e\nf"
    )
    assert lines(page) == ["unbelievable 10⁶", "a b", "c", "d", "e", "f"]


def test_items_keep_their_numbers(lines):
    page = "<ol start=3><li><p>a<ul><li>b</ul><li hidden>x<li>c</ol><ol type=I><li value=9>d</ol>"
    assert lines(page) == ["3. a", "- b", "4. c", "IX. d"]


@pytest.mark.parametrize("opening", ["<div>", "<span>", "<table><td>", "<ul><li>"])
def test_nesting_may_be_deeper_than_the_call_stack(read, opening):
    assert read(opening * 1100 + "Deep").text.endswith("Deep")


TABLES = {
    "spans": (
        "<caption>Hours<tr><th rowspan=2>Site<th colspan=2>Shift<tr><th>Day<th>Night"
        "<tr><td colspan=3>North<tr><td rowspan=0>Oslo<td>8<td>6<tr><td colspan=2>Shut",
        "Hours|North|Site: Oslo; Shift Day: 8; Shift Night: 6|Site: Oslo; Shift Day / Night: Shut",
    ),
    "financial": (
        "<tr><td><td colspan=6>Year<tr><td><td colspan=3>2031<td colspan=3>2030"
        "<tr><td>Profit<td>$<td>1,200<td><td>$<td>(35<td>)<tr><td>Margin<td><td>4<td>%<td>$<td>—",
        "Profit; Year 2031: $1,200; Year 2030: $(35)|Margin; Year 2031: 4%; Year 2030: $—",
    ),
    "a column of units": (
        "<tr><th>Value<th>Unit<tr><td>4<td>%",
        "Value: 4; Unit: %",
    ),
    "a second header": (
        "<tr><th>A<th>B<tr><td>1<td>2<tr><th>C<th>D<tr><td>3<td>4<tr><th>Sum<th>6",
        "A: 1; B: 2|C: 3; D: 4|C: Sum; D: 6",
    ),
    "plain words over figures": (
        "<tr><td>Site<td>Team<td>Staff<tr><td>Oslo<td>Law<td>4<tr><td>Rome<td>Tax<td>9",
        "Site: Oslo; Team: Law; Staff: 4|Site: Rome; Team: Tax; Staff: 9",
    ),
    "keys and values": (
        "<tr><th>Site<td>Oslo<tr><td>Staff:<td>4<tr><td>Desks<td>9",
        "Site: Oslo|Staff: 4|Desks; 9",
    ),
    "two pairs a row": (
        "<tr><td>Site<td>Oslo<td>Team<td>Law" + "<tr><td>Staff<td>4<td>Desks<td>9" * 4,
        "Site; Oslo; Team; Law" + "|Staff; 4; Desks; 9" * 4,
    ),
    "a bold total on top": (
        "<tr><td><b>Total</b><td><b>13</b><td><b>15</b><tr><td>Oslo<td>4<td>5",
        "Total; 13; 15|Oslo; 4; 5",
    ),
    "layout": (
        "<tr><td><h2>Leave</h2>Ask.<td><table><tr><th>A<th>B<tr><td>1<td>2</table><tr><td>End",
        "Leave|Ask.|A: 1; B: 2|End",
    ),
    "an empty form": ("<thead><tr><td>Name<td>Date<tbody><tr><td><td>", "Name; Date"),
    "absurd spans": ("<tr><td colspan=999999999 rowspan=999999999>a<td colspan=x>b", "a; b"),
}


@pytest.mark.parametrize(("rows", "expected"), TABLES.values(), ids=TABLES)
def test_a_cell_gets_the_name_of_its_column_and_never_a_false_one(lines, rows, expected):
    assert lines(f"<table>{rows}</table>") == expected.split("|")


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        (
            "Role|Approves|Signs,Clerk||Yes,Head|Yes|",
            ["Role: Clerk; Signs: Yes", "Role: Head; Approves: Yes"],
        ),
        ("Role|Approves|Signs,Clerk||Bills,Head|Leave|", ["Clerk; (empty); Bills", "Head; Leave"]),
        ("Chair|Yes|No,Clerk||Yes,Head|Yes|", ["Clerk; (empty); Yes", "Head; Yes"]),
        ("A||$|1|2,B|||3|4,|||5|6", ["B; 3; 4", "(empty); 5; 6"]),
    ],
)
def test_an_empty_cell_does_not_shift_the_next(lines, rows, said):
    table = rows.replace(",", "<tr><td>").replace("|", "<td>")
    assert lines(f"<table><tr><td>{table}</table>")[-2:] == said


def test_a_symbol_font_is_read_as_its_signs(read):
    assert read("50 <span style=\"font-family: 'Symbol'\">m</span>g").text == "50 µg"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_absurd_nesting_is_refused(read, encoding):
    with pytest.raises(InputError, match="nested over 5,000 deep"):
        read("<ul><li>" * 5001, encoding)


def test_tags_that_end_by_themselves_are_no_nesting(read):
    script = f"<script>{'<div>' * 5001}</script>"
    assert read(f"{script}{'<p><span></p><br>' * 5001}End").text == "End"


@pytest.mark.parametrize(
    "hidden",
    [
        '<p style="opacity: 0">',
        '<p style="font-size: 0px">',
        '<p style="color: transparent">',
        '<p style="color: #FFF">',
        '<p style="color: black; background: #000000">',
        '<p style="position: absolute; left: -9999px">',
        '<p style="max-height: 0; overflow: hidden">',
        '<p style="display:/* */none">',
        "<style>.x {display: none} p {display: block}</style><p class=x>",
        "<style>.a {display: flex} .x {display: none}</style><p class='a x'>",
        '<style>.x {display: none !important}</style><p class=x style="display: block">',
    ],
)
def test_other_ways_of_hiding_are_left_out_and_counted(read, hidden):
    found = read(f"<div>Leave</div>{hidden}Pay</p>")
    assert (found.text, found.notices) == ("Leave", ("Left out as hidden: 1 element.",))


@pytest.mark.parametrize(
    "page",
    [
        '<p style="opacity: 0; transition: opacity 1s">Pay',
        '<p style="font-size: 0"><b style="font-size: 9pt">Pay</b>',
        '<div style="background: navy"><p style="color: white">Pay',
        '<link rel=stylesheet href=a.css><p style="color: white">Pay',
        '<p style="color: transparent; background: red; background-clip: text">Pay',
    ],
)
def test_what_only_resembles_hiding_is_kept(read, page):
    assert read(page).text == "Pay"


def test_a_form_reads_as_it_is_shown(lines):
    assert lines(
        "<form><p><input type=CHECKBOX checked value=on>Bike<input type=checkbox>Car"
        "<p><label><input type=radio>Yes</label><label><input type=radio checked>No</label>"
        "<p>Name:<input value=Bo placeholder=secret>Days:<input type=number value=30>"
        "<p>Site:<select><option>Bonn<option selected>Bern</select>Why:<textarea>A move</textarea>"
        "<p><input type=hidden value=secret><input type=Password value=secret>"
        "<input hidden value=secret><input style='-webkit-text-security: disc' value=secret>"
        "<input type=submit value=secret><textarea style='display: none'>secret</textarea></form>"
    ) == ["☒ Bike ☐ Car", "☐ Yes ☒ No", "Name: Bo Days: 30", "Site: Bern Why: A move"]


def test_frames_and_embedded_objects_are_counted_unless_hidden(read):
    found = read(
        "<p>Text<iframe src=a></iframe><iframe hidden></iframe><embed src=b>"
        "<object data=c><embed src=c>secret</object>"
    )
    assert (found.text, found.notices) == ("Text", ("Not read: 1 frame, 2 embedded objects.",))
    assert read("<frameset><frame src=a><frame src=b>").notices == ("Not read: 2 frames.",)


def test_a_value_that_is_masked_or_clipped_is_left_out(read):
    page = "<style>.pin {-webkit-text-security: disc}</style>Pin<input class=pin value=secret>"
    assert read(f"{page}<input style='width: 0' value=secret>").text == "Pin"
