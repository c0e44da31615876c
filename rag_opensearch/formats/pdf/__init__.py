"""A PDF holds only glyphs and their positions, so its structure is inferred.

`content` asks PDFium what is drawn and visible. `layout` drops running headers and orders the
columns, `tables` and `prose` group the text, and `read` runs them in turn.
"""
