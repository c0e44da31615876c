import docx
import pptx
import pytest

from rag_opensearch import Acl, Document
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.registry import parse
from rag_opensearch.ingest.chunking import cut
from rag_opensearch.ingest.validation import validated
from rag_opensearch.tables import with_captions
from rag_opensearch.text import sentence_spans
from rag_opensearch.types import context_of, place_at
from tests.support import pdfs
from tests.support.tables import write_workbook

HEADER = ["Town", "Shop", "Bicycles"]
TABLES = {
    "These were sold in May.": [
        HEADER,
        ["Bern", "A", "11"],
        ["Graz", "B", "12"],
        ["Lyon", "C", "13"],
    ],
    "These were stolen in May.": [
        HEADER,
        ["Bern", "A", "21"],
        ["Graz", "B", "22"],
        ["Lyon", "C", "23"],
    ],
}


def written(before, row, after=""):
    return "".join(
        before.format(caption) + "".join(row.format(*cells) for cells in rows) + after
        for caption, rows in TABLES.items()
    )


def write(path):
    match path.suffix:
        case ".md":
            text = written("{}\n\n", "| {} | {} | {} |\n", "\n")
            path.write_text(text.replace("Bicycles |\n", "Bicycles |\n|---|---|---|\n"))
        case ".txt":
            path.write_text(written("{}\n", "{}\t{}\t{}\n", "\n"))
        case ".csv":
            path.write_text(written("{},,\n", "{},{},{}\n", ",,\n"))
        case ".html":
            row = "<tr><td>{}<td>{}<td>{}"
            path.write_text(written("<table><caption>{}</caption>", row, "</table>"))
        case ".xlsx":
            write_workbook(path, [r for c, rows in TABLES.items() for r in ([c], *rows, [])])
        case ".pdf":
            drawn = []
            for y, (caption, rows) in zip((100, 300), TABLES.items(), strict=True):
                drawn += [pdfs.Text(72, y, caption), *pdfs.grid([72, 200, 330], y + 30, rows, True)]
            pdfs.write(path, [drawn])
        case ".docx":
            file = docx.Document()
            for caption, rows in TABLES.items():
                file.add_paragraph(caption)
                fill(file.add_table(4, 3), rows)
            file.save(path)
        case ".pptx":
            file = pptx.Presentation()
            shapes = file.slides.add_slide(file.slide_layouts[6]).shapes
            for y, (caption, rows) in zip((0, 3_000_000), TABLES.items(), strict=True):
                shapes.add_textbox(0, y, 5_000_000, 400_000).text = caption
                fill(shapes.add_table(4, 3, 0, y + 500_000, 5_000_000, 2_000_000).table, rows)
            file.save(path)
    return path


def fill(table, rows):
    for number, row in enumerate(rows):
        for column, text in enumerate(row):
            table.cell(number, column).text = text


def passages(document, split):
    text, places = document.text, document.places
    return [
        (context_of("", place_at(places, start)), text[start:end])
        for start, end in cut(document, split)
    ]


@pytest.mark.parametrize("ending", ["md", "txt", "csv", "html", "xlsx", "pdf", "docx", "pptx"])
def test_every_chunk_of_a_table_has_its_own_caption_only(ending, tmp_path):
    found = parse(write(tmp_path / f"file.{ending}"), Options())
    document = validated(Document("id", found.text, acl=Acl(public=True), places=found.places))
    assert validated(document) == document
    for split in lambda _, text: sentence_spans(text), lambda _, text: [(0, len(text))]:
        for cell, own, other in ("13", "sold", "stolen"), ("23", "stolen", "sold"):
            (read,) = [" ".join(each) for each in passages(document, split) if cell in each[1]]
            assert own in read
            assert other not in read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Intro.\n\nSales:\n\n(in millions)\n\n{0}\n\nEnd.", ["Sales: (in millions)"]),
        ("Table 1: Sold\n\n{0}\n\nTable 2: Lost\n\n{0}", ["Table 1: Sold", "Table 2: Lost"]),
        (
            "Intro.\n\n{0}\n\nTable 1: Sold\n\n{0}\n\nTable 2: Lost",
            ["Table 1: Sold", "Table 2: Lost"],
        ),
        ("{0}\n\nEnd.", [None]),
    ],
)
def test_a_caption_stands_above_its_table_or_is_numbered_below_it(text, expected):
    text = text.format("| a | 1 |\n| b | 2 |")
    places = with_captions(text, ())
    rows = [at for at in range(len(text)) if text.startswith("| b", at)]
    assert [place_at(places, at).columns for at in rows] == expected
    assert not text.endswith("End.") or place_at(places, len(text) - 1).columns is None
