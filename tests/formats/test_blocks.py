import pytest

from rag_opensearch.formats.blocks import Paragraph, with_guessed_headings


@pytest.mark.parametrize(("length", "level"), [(100, None), (30_000, 1)])
def test_a_styled_heading_does_not_claim_a_long_unstyled_rest(length, level):
    body = Paragraph("w" * length)
    blocks = [Paragraph("Leave", 1), body, Paragraph("PAY"), body, Paragraph("TRAVEL"), body]
    assert [each.level for each in with_guessed_headings(blocks)[::2]] == [1, level, level]
