"""A PDF holds only glyphs and their positions, so its structure is inferred.

`words` finds the text, `margins` drops headers, `columns` orders it, `tables` and `paragraphs`
group it, `headings` and `hyphens` judge by the whole file, and `document` runs them in turn.
"""

from rag_opensearch.ingest.readers.pdf.document import read

__all__ = ["read"]
