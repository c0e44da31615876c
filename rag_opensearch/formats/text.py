"""Plain text files, and the decoding that the other text formats share."""

import codecs
from pathlib import Path

import webencodings

from rag_opensearch.errors import InputError
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Extracted
from rag_opensearch.types import Failure


def parse(path: Path, options: Options) -> Extracted:
    return Extracted(read_text(path, options.encoding))


def read_text(path: Path, encoding: str) -> str:
    """Decode a whole file, keeping its line ends. A byte-order mark overrules `encoding`."""
    try:
        text: str = webencodings.decode(path.read_bytes(), codec(encoding), "strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line}: {wrong_encoding(encoding)}") from None
    if "\0" in text:
        raise InputError(f"The file has NUL characters. {wrong_encoding(encoding)}")
    return text


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(
            f"Unknown encoding {encoding!r}. Give a name such as utf-8, utf-16 or cp1252."
        ) from None


def wrong_encoding(encoding: str) -> str:
    return (
        f"This is not {encoding} text. Save the file as UTF-8, or name its encoding, "
        "as in --encoding utf-16 or --encoding cp1252."
    )


def codec(encoding: str) -> webencodings.Encoding:
    return webencodings.Encoding(encoding, codecs.lookup(encoding))


def unreadable(path: Path, error: OSError) -> Failure:
    cause = error.strerror or str(error)
    return Failure(str(path), f"{cause}. Check the path and its permissions.")
