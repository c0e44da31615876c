"""Which columns of a table, or keys of a JSON row, make a document."""

from collections.abc import Sequence
from dataclasses import dataclass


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
