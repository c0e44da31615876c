"""What this account may do, and whether it sees the indices whole."""

from collections.abc import Iterable, Iterator
from itertools import chain

from rag_opensearch.operations.doctor.case import Case
from rag_opensearch.operations.doctor.findings import Finding
from rag_opensearch.store.diagnostics import probes
from rag_opensearch.store.diagnostics.probes import Probe


def privileges(case: Case) -> Iterator[Finding]:
    cluster, layout = case.cluster, case.layout
    ours = f"{layout.name!r} and '{layout.owner}~*'"
    reading = [probes.probe_reading(cluster, each) for each in (layout.name, layout.records)]
    writing = [
        *probes.probe_writing(cluster, layout.passages),
        *chain(*(probes.probe_writing(cluster, alias) for alias in case.companions.values())),
    ]
    abilities: dict[str, Iterable[Probe]] = {"read": chain(*reading)}
    if layout.source:
        abilities["sync"] = chain(writing, probes.probe_following(cluster, layout.source.source))
    else:
        abilities["write"] = writing
    abilities["operate"] = chain(
        writing,
        probes.probe_following(cluster, layout.records),
        probes.probe_operating(cluster, layout.owner),
    )
    granted = []
    for ability, results in abilities.items():
        place = f"{ours}, and on the source" if ability == "sync" else ours
        if finding := _verdict(ability, list(results), place):
            yield finding
        else:
            granted.append(ability)
    if granted:
        yield Finding("privileges", "ok", f"This account may: {', '.join(granted)}.")


def _verdict(ability: str, results: list[Probe], place: str) -> Finding | None:
    refused = sorted({each.detail for each in results if each.state in ("refused", "filtered")})
    if refused:
        return Finding(
            "privileges",
            "error" if ability == "read" else "warning",
            f"This account may not {ability}: it was refused {', '.join(refused)}.",
            f"If it should, grant that on {place}.",
        )
    if unknown := sorted({each.detail for each in results if each.state == "unknown"}):
        reason = f"Whether this account may {ability} is unknown ({'; '.join(unknown)})."
        return Finding("privileges", "not_checked", reason)
    return None


def document_security(case: Case) -> Iterator[Finding]:
    cluster, layout = case.cluster, case.layout
    ours = [layout.passages, *case.companions.values()]
    source = [layout.source.source] if layout.source else []
    rows = {index: probes.probe_filtering(cluster, index) for index in (*ours, *source)}
    fields = {index: probes.probe_masking(cluster, index) for index in ours}
    results = [*rows.items(), *fields.items()]
    if filtered := sorted({index for index, probe in results if probe.state == "filtered"}):
        yield Finding(
            "document_security",
            "error",
            f"Document- or field-level security limits this account on {', '.join(filtered)}. "
            "Its reads are then not in real time, which delays revocations.",
            "Use an account whose roles have no `dls`, `fls` or `masked_fields` there.",
        )
    elif blind := [
        f"{i} ({probe.detail})" for i, probe in rows.items() if probe.state != "granted"
    ]:
        yield Finding("document_security", "not_checked", f"Could not search {', '.join(blind)}.")
    else:
        known = all(probe.state == "granted" for probe in fields.values())
        rest = "" if known else " Field-level security shows only to an account that can write."
        found = f"No document-level security limits this account.{rest}"
        yield Finding("document_security", "ok", found)
