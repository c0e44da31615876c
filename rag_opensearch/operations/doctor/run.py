"""The checks in their order. One that cannot run says why, and the rest go on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.chunking import EmbedderFor
from rag_opensearch.operations.doctor import cluster, indices, passages
from rag_opensearch.operations.doctor import cluster as access
from rag_opensearch.operations.doctor import cluster as memory
from rag_opensearch.operations.doctor.findings import Case, Diagnosis, Finding
from rag_opensearch.store import Store
from rag_opensearch.types import Notify


@dataclass(frozen=True)
class Check:
    """It is not run while one of `needs` has an error. It reports under its function's name."""

    run: Callable[[Case], Iterator[Finding]]
    needs: tuple[str, ...] = ()
    also: tuple[str, ...] = ()
    attached_only: bool = False


CLUSTER: Final = ("connection",)
INDEX: Final = (*CLUSTER, "index")
# Without these, present records could look absent.
DATA: Final = (*INDEX, "aliases", "shards", "document_security")

CHECKS: Final = (
    Check(cluster.connection),
    Check(cluster.versions, CLUSTER),
    Check(cluster.plugins, CLUSTER),
    Check(indices.index, CLUSTER),
    Check(indices.shards, INDEX),
    Check(indices.blocks, INDEX),
    Check(indices.mappings, INDEX),
    Check(indices.settings, INDEX),
    Check(indices.aliases, INDEX),
    Check(access.privileges, (*INDEX, "aliases", "shards")),
    Check(access.document_security, (*INDEX, "aliases", "shards")),
    Check(passages.encoder, INDEX),
    Check(passages.missing_passages, DATA),
    Check(passages.deny_entries, DATA),
    Check(passages.orphans, DATA, also=("acl_copies",)),
    Check(passages.reindex, DATA),
    Check(passages.vectors, (*DATA, "encoder")),
    Check(memory.memory, INDEX),
    Check(passages.recall, DATA),
    Check(indices.source, INDEX, attached_only=True),
    Check(indices.source_roles, (*INDEX, "aliases", "shards", "source"), attached_only=True),
    Check(indices.lag, (*DATA, "source"), attached_only=True),
)


def examine(
    store: Store, tools_for: EmbedderFor, *, fix: bool = False, progress: Notify | None = None
) -> Diagnosis:
    if not isinstance(fix, bool):
        raise InputError(f"`fix` must be True or False, not {fix!r}.")
    if progress is not None and not callable(progress):
        raise InputError("`progress` must be a function that takes a message.")
    case = Case(store, tools_for, fix, progress or (lambda _message: None))
    for check in CHECKS:
        if check.attached_only and (case.obstacle(INDEX) or case.layout.source is None):
            continue
        names = (check.run.__name__, *check.also)
        if obstacle := case.obstacle(check.needs):
            reason = f"What `{obstacle}` reports is in the way."
            case.findings += [Finding(name, "not_checked", reason) for name in names]
        else:
            case.progress(f"Checking: {names[0]}")
            case.findings += list(case.attempt(names, check.run(case)))
    if case.cut_short:
        found = f"These checks broke off: {', '.join(dict.fromkeys(case.cut_short))}."
        remedy = "Mend what each reports, and run `doctor` again."
        case.findings.append(Finding("doctor", "error", found, remedy))
    return Diagnosis(store.name, store.cluster.address, tuple(case.findings))
