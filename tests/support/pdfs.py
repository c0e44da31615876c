"""Writes small PDF files. Positions are in points from the top left of a Letter page."""

import hashlib
import random
import textwrap
from collections.abc import Sequence
from contextlib import closing
from dataclasses import astuple, dataclass
from pathlib import Path

import pypdfium2
from cryptography.hazmat.decrepit.ciphers.algorithms import ARC4
from cryptography.hazmat.primitives.ciphers import Cipher
from PIL import Image

WIDTH, HEIGHT = 612, 792
# From the standard security handler of ISO 32000-1, 7.6.3.3.
_PADDING = bytes.fromhex("28BF4E5E4E758A4164004E56FFFA01082E2E00B6D0683E802F0CA9FE6453697A")
_PERMISSIONS = -64
_FILE_ID = b"0123456789abcdef"
_WORDS = ("staff", "leave", "office", "travel", "budget", "safety", "manager", "request", "annual")
LIGATURES = {"\ue001": "لا", "\ue002": "في"}
"""Glyphs that stand for several letters."""
# The page's rotation, and the matrix that then makes its content upright.
_UPRIGHT = {
    0: "1 0 0 1 0 0",
    90: f"0 1 -1 0 {HEIGHT} 0",
    180: f"-1 0 0 -1 {WIDTH} {HEIGHT}",
    270: f"0 -1 1 0 0 {WIDTH}",
}


@dataclass(frozen=True)
class Text:
    x: float
    y: float
    text: str
    size: float = 10
    bold: bool = False
    sideways: bool = False


@dataclass(frozen=True)
class Picture:
    """It covers the page's width. Without an image it is plain grey."""

    image: Image.Image | None = None


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Annotation:
    box: Box
    entries: str
    shown: str | None = None
    """The text operators of its appearance, if it has one."""


Drawn = Text | Picture | Box | str
"""A string is operators. They may use the state /Clear, the layers /On and /Off, and /Form."""


def lines(x: float, y: float, texts: Sequence[str], size: float = 10) -> list[Text]:
    return [Text(x, y + i * size * 1.2, text, size) for i, text in enumerate(texts)]


def wrapped(x: float, y: float, text: str, characters: int = 90) -> list[Text]:
    return lines(x, y, textwrap.wrap(text, characters))


def grid(
    xs: Sequence[float], y: float, rows: Sequence[Sequence[str]], bold_head: bool = False
) -> list[Text]:
    """A table without rules. A line break in a cell wraps it."""
    drawn = []
    for number, row in enumerate(rows):
        for x, cell in zip(xs, row, strict=True):
            parts = enumerate(cell.splitlines())
            drawn += [Text(x, y + 12 * i, part, bold=bold_head and not number) for i, part in parts]
        y += 12 * max(len(cell.splitlines()) for cell in row) + 6
    return drawn


def handbook(path: Path, pages: int) -> Path:
    """About 2,500 characters a page. Page N says "The code of section N is C-N."."""
    choose = random.Random(0).choices

    def page(number: int) -> list[Drawn]:
        drawn: list[Drawn] = [Text(72, 40, "Staff handbook", 8), Text(300, 760, str(number))]
        drawn.append(Text(72, 100, f"Section {number}", 14, bold=True))
        drawn.append(Text(72, 124, f"The code of section {number} is C-{number}."))
        for y in range(148, 700, 96):
            sentences = (" ".join(choose(_WORDS, k=12)).capitalize() + "." for _ in range(5))
            drawn += wrapped(72, y, " ".join(sentences))
        return drawn

    return write(path, [page(number) for number in range(1, pages + 1)])


def scan(path: Path, pages: Sequence[Sequence[Drawn]], height: float = HEIGHT) -> list[Image.Image]:
    """Pictures of the top of the pages, at 144 dpi."""
    with closing(pypdfium2.PdfDocument(write(path, pages))) as pdf:
        return [page.render(2, crop=(0, HEIGHT - height, 0, 0)).to_pil().copy() for page in pdf]


def write(
    path: Path,
    pages: Sequence[Sequence[Drawn]],
    *,
    title: str = "",
    bookmarks: Sequence[tuple[str, int]] = (),
    turned: int = 0,
    rotate: int | None = None,
    password: str | None = None,
    form: Sequence[Drawn] = (),
    entries: str = "",
    annotations: Sequence[Annotation] = (),
    catalogue: str = "",
    inherited: bool = False,
) -> Path:
    """Things are drawn in the order given. `bookmarks` are titles with their page numbers.

    The content is `turned` on the sheet, and the viewer turns it back unless `rotate` differs.
    An empty `password` gives a file that is encrypted, but that anyone can open.
    `entries` go into each page's dictionary, and `catalogue` into the file's.
    If `inherited`, the pages take their size and fonts from the page tree.
    """
    objects: list[bytes] = [b"", b""]  # The catalogue and the page tree.
    key, lock = _encryption(password) if password is not None else (b"", "")

    def add(body: str | bytes) -> str:
        objects.append(body.encode() if isinstance(body, str) else body)
        return f"{len(objects)} 0 R"

    def sealed(data: bytes) -> bytes:
        salt = (len(objects) + 1).to_bytes(3, "little") + b"\0\0"
        return _rc4(hashlib.md5(key + salt).digest()[:10], data) if key else data

    def stream(text: str, about: str = "") -> str:
        head = f"<</Length {len(text)}{about}>>stream\n".encode()
        return add(head + sealed(text.encode()) + b"\nendstream")

    def string(text: str) -> str:
        return f"<{sealed(text.encode('utf-16')).hex()}>"

    # Other characters borrow the glyphs of Latin-1's letters; only their meaning matters.
    used = {c for page in pages for each in page if isinstance(each, Text) for c in each.text}
    codes = {c: 0xC0 + i for i, c in enumerate(sorted(c for c in used if not c.isascii()))}
    meant = {code: LIGATURES.get(c, c).encode("utf-16-be").hex() for c, code in codes.items()}
    pairs = " ".join(f"<{code:x}> <{text}>" for code, text in meant.items())
    meanings = stream(f"begincmap {len(codes)} beginbfchar {pairs} endbfchar endcmap")
    font = f"/Type/Font/Subtype/Type1/Encoding/WinAnsiEncoding/ToUnicode {meanings}/BaseFont"
    fonts = f"/R {add(f'<<{font}/Helvetica>>')}/B {add(f'<<{font}/Helvetica-Bold>>')}"
    box = f"{HEIGHT} {WIDTH}" if turned % 180 else f"{WIDTH} {HEIGHT}"
    # A Japanese font that is not embedded, which few servers have.
    absent = (
        "/Subtype/CIDFontType0/BaseFont/Absent/CIDSystemInfo<</Registry(Adobe)/Ordering(Japan1)>>"
    )
    fonts += f"/J<</Subtype/Type0/Encoding/UniJIS-UCS2-H/DescendantFonts[<<{absent}>>]>>"
    on, off = add("<</Type/OCG/Name(On)>>"), add("<</Type/OCG/Name(Off)>>")
    resources = f"/Font<<{fonts}>>/ExtGState<</Clear<</ca 0>>>>/Properties<</On {on}/Off {off}>>"
    inner = stream(
        "\n".join(_draw(each, codes) for each in form),
        f"/Subtype/Form/BBox[0 0 {box}]/Resources<<{resources}>>",
    )
    resources += f"/XObject<</Form {inner}>>"
    shared = f"/MediaBox[0 0 {box}]/Resources<<{resources}>>"

    def annotation(each: Annotation) -> str:
        x, y, width, height = astuple(each.box)
        own = f"/Rect[{x} {HEIGHT - y - height} {x + width} {HEIGHT - y}]{each.entries}"
        if each.shown is not None:
            about = f"/Subtype/Form/BBox[0 0 {width} {height}]/Resources<<{resources}>>"
            own += f"/AP<</N {stream(f'BT /R 10 Tf 2 4 Td {each.shown} ET', about)}>>"
        return add(f"<<{own.replace('/OC/Off', f'/OC {off}')}>>")

    if notes := " ".join(map(annotation, annotations)):
        entries += f"/Annots[{notes}]"
    sheet = f"/Type/Page/Parent 2 0 R{shared * (not inherited)}{entries}"
    kids = []
    for page in pages:
        content = stream("\n".join([f"{_UPRIGHT[turned]} cm", *(_draw(e, codes) for e in page)]))
        kids.append(
            add(f"<<{sheet}/Rotate {turned if rotate is None else rotate}/Contents {content}>>")
        )
    following = ""
    for name, number in reversed(bookmarks):
        mark = add(f"<</Title{string(name)}/Dest[{kids[number - 1]}/Fit]{following}>>")
        following = f"/Next {mark}"
    outlines = f"/Outlines {add(f'<</First {mark}>>')}" if bookmarks else ""
    layers = f"/OCProperties<</OCGs[{on} {off}]/D<</OFF[{off}]>>>>"
    objects[0] = f"<</Type/Catalog/Pages 2 0 R{outlines}{layers}{catalogue}>>".encode()
    objects[1] = f"<</Type/Pages/Count {len(kids)}/Kids[{' '.join(kids)}]{shared}>>".encode()
    path.write_bytes(_file(objects, f"/Info {add(f'<</Title{string(title)}>>')}{lock}"))
    return path


def _draw(drawn: Drawn, codes: dict[str, int]) -> str:
    if isinstance(drawn, str):
        return drawn
    if isinstance(drawn, Picture) and (image := drawn.image):
        height, data = WIDTH * image.height / image.width, image.convert("L").tobytes().hex()
        inline = f"BI /W {image.width}/H {image.height}/BPC 8/CS/G/F/AHx ID {data}> EI"
        return f"q {WIDTH} 0 0 {height} 0 {HEIGHT - height} cm {inline} Q"
    if isinstance(drawn, Picture):
        return f"q {WIDTH} 0 0 {HEIGHT} 0 0 cm BI /W 1/H 1/BPC 8/CS/G/F/AHx ID 80> EI Q"
    if isinstance(drawn, Box):
        return f"{drawn.x} {HEIGHT - drawn.y} {drawn.width} {-drawn.height} re S"
    shown = bytes(codes.get(c, ord(c)) for c in drawn.text).hex()
    matrix = f"{'0 1 -1 0' if drawn.sideways else '1 0 0 1'} {drawn.x} {HEIGHT - drawn.y}"
    return f"BT /{'B' if drawn.bold else 'R'} {drawn.size} Tf {matrix} Tm <{shown}> Tj ET"


def _file(objects: Sequence[bytes], trailer: str) -> bytes:
    body, size = bytearray(b"%PDF-1.4\n"), len(objects) + 1
    table = [f"xref\n0 {size}\n0000000000 65535 f \n"]
    for number, each in enumerate(objects, 1):
        table.append(f"{len(body):010} 00000 n \n")
        body += b"%d 0 obj\n%b\nendobj\n" % (number, each)
    table.append(f"trailer<</Size {size}/Root 1 0 R{trailer}>>\nstartxref\n{len(body)}\n%%EOF\n")
    return bytes(body) + "".join(table).encode()


def _encryption(password: str) -> tuple[bytes, str]:
    """The key and the trailer's entries, for revision 2."""
    padded = (password.encode() + _PADDING)[:32]
    owner = _rc4(hashlib.md5((b"owner" + _PADDING)[:32]).digest()[:5], padded)
    permissions = _PERMISSIONS.to_bytes(4, "little", signed=True)
    key = hashlib.md5(padded + owner + permissions + _FILE_ID).digest()[:5]
    entries = f"/V 1/R 2/P {_PERMISSIONS}/O<{owner.hex()}>/U<{_rc4(key, _PADDING).hex()}>"
    return key, f"/Encrypt<</Filter/Standard{entries}>>/ID[<{_FILE_ID.hex()}><{_FILE_ID.hex()}>]"


def _rc4(key: bytes, data: bytes) -> bytes:
    return Cipher(ARC4(key), None).encryptor().update(data)
