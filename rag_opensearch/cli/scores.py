"""An evaluation's report as plain text."""

from rag_opensearch.cli.render import table
from rag_opensearch.evaluation import Report, tables


def report(found: Report) -> str:
    figures = [*tables.scores(found), tables.misses(found), *tables.gate(found)]
    parts = [tables.heading(found), *map(table, figures)]
    if verdict := tables.verdict(found):
        parts.append("\n".join([*tables.coverage(found), f"{verdict}."]))
    return "\n\n".join(parts)
