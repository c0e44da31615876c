"""A field's values as their readers see them, and the way back to the value."""

import html
import re

import pytest

from rag_opensearch.errors import InputError
from rag_opensearch.formats.fields import read_field
from rag_opensearch.formats.markup import read_text
from rag_opensearch.text import sentence_spans

TABLE = "<table><tr><th>Plan<th>Price<tr><td>Basic<td>49<tr><td>Plan<td>49</table>"
MARKDOWN = "# Use\n\nA List<String> is {}.\n\n- one\n  - two\n\n```\n<p>a &amp;\n    b</p>\n```"
CONFLUENCE = """<ac:structured-macro ac:name="excerpt">
<ac:parameter ac:name="hidden">true</ac:parameter><ac:rich-text-body>90k</ac:rich-text-body>
</ac:structured-macro><p>Due <time datetime="2025-03-14" />.<ac:placeholder>Why?</ac:placeholder>
</p><ac:structured-macro ac:name="code"><ac:parameter ac:name="language">sh</ac:parameter>
<ac:parameter ac:name="theme" /><ac:plain-text-body><![CDATA[make > log &amp;

# <b>]]></ac:plain-text-body></ac:structured-macro>"""


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (
            "Ren&eacute;e pays &euro;140\n\nto AT&T ?a&copy=2",
            "Renée pays €140\n\nto AT&T ?a&copy=2",
        ),
        ("You get <del>25</del> 35 days.", "You get 35 days."),
        ("<p>One\n   two</p><ol start=3><li>a<li>b</ol>", "One two\n\n3. a\n\n4. b"),
        ("<p>a<script>1<2</script><!-- b --><span hidden>c</span><o:p></o:p>", "a"),
        ('Pay <span style="display:none">is 90k', "Pay"),
        ("<style>div .a>b i{display:none}</style><div><p class=a><b>x<i>y</i></b></div>", "x"),
        ("<style>.a .a>b{display:none}</style><p class=a><b>x</b>", "x"),
        ('<p title="a>b">x</p><footer>Call 12</footer>', "x\n\nCall 12"),
        ("<!DOCTYPE html><title>t</title><nav>Home</nav><main>Text</main>", "Text"),
        ('Pay <span style="display:none"class="a">is 90k</span>', "Pay"),
        ('<b>Pay</b> <div @click="open" hidden>is 90k</div>', "Pay"),
        ("Pay <label hidden>is 90k</label>", "Pay"),
        ("Pay\n~~~~~~\n<div hidden>90k</div>", "Pay\n~~~~~~"),
        ("<tr hidden><td>90k</td></tr><tr><td>Pay</td></tr>", "Pay"),
        ("<style>.c3{text-decoration:line-through}</style><p>Pay <b class=c3>90k</b>", "Pay"),
        ('<p>Pay <b style="text-decoration-line:line-through">90k</b>', "Pay"),
        (CONFLUENCE, "Due 2025-03-14.\n\nmake > log &amp;\n\n# <b>"),
        (TABLE, "Plan: Basic; Price: 49\n\nPlan: Plan; Price: 49"),
        (MARKDOWN.format("<b>bold</b> <s>x</s>"), MARKDOWN.format("bold ")),
    ],
)
def test_html_is_read_as_a_browser_shows_it(value, shown):
    assert read_text(value).text == shown


@pytest.mark.parametrize(
    "value",
    [
        "if a < b and c > d, or a <b and c> d",
        "List<String>, Set<S>, Map<A, B>  and\tVec<u8>",
        "<user@example.com> wrote to AT&T; see <https://example.com/?a=1&copy=2>",
        "Put the <script> element last. Set <timeout>30</timeout>.",
        "<table> is the name of your table.",
        "Write `<b>x</b>`, `&amp;` or `<!--` as code.",
        "```html\r\n<p>x</p> <!-- note -->\r\n```\r\n",
        "For example:\n\n    <div>x</div>\n\n    <br>\n\nDone.",
        MARKDOWN.format("plain"),
    ],
)
def test_text_and_markdown_lose_nothing(value):
    assert read_text(value).text == value


@pytest.mark.parametrize(
    "value",
    [
        "<p>&eacute; 😀  one.\n Two &amp <b>thr</b>ee&#46; 你好。再见。</p><pre>a&lt;\n c</pre>",
        "<p>The fee<span hidden>The fee is 9.</span> is 9. The fee is 9.</p>",
        "Q&amp;A one. AT&T &copy=2 two.\r\n\r\n`&amp;` <i>three</i>. Soft&shy;ly four. Five.",
    ],
)
def test_each_sentence_leads_back_to_its_own_place(value):
    read, done = read_text(value), 0
    for piece in (each for span in sentence_spans(read.text) for each in read.pieces(*span)):
        assert done <= piece.start < piece.end
        quote, done = value[piece.start : piece.end], piece.end
        assert "hidden" not in quote
        words = html.unescape(re.sub(r"</?[a-z]+>|&shy;", "", quote)).split()
        assert words == html.unescape(piece.shown).split()
    assert value[done:] in ("", "</p>", "</pre>")


def test_a_row_leads_back_to_its_own_cells():
    read = read_text(TABLE)
    [row] = read.pieces(read.text.index("Plan: Plan"), len(read.text))
    assert (TABLE[row.start :], row.shown) == ("Plan<td>49</table>", "Plan: Plan; Price: 49")


@pytest.mark.parametrize(
    "value",
    [
        "<div>" * 50_000,
        "<p>" + "".join(f"<b a={n}>" for n in range(50)) + "<p>x" * 5000,
        "<p>" + "<div><object></div></object>" * 10_000,
        "<style>" + "p{color:red}" * 2000 + "</style>" + "<p>x</p>" * 2000,
        "<table><tr>" + "<td rowspan=0>x" * 2000 + "<tr><td>y" * 2000 + "</table>",
        "<p>x" * 200_001,
    ],
    ids=["deep", "reopened", "unclosed", "rules", "merged", "huge"],
)
def test_html_that_would_take_too_long_is_refused_or_left_out(value):
    with pytest.raises(InputError, match="Its HTML has"):
        read_field("body", [value], strict=True)
    assert [each.text for each in read_field("body", [value, "Kept."], strict=False)] == ["Kept."]


def test_deep_or_sloppy_html_of_the_usual_kind_is_read():
    assert read_text(f"{'<div>' * 3000}Shown{'</div>' * 3000}").text == "Shown"
    sloppy = "".join(f"<p><font size=2><a name=n{n}><b><i>Line {n}.</b></i>" for n in range(500))
    assert read_text(sloppy).text.count("Line") == 500


def test_a_long_selector_takes_no_exponential_time():
    page = f"<style>x {'div ' * 20}{{display:none}}</style>{'<div>' * 60}Shown{'</div>' * 60}"
    assert read_text(page).text == "Shown"


@pytest.mark.parametrize(
    ("path", "values", "text"),
    [
        ("in_stock", ["false"], "in stock: no"),
        ("inStock", ["False"], "in stock: no"),
        ("specs.maxLoad_kg", ["1.5", None, "-2"], "specs max load kg: 1.5, -2"),
        ("released", ["2024-03-01"], "released: 2024-03-01"),
        ("releaseDate", ["1709251200000"], "release date: 2024-03-01"),
        ("sold_at", ["1709301900"], "sold at: 2024-03-01 14:05 UTC"),
        ("revenue", ["1709251200"], "revenue: 1709251200"),
        ("created_by", ["1709251200"], "created by: 1709251200"),
        ("published", ["2024"], "published: 2024"),
    ],
)
def test_figures_are_read_after_their_fields_name(path, values, text):
    [read] = read_field(path, values, strict=True)
    assert read.text == text
    quoted = [values[each.position][each.start : each.end] for each in read.pieces(0, len(text))]
    assert quoted == [*filter(None, values)]


def test_form_values_are_left_out_as_they_have_no_offsets():
    value = "<p>Ask <input value=Ann><textarea>Bo</textarea><select><option selected>Cy</select>us"
    assert read_text(value).text == "Ask us"
