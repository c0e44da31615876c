"""Which columns of a table, or keys of a JSON row, make a document."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, fields

from rag_opensearch.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Columns:
    """With any of these named, each row is a document. Names match in any letter case."""

    id: str | None = None
    text: Sequence[str] = ()
    title: str | None = None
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
    def named(self) -> tuple[str, ...]:
        return _given(self.id, *self.text, self.title, *self.metadata, *self.permissions)


def fold(name: str) -> str:
    """The form in which column names are compared."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _given(*names: str | None) -> tuple[str, ...]:
    return tuple(name for name in names if name is not None)
