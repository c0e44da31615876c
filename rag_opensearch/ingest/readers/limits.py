"""What one file may cost."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

from rag_opensearch.errors import InputError
from rag_opensearch.settings import MAX_TIMEOUT, check_count

# Office wraps a password-protected file in this older container, which .doc and .xls also use.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
MEGABYTE = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Limits:
    """JSON Lines files are streamed, and have none of these."""

    megabytes: int = 200
    unpacked_megabytes: int = 1000
    pages: int = 10_000
    """Of a PDF, and slides of a presentation."""
    seconds: int = 300
    memory_megabytes: int = 4000

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_count(value, f"The limit `{name}`", MAX_TIMEOUT if name == "seconds" else 10**6)

    def check_size(self, size: int) -> None:
        if size > self.megabytes * MEGABYTE:
            raise InputError(
                f"The file has over {self.megabytes:,} MB. Split it up, or raise --max-megabytes."
            )

    def check_pages(self, count: int) -> None:
        if count > self.pages:
            raise InputError(
                f"The file has {count:,} pages; the limit is {self.pages:,}. "
                "Split it up, or raise --max-pages."
            )

    def check_package(self, path: Path) -> None:
        """Before a .docx, .pptx or .xlsx file is opened."""
        with path.open("rb") as file:
            if file.read(len(_COMPOUND_FILE)) == _COMPOUND_FILE:
                raise InputError(
                    "The file is encrypted, or in an older format than its name says. "
                    "Save it again without a password."
                )
        with zipfile.ZipFile(path) as package:
            unpacked = sum(member.file_size for member in package.infolist())
        if unpacked > self.unpacked_megabytes * MEGABYTE:
            raise InputError(
                f"The file unpacks to over {self.unpacked_megabytes:,} MB. "
                "Split it up, or raise --max-unpacked-megabytes."
            )
