"""Commands that store and remove documents, and manage who may see them."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from rag_opensearch.acl import Acl, lets_in
from rag_opensearch.cli import render
from rag_opensearch.cli.options import (
    AclOptions,
    BuildOptions,
    ChangeTenant,
    DocId,
    Encoding,
    Json,
    Target,
    UserOptions,
    Widen,
)
from rag_opensearch.cli.terminal import is_interactive, progress, show
from rag_opensearch.errors import InputError, NotFoundError
from rag_opensearch.formats.options import Columns, Limits
from rag_opensearch.types import IngestError, IngestReport

if TYPE_CHECKING:
    from rag_opensearch.rag import Rag


def _column(meaning: str, *flags: str) -> Any:
    return Option(*flags, metavar="COLUMN", help=meaning)


@dataclass(frozen=True, kw_only=True)
class _FolderOptions:
    rules: Annotated[
        Path | None, Option(metavar="FILE", help="Path patterns that give each file its ACL.")
    ] = None
    exclude: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Leave out files such as '**/*.png'. Repeatable."),
    ] = None
    prune: Annotated[
        bool, Option("--prune", help="Remove what is gone or excluded, not just hide it.")
    ] = False
    base_url: Annotated[
        str | None, Option(metavar="URL", help="Link each file to its path under this address.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class _OverrideOptions:
    """Flags that allow a write which would otherwise be refused."""

    widen: Widen = False
    change_tenant: ChangeTenant = False
    take_over: Annotated[
        bool, Option("--take-over", help="Let a row replace another file's row of the same id.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class _TableOptions:
    """With any of these, each row of a table or a JSON file is a document."""

    id_column: Annotated[str | None, _column("Its id. Default: `id`, else the file and row.")] = (
        None
    )
    text_column: Annotated[
        list[str] | None, _column("Its text. Default: `text`, else the other columns. Repeatable.")
    ] = None
    title_column: Annotated[str | None, _column("Its title. Default: `title`.")] = None
    url_column: Annotated[
        str | None, _column("Its link. Default: `url`.", "--url-field", "--url-column")
    ] = None
    updated_column: Annotated[
        str | None, _column("Its date. Default: `updated`.", "--updated-field", "--updated-column")
    ] = None
    metadata_column: Annotated[list[str] | None, _column("Kept for filters. Repeatable.")] = None
    allow_users_column: Annotated[
        list[str] | None, _column("Users who may see it, as in ann;bo. Repeatable.")
    ] = None
    allow_groups_column: Annotated[
        list[str] | None, _column("Groups that may see it. Repeatable.")
    ] = None
    deny_users_column: Annotated[list[str] | None, _column("Users who may not. Repeatable.")] = None
    deny_groups_column: Annotated[list[str] | None, _column("Groups that may not. Repeatable.")] = (
        None
    )
    public_column: Annotated[str | None, _column("Whether everyone may: true or false.")] = None
    tenant_column: Annotated[str | None, _column("The tenant that it belongs to.")] = None

    def columns(self) -> Columns:
        given = asdict(self).items()
        return Columns(**{k.removesuffix("_column"): v for k, v in given if v is not None})


@dataclass(frozen=True, kw_only=True)
class _LimitOptions:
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


def ingest(
    paths: Annotated[list[str], Argument(metavar="PATH", help="Files, or folders of them.")],
    grants: AclOptions,
    target: Target,
    building: BuildOptions,
    folders: _FolderOptions,
    tables: _TableOptions,
    limits: _LimitOptions,
    overrides: _OverrideOptions,
    encoding: Encoding = None,
    json: Json = False,
) -> None:
    """Store files and folders. Run it again to resume or update."""
    part = building.part()
    with target.open(building.chunking(), building.settings()) as rag:
        store = partial(
            rag.ingest_files,
            paths,
            grants.acl(),
            rules=folders.rules,
            columns=tables.columns(),
            exclude=folders.exclude or (),
            encoding=encoding,
            limits=limits.limits(),
            base_url=folders.base_url,
            prune=folders.prune,
            part=part,
            **vars(overrides),
        )
        _run_ingest(store, json)


def import_vectors(
    paths: Annotated[
        list[str],
        Argument(
            metavar="FILE",
            help="Passages as TSV or JSON Lines, and their vectors as .npy, each in order. "
            "Without .npy files, each row has a `vector`.",
        ),
    ],
    grants: AclOptions,
    target: Target,
    building: BuildOptions,
    overrides: _OverrideOptions,
    limit: Annotated[int | None, Option(help="Take only this many of the first rows.")] = None,
    no_verify: Annotated[
        bool, Option("--no-verify", help="Do not compare a sample with the encoder's own vectors.")
    ] = False,
    encoding: Encoding = None,
    json: Json = False,
) -> None:
    """Store passages with precomputed vectors. Run it again to resume."""
    acl, part = grants.acl(), building.part()
    with target.open(building.chunking(), building.settings()) as rag:
        store = partial(
            rag.import_vectors,
            paths,
            acl,
            encoding=encoding,
            limit=limit,
            verify=not no_verify,
            part=part,
            **vars(overrides),
        )
        _run_ingest(store, json)


def delete(doc_id: DocId, target: Target, json: Json = False) -> None:
    """Remove a document."""
    with target.open() as rag:
        deleted = rag.delete(doc_id)
    # A mistyped id must not pass for a removal.
    if not deleted:
        raise NotFoundError(
            f"The index {target.index!r} has no document {doc_id!r}. `search --ids` shows them."
        )
    show({"doc_id": doc_id, "deleted": True}, f"Deleted {doc_id!r}.", json)


def drop(
    target: Target,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    json: Json = False,
) -> None:
    """Remove an index with all its documents."""
    with target.open() as rag:
        name = rag.indices.only().name
        if not yes and is_interactive():
            typer.confirm(f"Remove the index {name!r} and all it holds?", abort=True, err=True)
        dropped = rag.drop()
    text = f"Dropped {name!r}." if dropped else f"There is no index {name!r}."
    show({"index": name, "dropped": dropped}, text, json)


def set_acl(
    doc_id: DocId,
    grants: AclOptions,
    target: Target,
    nobody: Annotated[bool, Option("--nobody", help="Hide it from everyone.")] = False,
    change_tenant: ChangeTenant = False,
    json: Json = False,
) -> None:
    """Replace a document's whole ACL."""
    acl = grants.acl()
    if nobody == lets_in(acl):
        raise InputError("Say who may see it with exactly one of --public, --allow and --nobody.")
    with target.open() as rag:
        rag.set_acl(doc_id, acl, change_tenant=change_tenant)
        acl = rag.acl(doc_id)
    show({"doc_id": doc_id, "acl": acl}, f"{doc_id!r} is now {render.acl(acl)}.", json)


def lift(doc_id: DocId, target: Target, json: Json = False) -> None:
    """Undo `acl set` or `delete` on a file's document, so that its file decides again."""
    with target.open() as rag:
        if not rag.lift(doc_id):
            raise NotFoundError(
                f"No `acl set` or `delete` overrules a file for {doc_id!r}. `status` lists those."
            )
        acl = _stored_acl(rag, doc_id)
    now = f"is now {render.acl(acl)}" if acl else "will be stored by the next ingest of its file"
    show({"doc_id": doc_id, "acl": acl}, f"{doc_id!r} {now}.", json)


def explain(doc_id: DocId, person: UserOptions, target: Target, json: Json = False) -> None:
    """Say whether a user may see a document, and why."""
    principal = person.principal(target)
    with target.open() as rag:
        access, acl = rag.explain(doc_id, principal), _stored_acl(rag, doc_id)
    verdict = "may see" if access.visible else "may not see"
    show(
        {"doc_id": doc_id, "visible": access.visible, "reason": access.reason, "acl": acl},
        f"{principal.user} {verdict} {doc_id!r}: {access.reason}."
        + (f"\nIt is {render.acl(acl)}." if acl else ""),
        json,
    )


def _stored_acl(rag: "Rag", doc_id: str) -> Acl | None:
    if rag.handle.store.known().ruling_source:
        return None  # What is stored allows nobody, and decides nothing.
    try:
        return rag.acl(doc_id)
    except NotFoundError:
        return None


def _run_ingest(store: partial[IngestReport], json: bool) -> None:
    """Show progress and then the report, even if some documents failed."""
    try:
        with progress("Reading") as update:
            report = store(progress=lambda now: update(render.ingested(now)))
    except IngestError as error:
        show(error.report, render.ingested(error.report), json)
        raise
    show(report, render.ingested(report), json)
