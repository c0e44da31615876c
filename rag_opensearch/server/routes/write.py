"""Ingest, ACL changes and deletes. Ids are in the body, where no proxy rewrites them."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from typing import Annotated, Any, Final, TypeVar

from pydantic import AfterValidator, Field, WithJsonSchema

from rag_opensearch.acl import check_name
from rag_opensearch.errors import InputError
from rag_opensearch.formats.acl_fields import acl_from_json
from rag_opensearch.formats.jsonl import describe, fold_keys, read_id
from rag_opensearch.formats.parsed import Row
from rag_opensearch.ingest.rows import LinksAndDates, document_from_row
from rag_opensearch.server import guard
from rag_opensearch.server.auth import Caller
from rag_opensearch.server.guard import TheCaller, TheService
from rag_opensearch.server.problems import Refusal
from rag_opensearch.server.routes import Body
from rag_opensearch.server.service import Service
from rag_opensearch.server.settings import MAX_WRITE_BYTES
from rag_opensearch.types import Document, Failure, IngestReport

T = TypeVar("T")

_MAX_DOCUMENTS: Final = 10_000
# Rows are read as those of JSON Lines are, so these describe them and check nothing.
_NAMES: Final = {"type": "array", "items": {"type": "string", "pattern": "^(user|group):"}}
_ID: Final = {"type": ["string", "integer"]}
_ACL: Final = {
    "type": "object",
    "properties": {
        "allow": _NAMES,
        "deny": _NAMES,
        "public": {"type": "boolean"},
        "tenant": {"type": ["string", "null"]},
    },
    "additionalProperties": False,
}
_ROW: Final = {
    "type": "object",
    "required": ["id", "text", "acl"],
    "properties": {
        "id": _ID,
        "text": {"type": "string"},
        "title": {"type": "string"},
        "url": {"type": ["string", "null"]},
        "updated": {"type": ["string", "number", "null"]},
        "metadata": {"type": "object"},
        "acl": _ACL,
    },
}

_ChangeTenant = Annotated[bool, Field(description="A document may lose or change its tenant.")]

router = guard.router("write", MAX_WRITE_BYTES)


def _doc_id(given: object) -> str:
    check_name(doc_id := read_id(given, "`doc_id`"), "`doc_id`")
    return doc_id


class Ingest(Body):
    documents: list[Annotated[Any, WithJsonSchema(_ROW)]] = Field(max_length=_MAX_DOCUMENTS)
    change_tenant: _ChangeTenant = False


class Delete(Body):
    doc_id: Annotated[Any, AfterValidator(_doc_id), WithJsonSchema(_ID)]


class SetAcl(Delete):
    acl: Annotated[Any, WithJsonSchema(_ACL)]
    change_tenant: _ChangeTenant = False


@dataclass(frozen=True)
class Ingested(IngestReport):
    notices: list[str] = field(default_factory=list)
    """Why a link or a date was left out."""


@dataclass(frozen=True)
class Changed:
    doc_id: str
    acl: Annotated[Any, WithJsonSchema(_ACL)]


@dataclass(frozen=True)
class Deleted:
    doc_id: str
    deleted: bool


@router.post("/v1/ingest")
async def ingest(body: Ingest, caller: TheCaller, service: TheService) -> Ingested:
    """Store documents. If any is refused, the others are stored and the status is 422."""
    service.readiness.check_loaded()
    left = threading.Event()

    def store() -> Ingested:
        items = list(_documents(body.documents, stated := LinksAndDates()))
        acls = [{"doc_id": i.id, "acl": i.acl} for i in items if isinstance(i, Document)]
        with service.audit.changing("ingest", caller, acls):
            wanted = takewhile(lambda _: not left.is_set(), items)
            report = service.rag.ingest(wanted, change_tenant=body.change_tenant)
            if left.is_set():
                raise Refusal(499, "The client left.", kind="abandoned")
        return Ingested(**vars(report), notices=stated.notices)

    try:
        return await service.call(service.ingests, caller, store)
    finally:
        left.set()


@router.post("/v1/acl")
async def set_acl(body: SetAcl, caller: TheCaller, service: TheService) -> Changed:
    """Replace a document's whole ACL. Grants and revocations hold when this returns."""
    doc_id, acl = body.doc_id, await asyncio.to_thread(acl_from_json, body.acl)

    # Unlike leaving it out, `"tenant": null` says that the tenant is to go.
    change_tenant = body.change_tenant or (acl.tenant is None and _has_key(body.acl, "tenant"))

    def change() -> None:
        with service.audit.changing("acl", caller, [{"doc_id": doc_id, "acl": acl}]):
            service.rag.set_acl(doc_id, acl, change_tenant=change_tenant)

    await _even_if_left(service, caller, change)
    return Changed(doc_id, asdict(acl))


@router.post("/v1/delete")
async def delete(body: Delete, caller: TheCaller, service: TheService) -> Deleted:
    """Remove a document. `deleted` says whether it existed."""

    def change() -> bool:
        with service.audit.changing("delete", caller, [{"doc_id": body.doc_id}]):
            return service.rag.delete(body.doc_id)

    return Deleted(body.doc_id, await _even_if_left(service, caller, change))


async def _even_if_left(service: Service, caller: Caller, change: Callable[[], T]) -> T:
    """Run a change even if its client leaves: an accepted revocation must be tried."""
    result = service.call(service.changes, caller, change)
    # The audit log has the outcome, so asyncio need not report one that nobody collected.
    result.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(result)


def _has_key(fields: dict[str, Any], key: str) -> bool:
    return key in fold_keys(fields, [key])


def _documents(rows: list[Any], stated: LinksAndDates) -> Iterator[Document | Failure]:
    for number, row in enumerate(rows):
        source = f"documents[{number}]"
        try:
            if not isinstance(row, dict):
                raise InputError(f"Expected an object, not {describe(row)}.")
            if not _has_key(row, "acl"):
                raise InputError('It has no ACL. Give it one: "acl": {"allow": ["group:NAME"]}.')
            yield stated.added(document_from_row(read := Row(source, row), None), read)
        except InputError as error:
            yield Failure(source, str(error))
