"""Writes small .doc, .ppt, .odt, .odp and .epub files."""

import struct
import zipfile
from itertools import accumulate

from tests.support.mails import compound_file

_ODF = "urn:oasis:names:tc:opendocument:xmlns"
_SPACES = " ".join(
    f'xmlns:{prefix}="{_ODF}:{name or prefix}:1.0"'
    for prefix, name in {
        **dict.fromkeys(("office", "text", "style", "table", "presentation", "form", "meta")),
        **{"draw": "drawing", "fo": "xsl-fo-compatible", "svg": "svg-compatible"},
    }.items()
)


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as package:
        for name, content in members.items():
            package.writestr(name, content)
    return path


def odf(path, body, styles="", pages=1, **members):
    kind = "presentation" if path.suffix == ".odp" else "text"
    content = (
        f"<office:document-content {_SPACES}><office:automatic-styles>{styles}"
        f"</office:automatic-styles><office:body><office:{kind}>{body}</office:{kind}>"
        "</office:body></office:document-content>"
    )
    meta = f'<meta {_SPACES}><meta:document-statistic meta:page-count="{pages}"/></meta>'
    return zipped(path, {"content.xml": content, "meta.xml": meta, **members})


def epub(path, *chapters, title="", **members):
    """The chapters are stored in the opposite order to that in which they are read."""
    numbers = range(len(chapters))
    items = "".join(
        f'<item id="c{n}" href="text/c%20{n}.xhtml" media-type="application/xhtml+xml"/>'
        for n in reversed(numbers)
    )
    spine = "".join(f'<itemref idref="c{n}"/>' for n in numbers)
    own = {
        "META-INF/container.xml": '<container><rootfile full-path="book/all.opf"/></container>',
        "book/all.opf": f"<package><title>{title}</title>{items}{spine}</package>",
        **{f"book/text/c {n}.xhtml": chapters[n] for n in reversed(numbers)},
    }
    return zipped(path, own | members)


def doc(path, *runs, footnote="", boxes="", encrypted=False, data=b"", listed=False, **streams):
    """Each run is a text, or a text and the bytes of its properties. Text is Windows-1252."""
    runs = [(run, b"") if isinstance(run, str) else run for run in runs]
    body = "".join(text for text, _ in runs)
    runs += [(text, b"") for text in (footnote, boxes) if text]
    edges = [*accumulate((len(text) for text, _ in runs), initial=2048)]
    characters = bytearray(struct.pack(f"<{len(edges)}I", *edges).ljust(512, b"\0"))
    characters[511], free = len(runs), 510
    for n, (_, look) in enumerate(runs):
        free -= len(look) + 2 - len(look) % 2
        characters[free : free + 1 + len(look)] = bytes([len(look)]) + look
        characters[4 * len(edges) + n] = free // 2
    paragraphs = struct.pack("<IIB", edges[0], edges[-1], 16 * listed).ljust(32, b"\0")
    paragraphs = (paragraphs + struct.pack("<xBHHH", 3, 0, 0x460B, 1)).ljust(511, b"\0") + b"\1"
    piece = struct.pack("<IIHIH", 0, edges[-1] - 2048, 0, 0x40000000 | 4096, 0)
    tables = {
        0xFA: struct.pack("<III", edges[0], edges[-1], 2),
        0x102: struct.pack("<III", edges[0], edges[-1], 3),
        0x1A2: b"\2" + struct.pack("<I", len(piece)) + piece,
    }
    if footnote:
        tables[0xAA] = struct.pack("<IIH", body.index("\2"), len(body), 1)
        tables[0xB2] = struct.pack("<III", 0, len(footnote), len(footnote))
    if "\b" in body:
        tables[0x1DA] = struct.pack("<III22x", body.index("\b"), len(body), 7)
        tables[0x25A] = struct.pack("<II14xI4x", 0, len(boxes), 7)
    if listed:  # One list, of one level, that counts "1." and on.
        tables[0x2E2] = struct.pack("<HI22xBx", 1, 5, 1)
        tables["level"] = struct.pack("<I2xB21xH", 1, 1, 2) + "\0.".encode("utf-16-le")
        tables[0x2EA] = struct.pack("<II12xi", 1, 5, -1)
    header, table = bytearray(1024), b""
    struct.pack_into("<HH6xH", header, 0, 0xA5EC, 0xC1, 0x100 * encrypted)
    struct.pack_into("<7I", header, 0x4C, len(body), len(footnote), 0, 0, 0, 0, len(boxes))
    for pointer, content in tables.items():
        if pointer != "level":
            struct.pack_into("<II", header, pointer, len(table), len(content))
        table += content
    text = "".join(text for text, _ in runs).encode("cp1252")
    main = bytes(header + characters + paragraphs + text).ljust(4096, b"\0")
    path.write_bytes(
        compound_file({"WordDocument": main, "0Table": table, "Data": data or b"\0", **streams})
    )
    return path


def ppt(path, *slides, hidden=(), superseded=None, font=None):
    """Each slide is a title and a body, kept in the outline as PowerPoint 2003 keeps them."""

    def record(kind, *content, holds=False):
        data = b"".join(content)
        return struct.pack("<HHI", 0xF * holds, kind, len(data)) + data

    def saved(stream, slides, previous):
        outline, pages = [], []
        for n, texts in enumerate(slides, 1):
            outline.append(record(0x3F3, struct.pack("<5I", n + 1, 0, 0, 255 + n, 0)))
            shapes = [record(0xF004, holds=True)]
            for index, text in enumerate(texts):
                outline += [record(0xF9F, bytes([index, 0, 0, 0]))]
                outline += [record(0xFA0, text.encode("utf-16-le"))]
                outline += [record(0xFD8, struct.pack("<i", text.find("*")))] * ("*" in text)
                runs = struct.pack("<I6xIIH", len(text) + 1, len(text) + 1, 0x10000, 0)
                outline += [record(0xFA1, runs)] * bool(font)
                box = record(0xF00D, record(0xF9E, struct.pack("<I", index)), holds=True)
                shapes.append(record(0xF004, box, holds=True))
            show = record(0x3F9, struct.pack("<10xH4x", 4 * (n in hidden)))
            pages.append(record(0x3EE, show, record(0xF003, *shapes, holds=True), holds=True))
        size = record(0x3E9, struct.pack("<II", 5760, 4320))
        size += record(0x7D5, record(0xFB7, (font or "").encode("utf-16-le")), holds=True)
        stored = [record(0x3E8, size, record(0xFF0, *outline, holds=True), holds=True), *pages]
        *offsets, end = accumulate(map(len, stored), initial=len(stream))
        directory = struct.pack(f"<{len(stored) + 1}I", len(stored) << 20 | 1, *offsets)
        stream += b"".join(stored) + record(0x1772, directory)
        return stream + record(0xFF5, struct.pack("<8xIII", previous, end, 1)), len(stream)

    stream, edit = saved(b"", superseded or slides, 0)
    stream, edit = saved(stream, slides, edit)
    user = bytes(16) + struct.pack("<I", edit)
    path.write_bytes(compound_file({"PowerPoint Document": stream, "Current User": user}))
    return path
