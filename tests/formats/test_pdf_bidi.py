"""Arabic and Hebrew are read in reading order. A PDF draws them from the left, as they are seen."""

import pytest

from rag_opensearch.formats import registry
from tests.support import pdfs
from tests.support.pdfs import Box, Text

# In Courier, whose glyphs are all this wide.
WIDTH = 6


def seen(*pieces):
    """A line from the left, given its pieces from the right. One in a list runs left to right."""
    return "".join(each[0] if isinstance(each, list) else each[::-1] for each in pieces[::-1])


def line(right, y, *pieces, bold=False):
    return Text(right - WIDTH * len(text := seen(*pieces)), y, text, bold=bold)


def glyph_by_glyph(text):
    glyphs = [Text(text.x + WIDTH * n, text.y, c) for n, c in enumerate(text.text) if c != " "]
    return glyphs[::-1]


@pytest.fixture
def read(tmp_path):
    def written_and_read(*drawn):
        path = pdfs.write(tmp_path / "file.pdf", [drawn])
        path.write_bytes(path.read_bytes().replace(b"/Helvetica", b"  /Courier"))
        return registry.parse(path, registry.Options()).text.split("\n\n")

    return written_and_read


@pytest.mark.parametrize("drawing", [lambda text: [text], glyph_by_glyph], ids=["lines", "glyphs"])
@pytest.mark.parametrize(
    "pieces",
    [
        ("يحق لكل موظف إجازة مدتها ", ["30"], " يوما."),
        ("بدل السكن ", ["1,250.50"], " ريال، والغرفة ", ["٣٠٥"], "."),
        ("زادت بنسبة ", ["15"], "% في ", ["2024"], "-", ["2026"], "."),
        ("نستخدم ", ["Microsoft Office 365"], " في العمل."),
        ("اتصل بشركة ", ["Acme (UK)"], " أو ", ["Bo (UK) Ltd"], " اليوم."),
        ("يقدم الطلب (مع المرفقات) في [القاعة ", ["B"], "]."),
        ("العمر < ", ["18"], " سنة"),
        ("כל עובד זכאי ל-", ["22"], " ימי חופשה."),
        ("ההנחה היא ", ["15%"], " בשנים ", ["2024-2026"], "."),
        (["Google Drive"], " שומר את הקבצים שלנו."),
    ],
    ids=range(10),
)
def test_a_sentence_with_numbers_latin_words_and_brackets(read, pieces, drawing):
    sentence = "".join(each[0] if isinstance(each, list) else each for each in pieces)
    assert read(*drawing(line(540, 100, *pieces))) == [sentence]


def test_brackets_may_be_given_by_their_shape(read):
    assert read(line(540, 100, "הבקשה )עם נספחים( תוגש.")) == ["הבקשה (עם נספחים) תוגש."]


@pytest.mark.parametrize(
    ("drawn", "text"),
    [
        ("\ufe8d\ufedf\ufeb4\ufefc\ufee1 \ufefb", "السلام لا"),
        ("الس\ue001م \ue002 البيت", "السلام في البيت"),
    ],
)
def test_presentation_forms_and_ligatures_become_letters(read, drawn, text):
    assert read(line(540, 100, drawn)) == [text]


def test_a_vowel_sign_follows_the_letter_that_it_stands_on(read):
    word = line(540, 100, "موظف جديد")
    assert read(word, Text(540 - 3 * WIDTH, 99, "\u0651")) == ["موظّف جديد"]


def test_a_phrase_in_an_english_sentence(read):
    text = "They say {} and mean peace, 2 times."
    assert read(Text(72, 100, text.format("שלום עליכם"[::-1]))) == [text.format("שלום עליכם")]


def test_columns_are_read_from_the_right_and_their_lines_are_joined(read):
    lines = [f"{word} של הטקסט הארוך הזה ממשיכה" for word in ("שורה", "פסקה", "מילה") * 2]
    lines = [f"{text} {letter * 2}" for text, letter in zip(lines, "אבגדהו", strict=True)]
    drawn = [line(540 - 260 * (n // 3), 100 + 12 * (n % 3), text) for n, text in enumerate(lines)]
    assert read(*drawn) == [" ".join(lines)]


@pytest.mark.parametrize("ruled", [False, True])
def test_a_table_starts_at_the_right(read, ruled):
    rows = [["المدينة", "الحد"], ["الرياض", ["120"]], ["جدة", ["90"]]]
    cells = [(540 - 100 * c, 100 + 18 * r, rows[r][c]) for r in range(3) for c in range(2)]
    boxes = [Box(right - 96, y - 12, 100, 18) for right, y, _ in cells if ruled]
    found = read(*boxes, *(line(*cell, bold=cell[1] == 100) for cell in cells))
    assert found == ["المدينة: الرياض; الحد: 120", "المدينة: جدة; الحد: 90"]
