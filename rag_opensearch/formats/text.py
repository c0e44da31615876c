"""Plain text files, and the decoding that the other text formats share."""

import codecs
import io
import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final

from rag_opensearch.errors import InputError
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Entry, Extracted, Row
from rag_opensearch.types import Failure

# What chardet answers only on proof: the bytes are valid UTF-8, or open with a byte-order mark.
_PROVEN: Final = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32")
# As fixed-width exports leave after a value. A longer run is damage.
_PADDING: Final = re.compile(r"(?<=[^\0])\0{1,255}+(?![\w\0])")
_BLOCK_BYTES: Final = 1 << 16


@dataclass(frozen=True)
class Decoded:
    text: str
    guess: str | None = None
    """The encoding, if nothing proves it and nobody named it."""
    codec: str = field(default="utf-8", compare=False)

    def noted(self, found: Extracted) -> Extracted:
        """What was read from the text, with a notice of the guess."""
        notices = [guess_notice(self.guess)] if self.guess else []
        return replace(found, notices=(*notices, *found.notices))

    def marked(self, rows: list[Entry]) -> list[Entry]:
        return [
            replace(row, guess=self.guess, codec=self.codec) if isinstance(row, Row) else row
            for row in rows
        ]


def parse(path: Path, options: Options) -> Extracted:
    decoded = decode(path.read_bytes(), options.encoding)
    return decoded.noted(Extracted(decoded.text))


def decode(data: bytes, encoding: str | None) -> Decoded:
    """Decode a whole file, with its line ends. UTF-8 or a byte-order mark overrules `encoding`."""
    codec, guess = _detect(data, encoding)
    try:
        text = data.decode(codec)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line}: {wrong_encoding(codec)}") from None
    if "\0" in text and "\0" in (text := _PADDING.sub("", text)):
        raise InputError(f"The file has NUL characters. {wrong_encoding(codec)}")
    return Decoded(text.removeprefix("\ufeff"), None if _is_plain(data, codec) else guess, codec)


class TextStream(io.RawIOBase):
    """Decodes a stream that is read only once. Its first block beyond ASCII sets the encoding."""

    def __init__(self, data: io.BufferedIOBase, encoding: str | None, errors: str) -> None:
        self.codec = encoding or "utf-8"
        self.guess: str | None = None
        self._data, self._named, self._errors = data, encoding, errors
        self._decoder: codecs.IncrementalDecoder | None = None
        self._ready = memoryview(b"")

    def text(self, newline: str | None = None) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BufferedReader(self), "utf-8", "surrogatepass", newline)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            self._ready = memoryview(self._recoded(block := self._data.read1(_BLOCK_BYTES)))
            if not block:
                break
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size

    def _recoded(self, block: bytes) -> bytes:
        if self._decoder is None:
            block += b"" if block.isascii() else self._data.read(_BLOCK_BYTES)
            codec, guess = _detect(block, self._named)
            if _is_plain(block, codec):
                return block
            self.codec, self.guess = codec, guess
            self._decoder = codecs.getincrementaldecoder(codec)(self._errors)
        return self._decoder.decode(block, not block).encode(errors="surrogatepass")


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, ValueError):
        raise InputError(
            f"Unknown encoding {encoding!r}. Give a name such as utf-8, utf-16 or cp1252."
        ) from None


def refuse_guessed(value: object, read: Row | Decoded, what: str = "A permission") -> None:
    """Refuse names that may be misread, as a misread deny lets someone in."""
    if not read.guess and read.codec.startswith("utf"):
        return
    names = json.dumps(value, ensure_ascii=False)
    if read.guess and not names.isascii():
        raise InputError(
            f"{what} has characters outside ASCII, and the file's encoding was only guessed. "
            f"Name it, as in --encoding {read.guess}, or save the file as UTF-8."
        )
    # One row may have been added in UTF-8 to a file in the named encoding.
    if any(_is_mostly_utf_8(name.encode(read.codec, "replace"), 0) for name in names.split('"')):
        raise InputError("The file mixes UTF-8 with other bytes. Save all of it as UTF-8.")


def guess_notice(guess: str) -> str:
    return f"The encoding was guessed to be {guess}. If letters are wrong, pass --encoding."


def wrong_encoding(encoding: str) -> str:
    return (
        f"This is not {encoding} text. Save the file as UTF-8, or name its encoding, "
        "as in --encoding utf-16 or --encoding cp1252."
    )


def unreadable(path: Path, error: OSError) -> Failure:
    cause = error.strerror or str(error)
    return Failure(str(path), f"{cause}. Check the path and its permissions.")


def _detect(data: bytes, named: str | None) -> tuple[str, str | None]:
    """The codec to decode with, and the same again if it is a guess."""
    import chardet  # Slow to load, and most commands read no file.
    from chardet.registry import lookup_encoding

    found = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.ALL if named else chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + 1,
        compat_names=False,
        include_encodings=[*_PROVEN, lookup_encoding(named) or "utf-8"] if named else None,
        no_match_encoding=None,
    )["encoding"]
    if found in _PROVEN:
        return found, None
    # Otherwise one stray byte would garble all other letters. This way its line is refused.
    if not (found or "").startswith("utf") and _is_mostly_utf_8(data, 1):
        return "utf-8", None
    # The name as given, since chardet reports a related codec for some.
    return (named, None) if named else (found or "utf-8", found)


def _is_plain(data: bytes, codec: str) -> bool:
    """False for ASCII bytes that stand for other characters, as in UTF-16."""
    return data.isascii() and data.decode(codec, "replace") == data.decode()


def _is_mostly_utf_8(data: bytes, by_chance: int) -> bool:
    text = data.decode(errors="replace")
    faults = text.count("\ufffd")
    return len(text) - len(text.encode("ascii", "ignore")) - faults > max(faults, by_chance)
