"""Useful answers from `handbook` attached as HTML, against the same pages attached as Markdown."""

from collections.abc import Callable

from markdown_it import MarkdownIt
from opensearchpy import helpers

from benchmarks.answers import MODE, Replies, declined, outcome_of, show
from benchmarks.support.harness import DATA, SHOW, STAFF_ONLY, Run, log, percent, rate, table
from rag_opensearch import Rag, SourceFields, read_documents
from rag_opensearch.evaluation.metrics import paired_difference

ARGUMENTS = (
    DATA | {"--questions": 120, "--split": {"choices": ["dev", "train"], "default": "dev"}} | SHOW
)
BODIES: dict[str, Callable[[str], str]] = {
    "Markdown": str,
    "HTML": MarkdownIt().enable(["table", "strikethrough"]).render,
}


def replies(run: Run, form: str) -> Replies:
    """The source and its index are kept, so that a stopped run encodes nothing again."""
    source = f"benchmark-source-{form.lower()}"
    rows = (
        {"_id": page.id, "title": page.title, "body": BODIES[form](page.text)}
        for page in read_documents([run.file("handbook")], STAFF_ONLY)
    )
    asked = run.questions(run.options.questions, "handbook", run.options.split)
    with Rag(f"benchmark-attached-{form.lower()}", url=run.url, notify=log) as rag:
        helpers.bulk(rag.handle.store.cluster.client, rows, index=source)
        rag.attach(SourceFields(source, text="body", title="title", all_public=True))
        report = run.evaluate(form, rag, asked, [MODE])
    given = [(outcome.question, outcome.attempts[MODE]) for outcome in report.outcomes]
    show(run, form, given, [outcome_of(attempt) for _, attempt in given])
    return given


def main(run: Run) -> None:
    rows, useful = [], {}
    for form in BODIES:
        given = replies(run, form)
        answerable = [each for each in given if each[0].answers]
        useful[form] = [attempt.useful for _, attempt in answerable]
        others = [attempt.text is not None for question, attempt in given if not question.answers]
        counts = len(answerable), rate(useful[form]), declined(answerable)
        rows.append([form, *counts, f"{sum(others)} of {len(others)}"])
    table(["Bodies", "Questions", "Useful", "Declined", "Unanswerable ones answered"], rows)
    difference = paired_difference(useful["HTML"], useful["Markdown"])
    print(f"\nUseful, HTML less Markdown: {percent(difference)}")
