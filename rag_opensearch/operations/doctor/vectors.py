"""Whether the stored vectors are the encoder's, and the graph finds them."""

import random
import time
from collections.abc import Iterator
from typing import Final

import numpy as np

from rag_opensearch.errors import IncompatibleIndexError, ModelError
from rag_opensearch.models.precision import MAX_DRIFT
from rag_opensearch.operations.doctor.case import REBUILD, Case
from rag_opensearch.operations.doctor.findings import Finding, counted, some
from rag_opensearch.store.diagnostics.samples import compare_searches, take_census
from rag_opensearch.types import Acl, Principal

ENCODED: Final = 8
# Export bounds int8's drift on its own test sentences, and other texts may drift further.
TOLERANCE: Final = 5 * MAX_DRIFT["encoder"]
K: Final = 10
# Below the 0.99 that the index is built for, as a small sample is noisy.
LEAST_RECALL: Final = 0.97
RECALL_SECONDS: Final = 60
MOST_SCORED: Final = 1_000_000


def encoder(case: Case) -> Iterator[Finding]:
    built_by = case.layout.encoder
    try:
        case.layout.check_encoder(case.tools_for(case.layout).encoder.identity)
    except (IncompatibleIndexError, ModelError) as error:
        found = "The encoder that built the index is not the one at hand."
        yield Finding("encoder", "error", found, str(error))
    else:
        found = f"{built_by.name} has the index's fingerprint, {built_by.fingerprint[:16]}."
        yield Finding("encoder", "ok", found)


def vectors(case: Case) -> Iterator[Finding]:
    if lost := take_census(case.cluster, case.layout).without_vector:
        found = f"The vector is missing from {counted(lost, 'passage')}."
        yield Finding("vectors", "error", found, REBUILD)
    if not (samples := case.samples[:ENCODED]):
        yield Finding("vectors", "not_checked", "There is no stored vector to sample.")
        return
    texts = [(each.context, each.text) for each in samples]
    fresh = case.tools_for(case.layout).encoder.encode_passages(texts)
    stored = np.array([each.vector for each in samples], np.float32)
    # For unit vectors this is 1 - cosine. It also sees a change of length, as the scores would.
    drifts = ((fresh - stored) ** 2).sum(1) / (2 * (fresh**2).sum(1)).clip(1e-12)
    wrong = [each for each, drift in zip(samples, drifts, strict=True) if drift > TOLERANCE]
    sampled = f"{counted(samples, 'sampled vector')} (largest drift {drifts.max():.4f})"
    if wrong:
        names = some(sorted({repr(each.doc_id) for each in wrong}))
        yield Finding(
            "vectors",
            "error",
            f"A fresh encoding differs from {len(wrong)} of {sampled}, in {names}.",
            f"They were imported from another encoder, or edited. {REBUILD}",
        )
    elif not lost:
        yield Finding("vectors", "ok", f"A fresh encoding agrees with {sampled}.")


def recall(case: Case) -> Iterator[Finding]:
    census = take_census(case.cluster, case.layout)
    readers = [who for each in case.samples if each.acl and (who := _admitted_by(each.acl))]
    # A reader's own passages would be the easy case: the filter would agree with the query.
    random.shuffle(readers)
    found = wanted = asked = 0
    deadline = time.monotonic() + RECALL_SECONDS
    for query, reader in zip(case.samples, readers, strict=False):
        # An exact search scores every visible passage. Each shard has a graph of its own.
        shard = random.randrange(census.shards) if census.passages > MOST_SCORED else None
        hits, best = compare_searches(case.cluster, case.layout, query, reader, K, shard)
        found, wanted, asked = found + hits, wanted + best, asked + bool(best)
        case.progress(f"Measuring recall: {asked} of {len(readers)} queries")
        if time.monotonic() > deadline:
            break
    if not wanted:
        yield Finding("recall", "not_checked", "Too few passages are visible to anyone.")
        return
    text = f"Filtered recall@{K} is {found / wanted:.3f}: {found} of {wanted}, in {asked} searches."
    if found >= LEAST_RECALL * wanted:
        yield Finding("recall", "ok", text)
    else:
        remedy = "`reindex` with more shards, or without quantisation, builds better graphs."
        yield Finding("recall", "warning", text, remedy)


def _admitted_by(acl: Acl) -> Principal | None:
    """Someone with just one of the entries that this ACL allows."""
    entries = [*acl.allow, *(["user:doctor"] if acl.public else [])]
    for entry in random.sample(entries, len(entries)):
        kind, _, name = entry.partition(":")
        user, groups = (name, []) if kind == "user" else ("doctor", [name])
        if acl.access(who := Principal(user, groups, acl.tenant)).visible:
            return who
    return None
