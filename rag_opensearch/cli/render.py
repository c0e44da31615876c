"""The commands' results as plain text. `--json` prints the objects themselves instead."""

import re
import textwrap
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Final

from rag_opensearch.acl import Acl
from rag_opensearch.cli.terminal import one_line
from rag_opensearch.links import is_outdated, place_names, shown_id
from rag_opensearch.settings import Chunking
from rag_opensearch.text import snippet, without_markup
from rag_opensearch.types import (
    Alternative,
    Answer,
    AnswerPart,
    Citation,
    EncoderIdentity,
    Hit,
    IngestReport,
    Verdict,
    WrittenQuestion,
)

if TYPE_CHECKING:
    from rag_opensearch.evaluation import CalibrationReport, Report
    from rag_opensearch.ingest.copying import Copied
    from rag_opensearch.operations.attach import Preview
    from rag_opensearch.operations.doctor import Finding
    from rag_opensearch.operations.index import IndexStatus
    from rag_opensearch.operations.reindex import ReindexReport
    from rag_opensearch.operations.sync import Lag, SyncReport, Unseen
    from rag_opensearch.training import TrainingReport

_DOCTOR_WIDTH: Final = 100
_DOCTOR_INDENT: Final = 32
_CURVE_ROWS: Final = 12
_BAR_WIDTH: Final = 50
_TEXT_WIDTH: Final = 96
_INDENT: Final = "    "
_RELATED: Final = "Related passages, which are not an answer:"
_LIST_MARK: Final = re.compile(r" *(?:(?:[-*+•]|\d+[.)]) +)?")
_VERDICT_HEADLINES: Final = {
    "supports": "Supported.",
    "refutes": "Refuted.",
    "not_enough_information": (
        "Not enough information. No passage that you may see settles this claim."
    ),
}
_SCORE_LABELS: Final = {
    "accuracy": "Accuracy",
    "wrong_verdicts": "Wrong verdicts",
    "f1": "F1",
    "exact_match": "Exact match",
    "answered": "Answered",
    "recall": "Recall@5",
    "dense_recall": "Dense recall@5",
}


@dataclass(frozen=True)
class Naming:
    """What a source is named by, beside its title."""

    index: bool = False
    whole_id: bool = False
    """A file's whole path, and not just its name."""


_PLAINLY: Final = Naming()


def hits(found: Sequence[Hit], naming: Naming = _PLAINLY) -> str:
    entries = [
        f"{rank}. {_place(hit, naming, f'score {hit.score:.3f}')}\n{_indented(hit.text)}"
        for rank, hit in enumerate(found, 1)
    ]
    return "\n\n".join(entries) or "No passages found."


def answer(reply: Answer, naming: Naming = _PLAINLY) -> str:
    lines = _taken_as(reply.rewritten)
    if reply.text is None:
        return "\n".join([*lines, f"No answer. {reply.reason}", *_related(reply.related, naming)])
    lines.append(_block(_with_markers(reply)) if reply.sentences else one_line(reply.text))
    if reply.citations:
        said = reply.text if reply.sentences else ""
        lines += ["", _quotes(reply.citations, naming, links=reply.hops - 1, said=said)]
    for other in reply.alternatives:
        for citation in other.citations[:1]:
            lines += ["", f"{_rival(other, reply)} in {_place(citation, naming)}"]
            lines.append(_indented(f'"{citation.quote}"'))
    confidence = f"{reply.confidence:.2f}{'' if reply.signals else ' (not calibrated)'}"
    if reply.method == "vote":
        confidence += ", by a vote of the passages"
    lines += ["", f"Confidence {confidence}, in {reply.timings['total']:.2f} s."]
    if phrases := [each for each in reply.alternatives if not _is_its_quote(each)]:
        others = (f"{one_line(each.text)} ({each.probability:.2f})" for each in phrases)
        lines.append(f"Alternatives: {'; '.join(others)}")
    return "\n".join([*lines, *_related(reply.related, naming)])


def so_far(rewritten: str | None, parts: Sequence[AnswerPart]) -> str:
    """How `answer` begins, once these parts of it are written."""
    from rag_opensearch.generation.excerpt import OMISSION

    numbers = {quote: number for number, quote in enumerate(_cited(parts))}
    text = "".join(
        part.text
        if part.text.strip() == OMISSION
        else f"{part.text} {_markers(numbers[quote] for quote in part.citations)}"
        for part in parts
    )
    return "\n".join([*_taken_as(rewritten), _block(text)])


def unfinished(
    rewritten: str | None, parts: Sequence[AnswerPart], naming: Naming = _PLAINLY
) -> str:
    quotes = _quotes(_cited(parts), naming, said="".join(part.text for part in parts))
    return "\n\n".join(
        filter(None, [so_far(rewritten, parts), quotes, "The answer is unfinished."])
    )


def to_read(found: Sequence[Hit], naming: Naming = _PLAINLY) -> str:
    """In full, as there is no answer to read."""
    return f"{_RELATED}\n\n{hits(found, naming)}"


def question(written: WrittenQuestion, naming: Naming = _PLAINLY) -> str:
    if written.text is None:
        return "No question. No passage that you may see yields one with this answer."
    vote = "Chosen by a vote of the passages." if written.method == "vote" else ""
    quotes = _quotes(written.citations, naming)
    return "\n\n".join(filter(None, [one_line(written.text), quotes, vote]))


def verdict(checked: Verdict, naming: Naming = _PLAINLY) -> str:
    shares = checked.probabilities
    parts = [_VERDICT_HEADLINES[checked.label], _quotes(checked.citations, naming)]
    if checked.opposing:
        parts.append("Other passages say the opposite:")
        parts.append(_quotes(checked.opposing, naming, len(checked.citations) + 1))
    parts.append(
        f"Supports {shares.supports:.2f}, refutes {shares.refutes:.2f}, not enough information "
        f"{shares.not_enough_information:.2f}, in {checked.timings['total']:.2f} s."
    )
    return "\n\n".join(filter(None, parts))


def ingested(report: IngestReport) -> str:
    others = {
        "hidden": report.hidden,
        "removed": report.removed,
        "held by an operator": report.held,
    }
    kinds = ", ".join(f"{count:,} {ending}" for ending, count in report.new_files.items())
    return (
        f"Documents: {report.written:,} written, {report.acl_changed:,} with a new ACL, "
        f"{report.unchanged:,} unchanged, {report.failed:,} failed. "
        f"Passages written: {report.passages:,}."
        + "".join(f" Documents {what}: {count:,}." for what, count in others.items() if count)
        + (kinds and f" New files: {kinds}.")
    )


def acl(rule: Acl) -> str:
    text = f"visible to {'everyone' if rule.public else ', '.join(rule.allow) or 'nobody'}"
    if rule.tenant is not None:
        text += f" in tenant {rule.tenant}"
    if rule.deny:
        text += f", except {', '.join(rule.deny)}"
    return one_line(text)


def status(found: "IndexStatus") -> str:
    if found.indices:
        total = f"Together: {found.documents:,} documents and {found.passages:,} passages."
        return "\n\n".join([*map(status, found.indices), total])
    settings = found.settings
    rows = [
        ["index", found.index + (f", serving {found.corpus}" if found.corpus else "")],
        ["url", found.url],
        ["documents", f"{found.documents:,}"],
        ["passages", f"{found.passages:,}"],
        ["encoder", f"{found.encoder.name} ({found.encoder.dimension} dimensions)"],
        ["chunks", f"{found.chunking.unit}, size {found.chunking.size}"],
        ["language", settings.language or "english, with accents unfolded until `reindex`"],
        ["shards", str(settings.shards)],
        ["vectors", f"{settings.engine}, quantisation {settings.quantisation}"],
    ]
    for spare in found.spares:
        role = "rollback" if spare.is_rollback else "not swapped"
        rows.append([role, f"{spare.index}: {_build_settings(spare.encoder, spare.chunking)}"])
    if found.source:
        rows.append(["source", found.source.source])
        rows.append(["lag", _lag(found.lag) if found.lag else f"unknown. {found.source_error}"])
    return "\n".join(
        [_table(rows), *(unseen(found.lag) if found.lag else []), *_hidden_and_held(found)]
    )


def changes(report: "SyncReport") -> str:
    return (
        f"Documents: {report.written:,} written, {report.acl_changed:,} with a new ACL, "
        f"{report.deleted:,} deleted, {report.unchanged:,} read but unchanged. "
        f"Passages written: {report.passages:,}."
    )


def synced(report: "SyncReport") -> str:
    lines = [changes(report), *unseen(report)]
    if report.duplicates:
        lines.append(f"Ids with several copies: {report.duplicates:,}. The newest index counts.")
    return "\n".join(lines)


def unseen(found: "Unseen") -> list[str]:
    lines = []
    if found.examples:
        lines += [
            f"Visible to nobody: {found.without_permissions:,} without permissions, "
            f"{found.without_text:,} without text, {found.refused:,} refused. For example:",
            *(f"  {one_line(str(example))}" for example in found.examples),
        ]
    if found.hidden:
        lines.append(
            f"Hidden until the source has them again: {found.hidden:,} documents. "
            "`sync --prune` removes them."
        )
    if count := found.with_unknown_entries:
        lines.append(
            f"With allow entries other than user:NAME and group:NAME, which grant nothing: "
            f"{count:,} documents."
        )
    if found.without_vector:
        lines.append(
            f"Found only by words, for want of a usable vector: {found.without_vector:,} documents."
        )
    if found.with_comments:
        lines.append(f"Stored without their HTML comments: {found.with_comments:,} documents.")
    return lines


def preview(plan: "Preview", by_roles: bool) -> str:
    fields = [["Role", "Field", "Type", "Sampled documents with it"]] + [
        [use.role.replace("_", " "), use.path, use.type, f"{use.sampled} of {plan.sampled}"]
        for use in plan.fields
    ]
    sample = [
        one_line(f"{each.id}: {each.title}")
        + ("" if by_roles else f"\n    {acl(each.acl or Acl())}")
        + (f"\n    {one_line(str(each.metadata))[:200]}" if each.metadata else "")
        + f"\n    {one_line(each.text)}"
        for each in plan.sample
    ]
    time = f"{_duration(plan.seconds)} on this machine"
    if any(use.role == "vector" for use in plan.fields):
        time = "none, as the source's vectors are used"
    expected = [
        ["passages", f"{plan.passages:,}"],
        ["without permissions", f"{plan.without_permissions:,} documents, visible to nobody"],
        ["without usable text", f"{plan.skipped:,} documents"],
        ["time to encode", time],
        ["disk", f"{plan.disk_bytes / 1e6:,.1f} MB for each copy"],
        ["vector memory", f"{plan.memory_bytes / 1e6:,.1f} MB for each copy"],
    ]
    if by_roles:
        expected[1] = ["permissions", "the source's roles decide"]
    if plan.without_tenant:
        expected.insert(
            2, ["without a tenant", f"{plan.without_tenant:,} documents, shared by all"]
        )
    sections = [
        f"{plan.source}: {plan.documents:,} documents in {', '.join(plan.indices)}",
        "\n".join([_table(fields), *(use.warning for use in plan.fields if use.warning)]),
        *sample,
        f"Expected, from a sample of {plan.sampled}:\n{_table(expected)}",
        "Nothing was created.",
    ]
    return "\n\n".join(sections)


def copied(done: "Copied") -> str:
    return f"Copied {done.documents:,} documents as {done.passages:,} passages."


def reindexed(name: str, report: "ReindexReport") -> str:
    lines, built = [copied(report.copied)], _build_settings(report.encoder, report.chunking)
    built += f", language {report.settings.language}" if report.settings.language else ""
    if count := report.copied.old_cuts:
        lines.append(f"{count:,} were stored without their white space, and kept their old cuts.")
    if count := report.copied.missing:
        lines.append(f"{count:,} have lost their passages.")
    if report.copied.old_cuts or report.copied.missing:
        lines.append("Ingest those again, or run `sync --full`.")
    if found := report.comparison:
        kind = "sentences of the documents" if found.sampled else "questions"
        lines.append(
            f"Of {found.questions:,} {kind}, the old index finds {found.before:,} "
            f"and the new {found.after:,}."
        )
    if report.swapped:
        lines.append(f"{name!r} now serves {built}.")
    elif report.serving:
        lines.append(f"{name!r} already serves {built}.")
    else:
        lines.append("Not swapped. To swap, run this again without --no-swap or --slice.")
    return "\n".join(lines)


def diagnosis(findings: Sequence["Finding"]) -> str:
    states = Counter(map(_state, findings))
    summary = ", ".join(f"{state}: {count}" for state, count in sorted(states.items()))
    return "\n".join([*map(_finding, findings), "", f"{summary.capitalize()}."])


def evaluation(found: "Report") -> str:
    from rag_opensearch.evaluation import render

    figures = [*render.score_tables(found), render.miss_table(found), *render.gate_tables(found)]
    parts = [render.heading(found), *map(_table, figures)]
    if outcome := render.verdict(found):
        parts.append("\n".join([*render.coverage(found), f"{outcome}."]))
    return "\n\n".join(parts)


def calibration(report: "CalibrationReport") -> str:
    stored = "Stored in the index." if report.saved else "Nothing was stored."
    if report.model_labelled:
        found = "declined too many, so it now declines less" if report.changed else "stays as it is"
        return (
            f"On {report.questions:,} model-labelled questions, the calibration {found}.\n"
            "Written questions can only loosen it. To choose an error rate, give your own.\n"
            f"{stored}"
        )
    fitted, curve, risk = report.calibration, report.curve, report.risk
    spread = {curve[(len(curve) * step - 1) // _CURVE_ROWS] for step in range(1, _CURVE_ROWS + 1)}
    rows = [
        [
            f"{point.threshold:.2f}",
            f"{point.coverage:.0%}",
            f"{point.risk:.0%}",
            "#" * round(point.risk * _BAR_WIDTH)
            + "  <- chosen" * (point.threshold == fitted.threshold),
        ]
        for point in curve
        if point in spread or point.threshold == fitted.threshold
    ]
    lines = [
        f"{report.questions:,} questions, and {report.hidden:,} of them again with no source.",
        "",
        _table([["Threshold", "Answered", "Of those, wrong", ""], *rows]),
        "",
        f"Threshold {fitted.threshold:.2f}, prior temperature {fitted.temperature:g}, "
        f"calibration error {report.calibration_error:.3f}.",
    ]
    if risk:
        lines.append(f"Wrong answers: {risk.value:.0%} ({risk.low:.0%} to {risk.high:.0%}).")
    return "\n".join([*lines, stored])


def training(report: "TrainingReport") -> str:
    from rag_opensearch.training.report import harms

    start, kept = report.checks[0], report.kept
    rows = [
        [
            _SCORE_LABELS[name],
            f"{100 * score.before:.1f}",
            f"{100 * score.after:.1f}",
            f"{100 * score.gain.value:+.1f} "
            f"({100 * score.gain.low:+.1f} to {100 * score.gain.high:+.1f})",
        ]
        for name, score in report.scores.items()
    ]
    loss = ["Loss", f"{start.loss:.3f}", f"{kept.loss:.3f}", f"{kept.loss - start.loss:+.3f}"]
    main = next(iter(report.scores.values()))
    lines = [
        f"Learnt from {report.examples:,} examples. Kept the weights after {kept.epoch:.3g} epochs"
        + (
            f", and stopped early at {report.checks[-1].epoch:.3g}."
            if report.stopped_early
            else "."
        ),
        "",
        _table([[f"{report.held_out:,} held out", "Before", "After", "Change (95%)"], *rows, loss]),
        "",
    ]
    if report.worse:
        lines.append("The result is WORSE than its start. Keep serving the models that you had.")
        lines += harms(report.scores)
    elif main.gain.low <= 0:
        lines.append("The answers show no clear gain. Check with `eval` on other questions.")
    if report.collapsed:
        lines.append("Retrieval COLLAPSED: different questions now find the same passages.")
    if report.restricted:
        lines.append(
            "The generator has seen restricted passages, so it answers only the training user. "
            "--share-with allows others."
        )
    advice = "" if report.worse else " Pass it to other commands as --models."
    return "\n".join([*lines, f"Wrote {report.out}.{advice}"])


def _quotes(
    citations: Sequence[Citation], naming: Naming, first: int = 1, *, links: int = 0, said: str = ""
) -> str:
    """Number the quotes from `first`. The last `links` of them led to a further search.

    Of a quote that the answer has `said` in full, only the place is given.
    """
    roles = [f"posterior {citation.posterior:.2f}" for citation in citations]
    roles[len(roles) - links :] = ["which led to a second search"] * links
    lines = []
    for number, (citation, role) in enumerate(zip(citations, roles, strict=True), first):
        lines.append(f"[{number}] {_place(citation, naming, role)}")
        if not said or _words(citation.quote) not in _words(said):
            lines.append(_indented(f'"{citation.quote}"'))
    return "\n".join(lines)


def _words(text: str) -> str:
    """A long answer leaves out its source's link targets, bold marks and a lone item's number."""
    plain = without_markup(text[_list_mark(text) :])
    return " ".join(["", *re.findall(r"[^\W_]+", plain), ""])


def _with_markers(reply: Answer) -> str:
    text, pieces, done = reply.text or "", [], 0
    for each in reply.sentences:
        pieces.append(f"{text[done : each.end]} {_markers(each.citations)}")
        done = each.end
    return "".join([*pieces, text[done:]])


def _markers(citations: Iterable[int]) -> str:
    return "".join(f"[{index + 1}]" for index in citations) or "[no source]"


def _cited(parts: Sequence[AnswerPart]) -> list[Citation]:
    return list(dict.fromkeys(quote for part in parts for quote in part.citations))


def _taken_as(rewritten: str | None) -> list[str]:
    return [] if rewritten is None else [f"Taken as: {one_line(rewritten)}", ""]


def _related(found: Sequence[Hit], naming: Naming) -> list[str]:
    lines = ["", _RELATED] if found else []
    for hit in found:
        lines += [f"- {_place(hit, naming)}", _indented(snippet(hit.text))]
    return lines


def _rival(other: Alternative, reply: Answer) -> str:
    lead = "An older source differs" if is_outdated(other, reply) else "Also found"
    return f"{lead}," if _is_its_quote(other) else f"{lead}: {one_line(other.text)},"


def _is_its_quote(other: Alternative) -> bool:
    return any(_words(other.text) == _words(quote.quote) for quote in other.citations)


def _place(passage: Hit | Citation, naming: Naming, note: str = "") -> str:
    """Its link has a line of its own, where a terminal can tell its end."""
    where = ", ".join(filter(None, [passage.title, *place_names(passage)]))
    name = passage.doc_id if naming.whole_id else shown_id(passage.doc_id)
    name += f" in {passage.index}" * naming.index
    parts = [f"{where} ({name}, {passage.start}-{passage.end})"]
    parts += filter(None, [passage.updated and f"updated {passage.updated}", note])
    return one_line(", ".join(parts)) + (f"\n{_INDENT}{passage.url}" if passage.url else "")


def _indented(text: str) -> str:
    return _block(one_line(text))


def _block(text: str) -> str:
    """Keep the line breaks. Every line is indented, so that none can pass for one of ours."""
    lines = []
    for line in text.expandtabs(4).splitlines():
        hanging = " " * min(_list_mark(line), _TEXT_WIDTH // 4)
        lines += textwrap.wrap(
            line,
            _TEXT_WIDTH,
            initial_indent=_INDENT,
            subsequent_indent=_INDENT + hanging,
            break_on_hyphens=False,
        ) or [""]
    return "\n".join(lines)


def _list_mark(line: str) -> int:
    """The width of a line's indent and its bullet or number."""
    return mark.end() if (mark := _LIST_MARK.match(line)) else 0


def _hidden_and_held(found: "IndexStatus") -> list[str]:
    counts = {
        "Hidden, as their files or rows are gone or cannot be stored": found.hidden,
        "Held by an operator against their files, until `acl lift`": found.held,
    }
    return [
        *(f"{what}: {count:,}" for what, count in counts.items() if count),
        *(f"  {each.doc_id!r}: {acl(each.acl) if each.acl else 'deleted'}" for each in found.holds),
    ]


def _lag(lag: "Lag") -> str:
    behind = f"{'at least ' * lag.at_least}{lag.behind:,} documents to sync"
    if lag.synced_at is None:
        return f"{behind}; no sync of the whole source has finished"
    return f"{behind}; the last sync began {_duration(time.time() - lag.synced_at)} ago"


def _build_settings(encoder: EncoderIdentity, chunking: Chunking) -> str:
    return f"{encoder.name}, chunks of {chunking.unit} with size {chunking.size}"


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(max(seconds, 0))))


def _state(finding: "Finding") -> str:
    return "fixed" if finding.fixed else finding.level.replace("_", " ")


def _finding(finding: "Finding") -> str:
    lines = [_wrapped(f"{_state(finding):13}{finding.check}", finding.found)]
    if finding.remedy and not finding.fixed:
        lines.append(_wrapped("", f"Remedy: {finding.remedy}"))
    return "\n".join(lines)


def _wrapped(label: str, text: str) -> str:
    return textwrap.fill(
        one_line(text),
        _DOCTOR_WIDTH,
        initial_indent=label.ljust(_DOCTOR_INDENT),
        subsequent_indent=" " * _DOCTOR_INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
