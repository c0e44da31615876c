"""Dated passages that disagree, and those that only seem to, with the default models."""

import uuid

import pytest

from rag_opensearch import UNRESTRICTED, Acl, Decoding, Document, Rag
from tests.support.written import writer, writing

THEN, NOW = "2022-05-10", "2025-02-01"
MEALS = "The meal allowance is 30 euros a day."
# The question, then the older and the newer text. A title stands before a bar.
OUTDATED = {
    "in other words": (
        "What is the hotel limit per night?",
        "The hotel limit is 120 euros per night.",
        "Accommodation is reimbursed up to 150 euros a night, including breakfast.",
    ),
    "two limits": (
        "How many days a week can I work from home?",
        "You can work from home two days a week. Ask your manager first.",
        "Our offices are open from 7. Staff may work remotely up to three days per week.",
    ),
    "a name": (
        "Who is the head of security?",
        "The head of security is Ann Berg.",
        "Tomas Lind is the head of security and reports to the CTO.",
    ),
    "a verdict": (
        "Can I carry over unused leave?",
        "You can carry over unused leave to the next year.",
        "Unused leave cannot be carried over.",
    ),
    "a ban that was lifted": (
        "Can I work from home?",
        "Old FAQ|Working from home is not allowed.",
        "Remote work|Staff may work from home three days a week.",
    ),
    "steps": (
        "How do I reset my password?",
        "To reset your password:\n\n1. Call the help desk.\n2. Choose one of 8 characters.",
        "To reset your password:\n\n1. Call the help desk.\n2. Choose one of 14 characters.",
    ),
}
STANDING = {
    "a plan in the title": (
        "how much does the basic plan cost",
        "Basic plan|It costs $10 a month.",
        "Premium plan|It costs $25 a month.",
    ),
    "a variant": (
        "What is the battery life of the K7?",
        "K7|The K7 has a battery life of 10 hours.",
        "K7 Plus|The K7 Plus has a battery life of 16 hours.",
    ),
    "a variant in the title": (
        "How much is the Fjord kettle?",
        "Fjord kettle|It costs $49.",
        "Fjord kettle Pro|It costs $79.",
    ),
    "another of its kind": (
        "How long are the backups of our live data kept?",
        "Production database|Backups are kept for 35 days.",
        "Staging database|Backups are kept for 7 days.",
    ),
    "a country": (
        "How long is parental leave?",
        "Leave|Parental leave is 26 weeks.",
        "Leave in Germany|Parental leave is 60 weeks.",
    ),
    "another kind": (
        "How long is maternity leave?",
        "Leave|Maternity leave is 26 weeks.",
        "Leave|Paternity leave is 4 weeks.",
    ),
    "a group": (
        "What is the meal allowance?",
        MEALS,
        "The meal allowance for contractors is 20 euros a day.",
    ),
    "a year that is asked for": (
        "What was the meal allowance in 2022?",
        MEALS,
        "This replaces the 2022 rules. The meal allowance is 45 euros a day.",
    ),
}


def document(case, number, content, updated):
    title, _, text = content.rpartition("|")
    acl = Acl(["group:staff"])
    return Document(f"{case} {number}", text, title, {"case": case}, acl, updated=updated)


@pytest.fixture(scope="module")
def rag(opensearch_url):
    documents = [
        document(case, number, text, updated)
        for case, (_, *texts) in (OUTDATED | STANDING).items()
        for number, (text, updated) in enumerate(zip(texts, (THEN, NOW), strict=True))
    ]
    documents += [document("copies", number, MEALS, THEN) for number in range(9)]
    documents += [document("copies", 9, "For meals, we pay up to 45 euros per day.", NOW)]
    with Rag(f"test-{uuid.uuid4().hex[:12]}", url=opensearch_url) as rag:
        rag.ingest(documents)
        yield rag
        rag.drop()


def only(case):
    return {"filter": {"term": {"metadata.case": case}}}


def dates(citations):
    return {each.updated for each in citations}


@pytest.mark.parametrize("case", OUTDATED)
def test_the_newer_answers_and_the_older_is_shown(rag, case):
    question, older, _ = OUTDATED[case]
    answer = rag.ask(question, UNRESTRICTED, **only(case))
    assert dates(answer.citations) == {NOW}
    (quote,) = answer.alternatives[0].citations
    assert (quote.updated, quote.quote) == (THEN, older.split("|")[-1][quote.start : quote.end])


@pytest.mark.parametrize("case", STANDING)
def test_a_newer_passage_on_something_else_displaces_nothing(rag, case):
    assert rag.ask(STANDING[case][0], UNRESTRICTED, **only(case)).citations[0].updated == THEN


def test_old_copies_neither_outvote_nor_crowd_out_the_new(rag):
    question = "What is the meal allowance?"
    answer = rag.ask(question, UNRESTRICTED, **only("copies"))
    assert "45 euros" in answer.text
    assert (answer.alternatives[0].text, len(answer.alternatives[0].citations)) == ("30 euros", 4)
    by_the_paper = Decoding(calibrated=False)
    assert "30" in rag.ask(question, UNRESTRICTED, decoding=by_the_paper, **only("copies")).text


def test_a_change_is_shown_only_where_it_was_asked_about(rag):
    versions = [
        [Document(day, f"Backups are kept for 30 days. They are made at {hour}.", updated=day)]
        for day, hour in ((THEN, "2:00"), (NOW, "4:00"))
    ]
    kept, made = (
        rag.answer(rag.rank(question, versions))
        for question in ("How long are backups kept?", "When are backups made?")
    )
    assert (kept.text, any(each.citations for each in kept.alternatives)) == ("30 days", False)
    assert ("4:00" in made.text, made.alternatives[0].text) == (True, "2:00")


def test_a_changed_figure_in_another_script_needs_no_checker(opensearch_url):
    versions = [
        [Document(day, f"宿泊費は一泊{limit}円までです。", updated=day)]
        for day, limit in ((THEN, "10,000"), (NOW, "10,500"))
    ]
    with Rag("unused", url=opensearch_url, checker="none") as rag:
        answer = rag.answer(rag.rank("一泊の宿泊費はいくらですか", versions))
    assert (dates(answer.citations), answer.alternatives[0].text) == ({NOW}, "10,000")


def test_a_passage_about_one_year_does_not_answer_for_the_year_of_its_date(rag):
    report = Document(
        "report", "These are the results of 2021. Revenue was $5 million.", updated=THEN
    )
    assert rag.answer(rag.rank("What was the revenue in 2022?", [[report]])).abstained


def test_a_claim_is_judged_by_the_newer(rag):
    verdict = rag.verify(OUTDATED["a verdict"][1], UNRESTRICTED, **only("a verdict"))
    assert verdict.label == "refutes"
    assert (dates(verdict.citations), dates(verdict.opposing)) == ({NOW}, {THEN})


def test_a_model_that_writes_is_not_shown_the_older(rag, opensearch_url):
    question, _, newer = OUTDATED["steps"]
    with writing(opensearch_url, rag.index, writer(newer)) as (written, mock):
        answer = written.ask(question, UNRESTRICTED, **only("steps"))
    assert "14 characters" in answer.text
    assert dates(answer.alternatives[0].citations) == {THEN}
    drafts = [str(each.json) for each in mock.requests if each.json.get("stream")]
    assert drafts
    assert not any("8 characters" in each for each in drafts)
