"""Options that say which files `ingest` reads, and how."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from rag_opensearch.ingest.columns import Columns
from rag_opensearch.ingest.readers.limits import Limits

One = Annotated[str | None, Option(metavar="COLUMN")]
Some = Annotated[list[str] | None, Option(metavar="COLUMN", help="Repeatable.")]


@dataclass(frozen=True, kw_only=True)
class Folders:
    rules: Annotated[
        Path | None, Option(metavar="FILE", help="Path patterns that give each file its ACL.")
    ] = None
    exclude: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Leave out files such as '**/*.png'. Repeatable."),
    ] = None
    prune: Annotated[
        bool, Option("--prune", help="Remove documents whose files or rows are gone.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class Tables:
    """With any of these, each row of a table or a JSON file is a document."""

    id_column: One = None
    text_column: Some = None
    title_column: One = None
    metadata_column: Some = None
    allow_users_column: Some = None
    allow_groups_column: Some = None
    deny_users_column: Some = None
    deny_groups_column: Some = None
    public_column: One = None
    tenant_column: One = None

    def columns(self) -> Columns:
        given = asdict(self).items()
        return Columns(**{k.removesuffix("_column"): v for k, v in given if v is not None})


@dataclass(frozen=True, kw_only=True)
class FileLimits:
    max_megabytes: Annotated[int, Option(help="The largest file.")] = Limits.megabytes
    max_unpacked_megabytes: Annotated[int, Option(help="The most that one may unpack to.")] = (
        Limits.unpacked_megabytes
    )
    max_pages: Annotated[int, Option(help="The most pages or slides in one.")] = Limits.pages
    max_seconds: Annotated[int, Option(help="The longest that reading one may take.")] = (
        Limits.seconds
    )
    max_memory_megabytes: Annotated[int, Option(help="The most memory that it may take.")] = (
        Limits.memory_megabytes
    )

    def limits(self) -> Limits:
        return Limits(**{name.removeprefix("max_"): most for name, most in asdict(self).items()})
