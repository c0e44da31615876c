"""Each form of answer, from ingest to its text, with the default models."""

import uuid

import pytest

from rag_opensearch import Acl, Decoding, Document, Principal, Rag, read_documents
from rag_opensearch.cli.demo import HANDBOOK
from rag_opensearch.settings import Chunking

TASKS = {"Paint": 1, "Plaster": 3, "Wiring": 1, "Tiling": 2, "Cleaning": 1, "Roofing": 5}
STEPS = [
    "Open the wall cabinet with the brass key.",
    "Turn the red valve a quarter to the left, and wait until the hissing has stopped.",
    "Unscrew the housing and take out the old cartridge.",
    "Rinse the housing with cold water, and check that its seal is not cracked.",
    "Push the new cartridge in until it clicks.",
    "Screw the housing back on, and open the red valve again.",
]
PAGES = {
    "filter.md": "# Kitchen\n\n## Replacing the water filter\n\nTo replace the water filter:\n\n"
    + "\n".join(f"{n}. {step}" for n, step in enumerate(STEPS, 1))
    + "\n\n## Coffee\n\nBeans are delivered on Mondays.\n",
    "plans.md": "# Plans\n\n## Basic plan\n\nThe Basic plan has 5 GB of storage and support by "
    "email.\n\n## Premium plan\n\nThe Premium plan has 2 TB of storage and support by phone.\n",
    "apps.md": "# Apps\n\nThese apps must never be installed on a work phone:\n\n- Chatterbox\n"
    "- FileDrop\n- QuickVPN\n\nAsk the [service desk](https://example.com/desk) about **any other**"
    " app.\n",
    "stores.md": "# Snapshots\n\n## Register repository\n\n### Shared file system\n\n1. Mount the "
    "file system on every node.\n2. Add its path to `path.repo`.\n\n### Amazon S3\n\n1. Install the"
    " `repository-s3` plugin.\n2. Add your access key to the keystore.\n",
    "faq.md": "# Site\n\nCan I smoke on site?\n\nNo.\n\nCan I vape on site?\n\nYes, outside.\n\n"
    "Can I park overnight?\n\nNo.\n\nCan I charge my car?\n\nYes, for free.\n",
    "bold.md": "# IT\n\n**Can I install games?**\nOnly from the catalogue.\n\n"
    "**Can I use a USB stick?**\nNo. USB storage is blocked on all laptops.\n",
    "unpaid.md": "# Expenses\n\n## What we won't pay for\n\n- Your commute\n- Parking fines\n"
    "- Minibar and laundry\n",
    "models.md": "# Kettles\n\n| Model | Litres |\n|---|---|\n| K5 | 1 |\n| K7 | 2 |\n"
    "| K7 Plus | 3 |\n",
    "kinds.md": "# Handbook\n\n## Leave\n\n### Maternity leave\n\nMothers get 26 weeks.\n\n"
    "### Paternity leave\n\nFathers get 4 weeks.\n\n### Study leave\n\nYou get 5 days for exams."
    "\n\n### Bereavement leave\n\nYou get 3 days for a funeral.\n\n## Pay\n\nIt is monthly.\n",
    "table.md": "# Tasks\n\n| Task | Duration |\n|---|---|\n"
    + "\n".join(f"| {task} | {days} day{'s' * (days > 1)} |" for task, days in TASKS.items()),
    "rows.csv": "Task,Duration\n"
    + "\n".join(f"{task},{days} day{'s' * (days > 1)}" for task, days in TASKS.items()),
}
TEXTS = {
    "prose": " ".join(f"{task} takes {n} day{'s' * (n > 1)}." for task, n in TASKS.items()),
    "kettle": "A steel kettle with a 2 year warranty.",
    "sabbatical": "Staff may take a sabbatical. Ten years of service are required first.",
    "notice": "The notice period is 30 days. However, it is 90 days for managers.",
    "probation": "During probation the notice period is one week. After that it is 3 months.",
    "warranty": "The warranty lasts 2 years at home. For commercial use it is 6 months.",
    "dose": "The maximum dose is 20 mg for adults and 5 mg for children.",
    "hotel": "The hotel limit is £120 a night, or £180 in London.",
    "abroad": "You may work abroad for 20 days a year. This does not apply to interns.",
    "laptop": "You cannot use a personal laptop without approval from IT.",
    "cats": "All cats are sprayed on arrival.",
}


@pytest.fixture(scope="module")
def rag(opensearch_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    with Rag(f"test-{uuid.uuid4().hex[:12]}", url=opensearch_url) as rag:
        for name, text in PAGES.items():
            (folder / name).write_text(text)
            rag.ingest_files([folder / name], only(name.partition(".")[0]))
        rag.ingest(Document(name, text, acl=only(name)) for name, text in TEXTS.items())
        rag.ingest(read_documents([HANDBOOK]))
        yield rag
        rag.drop()


def only(group):
    return Acl(allow=[f"group:{group}"])


def ask(rag, groups, question, **options):
    who = Principal("ann", groups.split())
    answer = rag.ask(question, who, **options)
    for quote in answer.citations:
        assert rag.text(quote.doc_id, who).text[quote.start : quote.end] == quote.quote
    assert answer.abstained == (answer.form is None) == (not answer.citations)
    assert len(answer.related) <= 3
    return answer


@pytest.mark.parametrize(
    ("question", "text"),
    [
        ("How long is parental leave?", "20 weeks"),
        ("How much is repaid for meals on a trip?", "up to 45 euros a day"),
        ("When was the company founded?", "2014"),
    ],
)
def test_a_fact_is_a_phrase_with_its_unit_and_limit(rag, question, text):
    answer = ask(rag, "staff", question)
    assert (answer.text, answer.form) == (text, "phrase")


@pytest.mark.parametrize("size", ["large", "big", "high", "generous", "much"])
def test_any_word_for_its_size_gets_the_amount(rag, size):
    question = f"How {size} is the signing bonus for a senior engineer?"
    assert ask(rag, "staff hr", question).text == "9,000 euros"


@pytest.mark.parametrize(
    ("group", "question", "phrase"),
    [
        ("notice", "How long is the notice period?", "30 days"),
        ("probation", "How long is the notice period?", "one week"),
        ("warranty", "How long is the warranty?", "2 years"),
        ("dose", "What is the maximum dose?", "20 mg"),
        ("hotel", "What is the hotel limit?", "£120"),
        ("abroad", "How many days can I work abroad?", "20"),
    ],
)
def test_a_fact_keeps_the_condition_that_changes_it(rag, group, question, phrase):
    assert ask(rag, group, question).text == TEXTS[group]
    short = ask(rag, group, question, decoding=Decoding(length="short"))
    assert (short.form, short.text.startswith(phrase)) == ("phrase", True)


@pytest.mark.parametrize("asked", ["the pay for", "the wage of", "the sign-on payment for"])
def test_a_sum_that_its_source_calls_something_else_comes_with_that_name(rag, asked):
    text = ask(rag, "staff hr", f"What's {asked} a senior engineer?").text
    assert text == "The signing bonus for a senior engineer is 9,000 euros."


def test_a_ban_with_a_way_round_it_gets_no_verdict(rag):
    assert ask(rag, "laptop", "Can I use a personal laptop?").text == TEXTS["laptop"]


def test_a_reply_in_an_faq_keeps_its_own_question_and_no_other(rag):
    text = ask(rag, "faq", "Can I park overnight?").text
    assert text.removeprefix("No.").split() == ["Can", "I", "park", "overnight?", "No."]


def test_a_comparison_has_a_row_for_each_side(rag):
    rows = ask(rag, "models", "K7 vs K7 Plus").text.splitlines()
    assert rows == ["| Model | Litres |", "| K7 | 2 |", "| K7 Plus | 3 |"]


def test_the_types_of_a_thing_are_all_its_sections(rag):
    text = ask(rag, "kinds", "What types of leave are there?").text
    assert all(each in text for each in ("Maternity", "Paternity", "Study", "Bereavement"))
    assert "monthly" not in text


def test_a_verdict_is_on_the_word_that_was_typed(rag):
    assert (
        rag.verify("All cats are spayed on arrival.", Principal("ann", ["cats"])).label
        != "supports"
    )
    assert ask(rag, "cats", "Are cats spayed on arrival?").form != "verdict"


@pytest.mark.parametrize("group", ["table", "rows", "prose"])
@pytest.mark.parametrize(
    "question", ["Which take one day?", "Which tasks take 1 day?", "Which task takes one day?"]
)
def test_every_match_is_given_and_no_other(rag, group, question):
    text = ask(rag, group, question).text
    assert [task for task in TASKS if task in text] == ["Paint", "Wiring", "Cleaning"]


def test_rows_stand_under_their_header(rag):
    answer = ask(rag, "table", "Which tasks take 1 day?")
    assert answer.form == "block"
    assert answer.text.splitlines()[:2] == ["| Task | Duration |", "| Paint | 1 day |"]


def test_steps_are_whole_and_on_their_own_lines(rag):
    answer = ask(rag, "filter", "How do I change the water filter?")
    assert answer.form == "block"
    assert answer.text.splitlines()[1:] == [f"{n}. {step}" for n, step in enumerate(STEPS, 1)]


def test_steps_run_on_into_passages_that_search_did_not_rank(opensearch_url, index_name):
    steps = "\n".join(f"{n}. {step}" for n, step in enumerate(STEPS, 1))
    page = Document("filter", f"To replace the water filter:\n\n{steps}", acl=only("staff"))
    with Rag(index_name, url=opensearch_url, chunking=Chunking(size=40)) as rag:
        assert rag.ingest([page]).passages > 2
        question = "How do I replace the water filter?"
        assert ask(rag, "staff", question, k=1).text.endswith(steps)
        # A filter narrows those too.
        narrow = {"bool": {"must_not": {"match": {"text": "clicks"}}}}
        assert "clicks" not in ask(rag, "staff", question, k=1, filter=narrow).text


def test_an_item_keeps_the_line_that_says_what_it_means(rag):
    answer = ask(rag, "apps", "Can I install FileDrop on my work phone?")
    assert "must never be installed" in answer.text
    assert "FileDrop" in answer.text
    assert not answer.text.startswith("Yes")


@pytest.mark.parametrize("question", ["Can I expense a parking fine?", "laundry expenses"])
def test_an_item_keeps_the_heading_that_says_what_it_means(rag, question):
    assert ask(rag, "unpaid", question).text.startswith("What we won't pay for\n")


def test_a_question_in_bold_heads_its_reply(rag):
    text = ask(rag, "bold", "Can I use a USB stick on my laptop?").text
    assert text.removeprefix("No.\n").splitlines() == [
        "Can I use a USB stick?",
        "No. USB storage is blocked on all laptops.",
    ]


def test_markup_is_in_the_quote_and_not_in_the_text(rag):
    answer = ask(rag, "apps", "Which apps are banned on a work phone?")
    assert answer.text.endswith("- QuickVPN\nAsk the service desk about any other app.")
    assert "(https://example.com/desk)" in answer.citations[-1].quote


def test_a_comparison_has_both_sides_under_their_names(rag):
    answer = ask(rag, "plans", "What is the difference between the Basic and Premium plans?")
    assert all(part in answer.text for part in ("Basic plan\n", "5 GB", "Premium plan\n", "2 TB"))


@pytest.mark.parametrize("case", ["an Azure repository", "a repository on Azure"])
def test_steps_for_other_cases_and_their_heading_are_no_answer(rag, case):
    assert "repository-s3" in ask(rag, "stores", "How do I register an S3 repository?").text
    answer = ask(rag, "stores", f"How do I register {case}?")
    assert answer.abstained
    assert answer.related[0].title == "Snapshots"


def test_a_rule_keeps_its_condition(rag):
    assert ask(rag, "sabbatical", "Can I take a sabbatical?").text == TEXTS["sabbatical"]


@pytest.mark.parametrize(
    ("question", "rule"),
    [
        ("Can I work from Spain for two months?", "is limited to 30 days a year"),
        ("Can I work from home four days a week?", "up to three days a week"),
    ],
)
def test_what_the_rule_forbids_gets_the_rule_and_never_yes(rag, question, rule):
    text = ask(rag, "staff", question).text
    assert rule in text
    assert not text.startswith("Yes")


def test_a_verdict_comes_before_the_sentences_that_decide_it(rag):
    answer = ask(rag, "staff", "Can I work on the water alone?")
    (said, *_) = answer.sentences
    assert (answer.form, answer.text[: said.start]) == ("verdict", "No. ")
    assert answer.text[said.start : said.end].startswith("Nobody works on or beside the water")


@pytest.mark.parametrize(
    ("groups", "question", "related"),
    [
        ("kettle", "Is the kettle in stock?", "kettle"),
        ("staff hr", "How much does a senior engineer earn?", "pay"),
        ("staff hr", "What is the salary of a senior engineer?", "pay"),
        ("staff", "How many public holidays are there?", "leave"),
    ],
)
def test_another_attribute_is_declined_with_its_page_to_read(rag, groups, question, related):
    answer = ask(rag, groups, question)
    assert answer.abstained
    assert answer.related[0].doc_id == related


@pytest.mark.parametrize(
    ("question", "part"),
    [
        ("How many days of holliday do I get?", "28"),
        ("meal allowance", "45 euros a day"),
        ("How do I claim expenses?", "Submit receipts within 30 days"),
        ("lost labtop", "service desk"),
    ],
)
def test_typos_keywords_and_everyday_wording_are_answered(rag, question, part):
    assert part in ask(rag, "staff", question).text


def test_a_typo_is_corrected_only_from_what_the_asker_may_see(rag):
    question = "signing bonnus size"
    assert ask(rag, "staff hr", question).rewritten == "signing bonus size"
    assert ask(rag, "staff", question).rewritten is None


@pytest.mark.parametrize("question", ["signing bonus", "How is the signing bonus paid?"])
def test_forbidden_looks_the_same_as_absent(rag, question):
    forbidden = ask(rag, "staff", question)
    absent = ask(
        rag, "staff hr", question, filter={"bool": {"must_not": {"ids": {"values": ["pay"]}}}}
    )
    assert (forbidden.text, forbidden.reason) == (absent.text, absent.reason)
    assert [hit.doc_id for hit in forbidden.related] == [hit.doc_id for hit in absent.related]
    assert ask(rag, "staff hr", question).citations[0].doc_id == "pay"


def test_another_subject_has_nothing_related(rag):
    answer = ask(rag, "staff", "Who painted the Night Watch?")
    assert (answer.abstained, answer.related) == (True, [])
