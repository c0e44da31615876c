"""Writes spreadsheets for tests."""

import struct
from zipfile import ZipFile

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


def write_binary_workbook(path, sheet):
    """An openpyxl sheet's values, sizes and number formats as an .xlsb file, by [MS-XLSB]."""

    def record(kind, data=b""):
        def packed(n):
            return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + packed(n >> 7)

        return packed(kind) + packed(len(data)) + data

    def string(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    codes = sorted({cell.number_format for row in sheet for cell in row})
    styles = [record(278), record(615, struct.pack("<I", len(codes)))]
    styles += [record(44, struct.pack("<H", 164 + n) + string(c)) for n, c in enumerate(codes)]
    styles += [record(616), record(626, struct.pack("<I", 1)), record(47, bytes(16)), record(627)]
    styles += [record(617, struct.pack("<I", len(codes)))]
    styles += [record(47, struct.pack("<HH12x", 0, 164 + n)) for n in range(len(codes))]
    extent = struct.pack("<4I", 0, sheet.max_row - 1, 0, sheet.max_column - 1)
    body = [record(129), record(148, extent), record(390)]
    for each in sheet.column_dimensions.values():
        span = each.min - 1, each.max - 1
        body.append(record(60, struct.pack("<4IH", *span, int(each.width * 256), 0, each.hidden)))
    body += [record(391), record(145)]
    for number, row in enumerate(sheet):
        size = sheet.row_dimensions[number + 1]
        height, flags = int((size.height or 15) * 20), size.hidden << 12 | 1 << 13
        body.append(record(0, struct.pack("<IIHH5x", number, 0, height, flags)))
        for cell in (cell for cell in row if cell.value is not None):
            head = struct.pack("<II", cell.column - 1, codes.index(cell.number_format))
            if isinstance(cell.value, str):
                body.append(record(6, head + string(cell.value)))
            else:
                body.append(record(5, head + struct.pack("<d", cell.value)))
    listed = record(156, struct.pack("<II", 0, 1) + string("rId1") + string(sheet.title))
    formats = "http://schemas.openxmlformats.org"

    def links(**targets):
        each = (
            f'<Relationship Id="rId{n}" Target="{target}" '
            f'Type="{formats}/officeDocument/2006/relationships/{kind}"/>'
            for n, (kind, target) in enumerate(targets.items(), 1)
        )
        space = f"{formats}/package/2006/relationships"
        return f'<Relationships xmlns="{space}">{"".join(each)}</Relationships>'

    with ZipFile(path, "w") as package:
        package.writestr(
            "[Content_Types].xml",
            f'<Types xmlns="{formats}/package/2006/content-types"><Default Extension="bin" '
            'ContentType="application/vnd.ms-excel.sheet.binary.macroEnabled.main"/></Types>',
        )
        package.writestr("_rels/.rels", links(officeDocument="xl/workbook.bin"))
        package.writestr(
            "xl/_rels/workbook.bin.rels", links(worksheet="worksheets/1.bin", styles="styles.bin")
        )
        book = record(131), record(143), listed, record(144), record(157, bytes(26)), record(132)
        package.writestr("xl/workbook.bin", b"".join(book))
        package.writestr("xl/styles.bin", b"".join([*styles, record(618), record(279)]))
        package.writestr("xl/worksheets/1.bin", b"".join([*body, record(146), record(130)]))
    return path
