import pytest

from rag_opensearch.generation.spelling import respelled
from rag_opensearch.types import UNKNOWN_TEXT, Hit

TEXT = (
    "Maria Skłodowska never lived in Łódź or Zürich, as Wałęsa says. It takes 10⁶ cycles, 1½ m² "
    "and `make test`, or {x}. No file is in the ﬁrst\nfolder. The branch is 東京支社. Это Москва."
)


@pytest.mark.parametrize(
    ("generated", "expected"),
    [
        ("Maria Sk?odowska", "Maria Skłodowska"),
        ("?ód?", "Łódź"),
        ("Wa?sa", "Wałęsa"),
        ("zurich", "Zürich"),
        ("106 cycles", "10⁶ cycles"),
        ("11?2 m2", "1½ m²"),
        ("?make test?", "`make test`"),
        ("?make test", "make test"),
        ("?x?", "{x}"),
        ("first folder", "ﬁrst folder"),
        ("?осква", "Москва"),
        ("?", "東京支社"),
        ("no", "no"),
        ("Lech Wa?sa", "Lech Wa?sa"),
    ],
)
def test_an_answer_takes_the_characters_of_its_passage(generated, expected):
    generated, expected = (text.replace("?", UNKNOWN_TEXT) for text in (generated, expected))
    hit = Hit("id", "", "", TEXT, 0, len(TEXT), 0.0, {})
    assert respelled(generated, [hit], "What is the branch?") == expected
