"""Commands that operate an index: attach, sync, reindex, swap and doctor."""

import signal
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from rag_opensearch.acl import UNRESTRICTED
from rag_opensearch.cli import render, suggestion
from rag_opensearch.cli.options import (
    BuildOptions,
    ChangeTenant,
    Encoding,
    Json,
    SliceOptions,
    Target,
    Widen,
)
from rag_opensearch.cli.terminal import notify, progress, show
from rag_opensearch.errors import InputError
from rag_opensearch.settings import DEFAULT_SYNC_INTERVAL, Chunking, SourceFields

if TYPE_CHECKING:
    from rag_opensearch.operations.sync import SyncReport
    from rag_opensearch.rag import Rag

_Paths = list[str] | None
_AllowUnknown = Annotated[
    bool, Option("--allow-unknown", help="Accept a field that the source does not have now.")
]


def _field(meaning: str) -> object:
    return Option(metavar="FIELD", help=meaning)


@dataclass(frozen=True, kw_only=True)
class _FieldOptions:
    text_field: Annotated[_Paths, _field("The text, such as body or price. Repeatable.")] = None
    title_field: Annotated[str | None, _field("The title.")] = None
    url_field: Annotated[str | None, _field("The address that people open.")] = None
    updated_field: Annotated[str | None, _field("The date of its last change.")] = None
    vector_field: Annotated[str | None, _field("Its vector, so that no passage is encoded.")] = None
    metadata_field: Annotated[_Paths, _field("A field to keep for filters. Repeatable.")] = None
    allow_groups_field: Annotated[_Paths, _field("Groups that may see it. Repeatable.")] = None
    allow_users_field: Annotated[_Paths, _field("Users who may see it. Repeatable.")] = None
    allow_field: Annotated[_Paths, _field("Both, as user:NAME and group:NAME. Repeatable.")] = None
    deny_groups_field: Annotated[_Paths, _field("Groups that may not see it. Repeatable.")] = None
    deny_users_field: Annotated[_Paths, _field("Users who may not see it. Repeatable.")] = None
    deny_field: Annotated[_Paths, _field("Both, as user:NAME and group:NAME. Repeatable.")] = None
    public_field: Annotated[str | None, _field("True where everyone may see it.")] = None
    tenant_field: Annotated[str | None, _field("The tenant that it is kept in.")] = None
    public: Annotated[bool, Option("--public", help="Let everyone see every document.")] = False
    source_security: Annotated[
        bool,
        Option("--source-security", help="Let the source's roles decide, with no ACL fields."),
    ] = False
    share_without_tenant: Annotated[
        bool,
        Option("--share-without-tenant", help="Let all tenants share documents that have none."),
    ] = False
    require_tenant: Annotated[
        bool, Option("--require-tenant", help="Hide documents that have no tenant: the default.")
    ] = False

    @property
    def says_who(self) -> bool:
        grants = self.allow_field, self.allow_users_field, self.allow_groups_field
        return any((*grants, self.public_field, self.public, self.source_security))

    def for_source(self, source: str) -> SourceFields:
        if not self.text_field:
            raise InputError("No text field is named. Pass --text-field, or --dry-run for advice.")
        given = {name: value for name, value in asdict(self).items() if value is not None}
        given["all_public"] = given.pop("public")
        return SourceFields(source, **{k.removesuffix("_field"): v for k, v in given.items()})


def attach(
    source: Annotated[str, Argument(metavar="SOURCE", help="An index, alias or data stream.")],
    fields: _FieldOptions,
    target: Target,
    building: BuildOptions,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Suggest fields; show a sample, the time and the size.")
    ] = False,
    allow_unknown: _AllowUnknown = False,
    trust: Annotated[
        bool,
        Option(
            "--trust-acl-fields",
            help="The named fields decide who sees what, whatever the cluster's roles say.",
        ),
    ] = False,
    json: Json = False,
) -> None:
    """Build an index from one that is only read. Run it again to resume."""
    if dry_run and not (fields.text_field and fields.says_who):
        with target.open() as rag:
            found, given = rag.suggest(source), asdict(fields)
        command = suggestion.command(found, target.index, given)
        text = suggestion.in_full(found, command, given, fields.says_who)
        show({"suggestion": found, "command": command}, text, json)
        return
    chosen, part = fields.for_source(source), building.part()
    with target.open(building.chunking(), building.settings()) as rag:
        if dry_run:
            preview = rag.preview(chosen, allow_unknown=allow_unknown, trust_acl_fields=trust)
            found = rag.suggest(source)
            plan = render.preview(preview, chosen.source_security)
            text = f"{plan}\n\n{suggestion.in_brief(found, asdict(fields))}"
            show({**vars(preview), "suggestion": found}, text.rstrip(), json)
            return
        with progress("Reading") as update:
            report = rag.attach(
                chosen,
                allow_unknown=allow_unknown,
                trust_acl_fields=trust,
                part=part,
                progress=lambda now: update(render.changes(now)),
            )
    show(report, render.synced(report), json)


def sync(
    target: Target,
    slicing: SliceOptions,
    follow: Annotated[bool, Option("--follow", help="Keep going until stopped.")] = False,
    interval: Annotated[
        float, Option(metavar="SECONDS", help="The pause between passes of --follow.")
    ] = DEFAULT_SYNC_INTERVAL,
    full: Annotated[
        bool, Option("--full", help="Read unchanged documents again too, as after a restore.")
    ] = False,
    prune: Annotated[
        bool, Option("--prune", help="Remove for good the documents that sync has only hidden.")
    ] = False,
    change_tenant: ChangeTenant = False,
    allow_unknown: _AllowUnknown = False,
    json: Json = False,
) -> None:
    """Take in what has changed in the source of an attached index."""
    if follow and (full or prune or allow_unknown):
        raise InputError(
            "--full, --prune and --allow-unknown are for one pass. Run --follow after it."
        )
    part = slicing.part()
    with target.open() as rag:
        if follow:
            unseen: list[str] = []

            def show_pass(report: "SyncReport") -> None:
                before, unseen[:] = list(unseen), render.unseen(report)
                news = unseen if unseen != before else []
                if report.written or report.acl_changed or report.deleted or news:
                    show(report, "\n".join([render.changes(report), *news]), json, indent=None)

            # Stopping at any moment is safe, so treat SIGTERM like Ctrl-C.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                rag.follow(
                    Event(),
                    interval=interval,
                    change_tenant=change_tenant,
                    part=part,
                    synced=show_pass,
                )
            return
        with progress("Comparing") as update:
            report = rag.sync(
                full=full,
                prune=prune,
                change_tenant=change_tenant,
                allow_unknown=allow_unknown,
                part=part,
                progress=lambda r: update(render.changes(r)),
            )
    show(report, render.synced(report), json)


def reindex(
    target: Target,
    building: BuildOptions,
    questions: Annotated[
        Path | None, Option(metavar="FILE", help="Compare on these, in the format of `eval`.")
    ] = None,
    encoding: Encoding = None,
    no_swap: Annotated[bool, Option("--no-swap", help="Only build and compare.")] = False,
    force: Annotated[bool, Option("--force", help="Swap without comparing.")] = False,
    rollback: Annotated[
        bool, Option("--rollback", help="Serve the index from before the last reindex.")
    ] = False,
    discard: Annotated[
        bool, Option("--discard", help="Remove the rollback and any unfinished build.")
    ] = False,
    json: Json = False,
) -> None:
    """Change the encoder, chunks, language or shards while serving. Run it again to resume."""
    from rag_opensearch.evaluation import read_questions

    builds = building != BuildOptions() or questions is not None or no_swap or force
    if rollback + discard + builds > 1:
        raise InputError("--rollback and --discard each stand alone. Leave out the other options.")
    asked = read_questions(questions, encoding=encoding, notify=notify) if questions else None
    with target.open() as rag:
        if discard:
            gone = rag.discard_spares()
            text = f"Removed {', '.join(gone)}." if gone else "There is no spare index."
            show({"index": target.index, "removed": gone}, text, json)
            return
        with progress("Copying") as update:
            if rollback:
                report = rag.rollback(progress=lambda now: update(render.copied(now)))
            else:
                report = rag.reindex(
                    chunking=_chunking(rag, building),
                    index_settings=building.settings(),
                    questions=asked,
                    swap=not no_swap,
                    force=force,
                    part=building.part(),
                    progress=lambda now: update(render.copied(now)),
                )
    show(report, render.reindexed(target.index, report), json)


def swap(
    target: Target,
    to: Annotated[
        str, Option(metavar="NAME", help="The index to serve. The --index itself swaps back.")
    ],
    widen: Widen = False,
    json: Json = False,
) -> None:
    """Serve another index's documents under this name, from one moment to the next."""
    with target.open() as rag:
        rag.swap_to(to, widen=widen)
    text = f"{target.index!r} now serves the documents of {to!r}."
    show({"index": target.index, "corpus": to}, text, json)


def doctor(
    target: Target,
    fix: Annotated[bool, Option("--fix", help="Repair what is safe to repair.")] = False,
    json: Json = False,
) -> None:
    """Check an index and its cluster, and give a remedy for each fault."""
    with target.open() as rag, progress("Checking") as update:
        diagnosis = rag.doctor(fix=fix, progress=update)
    text = render.diagnosis(diagnosis.findings)
    show({**vars(diagnosis), "healthy": diagnosis.healthy}, text, json)
    if not diagnosis.healthy:
        raise typer.Exit(1)


def _chunking(rag: "Rag", building: BuildOptions) -> Chunking | None:
    """Return the new chunking. A size by itself keeps the index's unit."""
    if building.chunks is None and building.chunk_size is not None:
        return Chunking(rag.status(UNRESTRICTED).chunking.unit, building.chunk_size)
    return building.chunking()
