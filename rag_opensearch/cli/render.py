"""Results as plain text for people."""

import textwrap
from collections.abc import Sequence

from rag_opensearch.cli.terminal import one_line
from rag_opensearch.types import Acl, Answer, Citation, Hit, IngestReport


def hits(found: Sequence[Hit]) -> str:
    entries = [
        f"{rank}. {place(hit)}, score {hit.score:.3f}\n{indented(hit.text)}"
        for rank, hit in enumerate(found, 1)
    ]
    return "\n\n".join(entries) or "No passages found."


def answer(reply: Answer) -> str:
    if reply.text is None:
        return f"No answer. {reply.reason}"
    lines = [one_line(reply.text), ""]
    for number, citation in enumerate(reply.citations, 1):
        lines.append(f"[{number}] {place(citation)}, posterior {citation.posterior:.2f}")
        lines.append(indented(f'"{citation.quote}"'))
    for other in reply.alternatives:
        for citation in other.citations[:1]:
            lines += ["", f"Also found: {one_line(other.text)}, in {place(citation)}"]
            lines.append(indented(f'"{citation.quote}"'))
    confidence = f"{reply.confidence:.2f}{'' if reply.signals else ' (not calibrated)'}"
    if reply.method == "vote":
        confidence += ", by a vote of the passages"
    lines += ["", f"Confidence {confidence}, in {reply.timings['total']:.2f} s."]
    if reply.alternatives:
        others = (f"{one_line(each.text)} ({each.probability:.2f})" for each in reply.alternatives)
        lines.append(f"Alternatives: {'; '.join(others)}")
    return "\n".join(lines)


def ingested(report: IngestReport) -> str:
    return (
        f"Documents: {report.written:,} written, {report.acl_changed:,} with a new ACL, "
        f"{report.unchanged:,} unchanged, {report.failed:,} failed. "
        f"Passages written: {report.passages:,}."
    )


def acl(rule: Acl) -> str:
    text = f"visible to {'everyone' if rule.public else ', '.join(rule.allow) or 'nobody'}"
    if rule.tenant is not None:
        text += f" in tenant {rule.tenant}"
    if rule.deny:
        text += f", except {', '.join(rule.deny)}"
    return one_line(text)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def place(passage: Hit | Citation) -> str:
    return one_line(f"{passage.title} ({passage.doc_id}, {passage.start}-{passage.end})")


def indented(text: str) -> str:
    return textwrap.indent(textwrap.fill(one_line(text), 92, break_on_hyphens=False), "    ")
