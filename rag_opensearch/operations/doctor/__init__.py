"""Checking an index and its cluster, and repairing what is safe to repair.

A check that cannot run says why, and the rest go on.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.chunking import EmbedderFor
from rag_opensearch.operations.doctor import cluster, indices, passages
from rag_opensearch.operations.doctor.findings import Diagnosis, Finding, Run
from rag_opensearch.store import Store
from rag_opensearch.types import Notify

__all__ = ["Diagnosis", "Finding", "examine"]


@dataclass(frozen=True)
class _Check:
    """A check, named after its function. It is skipped while one of `needs` has an error."""

    run: Callable[[Run], Iterator[Finding]]
    needs: tuple[str, ...] = ()
    also: tuple[str, ...] = ()
    attached_only: bool = False


_CLUSTER: Final = ("connection",)
_INDEX: Final = (*_CLUSTER, "index")
# Without these, present records could look absent.
_DATA: Final = (*_INDEX, "aliases", "shards", "document_security")

CHECKS: Final = (
    _Check(cluster.connection),
    _Check(cluster.versions, _CLUSTER),
    _Check(cluster.plugins, _CLUSTER),
    _Check(indices.index, _CLUSTER),
    _Check(indices.shards, _INDEX),
    _Check(indices.blocks, _INDEX),
    _Check(indices.mappings, _INDEX),
    _Check(indices.settings, _INDEX),
    _Check(indices.aliases, _INDEX),
    _Check(cluster.privileges, (*_INDEX, "aliases", "shards")),
    _Check(cluster.document_security, (*_INDEX, "aliases", "shards")),
    _Check(passages.encoder, _INDEX),
    _Check(passages.missing_passages, _DATA),
    _Check(passages.deny_entries, _DATA),
    _Check(passages.orphans, _DATA, also=("acl_copies",)),
    _Check(passages.reindex, _DATA),
    _Check(passages.vectors, (*_DATA, "encoder")),
    _Check(cluster.memory, _INDEX),
    _Check(passages.recall, _DATA),
    _Check(indices.source, _INDEX, attached_only=True),
    _Check(indices.source_roles, (*_INDEX, "aliases", "shards", "source"), attached_only=True),
    _Check(indices.lag, (*_DATA, "source"), attached_only=True),
)


def examine(
    store: Store, embedder_for: EmbedderFor, *, fix: bool = False, progress: Notify | None = None
) -> Diagnosis:
    if not isinstance(fix, bool):
        raise InputError(f"`fix` must be True or False, not {fix!r}.")
    if progress is not None and not callable(progress):
        raise InputError("`progress` must be a function that takes a message.")
    run = Run(store, embedder_for, fix, progress or (lambda _message: None))
    for check in CHECKS:
        if check.attached_only and (run.obstacle(_INDEX) or run.layout.source is None):
            continue
        names = (check.run.__name__, *check.also)
        if obstacle := run.obstacle(check.needs):
            reason = f"What `{obstacle}` reports is in the way."
            run.findings += [Finding(name, "not_checked", reason) for name in names]
        else:
            run.progress(f"Checking: {names[0]}")
            run.findings += list(run.attempt(names, check.run(run)))
    if run.cut_short:
        found = f"These checks broke off: {', '.join(dict.fromkeys(run.cut_short))}."
        remedy = "Mend what each reports, and run `doctor` again."
        run.findings.append(Finding("doctor", "error", found, remedy))
    return Diagnosis(store.name, store.cluster.address, tuple(run.findings))
