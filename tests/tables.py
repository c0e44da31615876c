"""Writes spreadsheets for tests."""

from openpyxl import Workbook


def write_workbook(path, rows, *, merges=(), formats=None, cells=None, others=None, hidden=()):
    """`rows` fill the sheet "Main". `others` holds the rows of further sheets by name."""
    book = Workbook()
    book.remove(book.active)
    for name, held in {"Main": rows, **(others or {})}.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in held:
            sheet.append(row)
    for address, value in (cells or {}).items():
        book["Main"][address] = value
    for address, code in (formats or {}).items():
        book["Main"][address].number_format = code
    for span in merges:
        book["Main"].merge_cells(span)
    book.save(path)
    return path
