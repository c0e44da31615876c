"""The outline that parsers build, and the places that it gives."""

import pytest

from rag_opensearch import Acl, Document, Place, RagError
from rag_opensearch.formats.parsed import Outline
from rag_opensearch.ingest.chunking import cut
from rag_opensearch.ingest.validation import validated
from rag_opensearch.types import context_of, place_at

PUBLIC = Acl(public=True)


def test_each_piece_of_an_outline_has_its_page_and_headings_and_no_passage_two_sections():
    outline = Outline()
    outline.page(1)
    outline.heading(1, "Handbook")
    outline.heading(2, "Leave")
    outline.paragraph("It  lasts\n26")
    outline.page(2)
    outline.run_on("weeks.")
    outline.heading(2, "Pay")
    outline.row(["Grade", "Note", "Salary"], ["A", "", "10", "extra"])
    found = outline.extracted()
    document = validated(Document("d", found.text, acl=PUBLIC, places=found.places))
    passages = [found.text[a:b].strip() for a, b in cut(document, lambda _, text: [(0, len(text))])]
    assert passages == [
        "Handbook\n\nLeave\n\nIt lasts 26 weeks.",
        "Pay\n\nGrade: A; Salary: 10; extra",
    ]
    places = [place_at(found.places, found.text.index(word)) for word in ("26", "weeks", "Grade")]
    assert [(each.page, context_of("Handbook", each)) for each in places] == [
        (1, "Handbook > Leave"),
        (2, "Handbook > Leave"),
        (2, "Handbook > Pay"),
    ]


@pytest.mark.parametrize(
    "places",
    ["page 1", [Place(2), Place(1)], [Place(99)], [Place(0, page=0)], [Place(0, heading=1)]],
)
def test_places_that_cannot_be_are_refused(places):
    with pytest.raises(RagError, match="lace"):
        validated(Document("d", "Text.", acl=PUBLIC, places=places))
