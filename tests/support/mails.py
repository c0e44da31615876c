"""Mails for a test to read, as .eml and as Outlook's .msg."""

import struct
from email.message import EmailMessage

_END, _NONE, _FAT = 0xFFFFFFFE, 0xFFFFFFFF, 0xFFFFFFFD
HEADERS = {
    "Subject": "Office move",
    "From": "Ann Lee <ann@acme.example>",
    "To": "Bo Ek <bo@acme.example>",
    "Date": "Mon, 03 Mar 2025 23:30:00 -0800",
}


def eml(body="We move in May.", files=(), html=None, **headers):
    """`files` are pairs of a name and its bytes, or a mail. A header that is None is left out."""
    mail = EmailMessage()
    for name, value in (HEADERS | headers).items():
        if value is not None:
            mail[name] = value
    mail.set_content(body)
    if html:
        mail.add_alternative(html, subtype="html")
    for name, content in files:
        if isinstance(content, EmailMessage):
            mail.add_attachment(content, filename=name)
        else:
            mail.add_attachment(content, "application", "octet-stream", filename=name)
    return mail


def message(properties, recipients=(), attachments=(), header=32):
    """A message's storage. Properties are by id, and their values decide their types."""
    storage = _storage({0x001A: "IPM.Note"} | properties, header)
    for kind, each in (("recip", recipients), ("attach", attachments)):
        storage |= {f"__{kind}_version1.0_#{n:08X}": _storage(p, 8) for n, p in enumerate(each)}
    return storage


def _storage(properties, header):
    streams, table = {}, bytes(header)
    for id_, value in properties.items():
        if isinstance(value, int):
            table += struct.pack("<HHIQ", 0x40 if value >> 40 else 3, id_, 6, value)
        elif isinstance(value, str):
            streams[f"__substg1.0_{id_:04X}001F"] = value.encode("utf-16-le")
        else:
            # A bytearray is text in the message's code page.
            kind = {bytes: "0102", bytearray: "001E", dict: "000D"}[type(value)]
            streams[f"__substg1.0_{id_:04X}{kind}"] = value
    return streams | {"__properties_version1.0": table}


def compound_file(root):
    """The bytes of an [MS-CFB] file, from nested dicts of streams."""
    big, fat, small, small_fat, entries = bytearray(), [], bytearray(), [], []

    def put(data, area=big, chain=fat, size=512):
        first, count = len(chain), -(-len(data) // size)
        area += bytes(data).ljust(count * size, b"\0")
        chain += [*range(first + 1, first + count), _END][:count]
        return first if count else _END

    def tree(items):
        if not items:
            return _NONE
        (name, value), number = items[middle := len(items) // 2], len(entries)
        entries.append(entry := [name, 1, _NONE, _NONE, _NONE, 0, 0])
        entry[2:4] = tree(items[:middle]), tree(items[middle + 1 :])
        if isinstance(value, dict):
            entry[4] = tree(sorted(value.items(), key=lambda item: (len(item[0]), item[0].upper())))
        else:
            start = put(value) if len(value) >= 4096 else put(value, small, small_fat, 64)
            entry[1], entry[5:] = 2, (start, len(value))
        return number

    tree([("Root Entry", root)])
    entries[0][1], entries[0][5:] = 5, (put(small), len(small))
    small_start = put(struct.pack(f"<{len(small_fat)}I", *small_fat))
    rows = (
        struct.pack("<64sHBB3I36xIQ", name.encode("utf-16-le"), 2 * len(name) + 2, kind, 1, *rest)
        for name, kind, *rest in entries
    )
    directory = put(b"".join(rows))
    tables = [*range(len(fat), len(fat) + -(-len(fat) // 127))]
    fat += [_FAT] * len(tables)
    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + struct.pack(
        "<16x5H10x8I",
        *(0x3E, 3, 0xFFFE, 9, 6),
        *(len(tables), directory, 0, 4096, small_start, -(-len(small_fat) // 128), _END, 0),
    )
    header += struct.pack(f"<{len(tables)}I", *tables)
    table = struct.pack(f"<{len(fat)}I", *fat).ljust(512 * len(tables), b"\xff")
    return header.ljust(512, b"\xff") + big + table
