"""Workbooks and CSV files.

`workbook` and `delimited` parse a file into a `Book`, and `hidden` finds what a workbook hides.
`number_formats` writes its values as text. `layout` finds the tables in a sheet, and `documents`
makes one document of them, or one per row.
"""
