"""How files are parsed: their encoding, which columns make a document, and what one may cost."""

import unicodedata
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

from rag_opensearch.errors import InputError, check_count
from rag_opensearch.settings import MAX_TIMEOUT

# Office wraps a password-protected file in this older container, which .doc and .xls also use.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
MEGABYTE = 1_000_000


class LimitError(InputError):
    """A file costs too much. If it is an attachment, its whole mail is refused."""


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Which columns or JSON keys make a document of each row. Names match in any letter case."""

    id: str | None = None
    text: Sequence[str] = ()
    title: str | None = None
    url: str | None = None
    updated: str | None = None
    metadata: Sequence[str] = ()
    allow_users: Sequence[str] = ()
    allow_groups: Sequence[str] = ()
    deny_users: Sequence[str] = ()
    deny_groups: Sequence[str] = ()
    public: str | None = None
    tenant: str | None = None

    def __post_init__(self) -> None:
        for role in fields(self):
            names = getattr(self, role.name)
            if role.default is None:
                names = () if names is None else (names,)
            elif isinstance(names, list | tuple):
                object.__setattr__(self, role.name, tuple(names))
            else:
                raise InputError(f'`{role.name}` must be a list of column names, such as ["Team"].')
            if not all(isinstance(name, str) and name.strip() for name in names):
                raise InputError(f"Name each `{role.name}` column with text that is not empty.")
        folded = [fold(name) for name in self.permissions]
        for name in self.permissions:
            if folded.count(fold(name)) > 1:
                raise InputError(f"The column {name!r} is named for two permissions. Keep one.")

    @property
    def grants(self) -> tuple[str, ...]:
        return _given(*self.allow_users, *self.allow_groups, self.public)

    @property
    def denials(self) -> tuple[str, ...]:
        return *self.deny_users, *self.deny_groups

    @property
    def permissions(self) -> tuple[str, ...]:
        return _given(*self.grants, *self.denials, self.tenant)

    @property
    def shaping(self) -> tuple[str, ...]:
        """All but the link and the date."""
        return _given(self.id, *self.text, self.title, *self.metadata, *self.permissions)

    @property
    def named(self) -> tuple[str, ...]:
        return _given(*self.shaping, self.url, self.updated)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What one file may cost. JSON Lines files are streamed, and have none of these limits."""

    megabytes: int = 200
    unpacked_megabytes: int = 1000
    pages: int = 10_000
    """The pages of a PDF, or the slides of a presentation. A mail's attachments share them."""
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
            raise LimitError(
                f"The file has {count:,} pages; the limit is {self.pages:,}. "
                "Split it up, or raise --max-pages."
            )

    def check_package(self, path: Path) -> None:
        """Refuse an encrypted or oversized .docx, .pptx or .xlsx file before it is opened."""
        with path.open("rb") as file:
            if file.read(len(_COMPOUND_FILE)) == _COMPOUND_FILE:
                raise InputError(
                    "The file is encrypted, or in an older format than its name says. "
                    "Save it again without a password."
                )
        with zipfile.ZipFile(path) as package:
            self.check_unpacked(sum(member.file_size for member in package.infolist()))

    def check_unpacked(self, size: int) -> None:
        if size > self.unpacked_megabytes * MEGABYTE:
            raise LimitError(
                f"The file unpacks to over {self.unpacked_megabytes:,} MB. "
                "Split it up, or raise --max-unpacked-megabytes."
            )


@dataclass(frozen=True)
class Options:
    encoding: str | None = None
    columns: Columns = field(default_factory=Columns)
    limits: Limits = field(default_factory=Limits)


def fold(name: str) -> str:
    """The form in which column names are compared."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def ends_with(path: Path, endings: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(endings)


def _given(*names: str | None) -> tuple[str, ...]:
    return tuple(name for name in names if name is not None)
