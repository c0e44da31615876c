"""Documents and presentations of Microsoft Office and OpenDocument.

anydoc finds a document's paragraphs, lists, tables and notes, but keeps hidden text and knows no
pages. So `docx`, `doc`, `rtf` and `odf` each clean a copy of their file, and `convert` reads that.
`pptx` and `ppt` do without it, as it has no slide numbers and shifts a chart's figures.
"""
