"""Text files, as they are."""

from pathlib import Path

import webencodings

from rag_opensearch.errors import InputError
from rag_opensearch.formats.jsonl import codec, wrong_encoding
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.outline import Extracted


def read(path: Path, options: Options) -> Extracted:
    return Extracted(read_text(path, options.encoding))


def read_text(path: Path, encoding: str) -> str:
    """A byte-order mark overrules `encoding`. Line ends are kept."""
    try:
        text: str = webencodings.decode(path.read_bytes(), codec(encoding), "strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line}: {wrong_encoding(encoding)}") from None
    if "\0" in text:
        raise InputError(f"The file has NUL characters. {wrong_encoding(encoding)}")
    return text
