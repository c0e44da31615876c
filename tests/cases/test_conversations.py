"""Follow-ups get the conversation's subject, and a new subject is left alone."""

import uuid

import pytest

from rag_opensearch import Acl, Document, Principal, Rag, Turn, read_documents
from rag_opensearch.cli.demo import HANDBOOK

STAFF, HR = Principal("s", ["staff"]), Principal("h", ["staff", "hr"])
LEAVE = Turn("How long is parental leave?", "20 weeks")
HOLIDAY = Turn("How many days of holiday do I get?", "28 days")
BONUS = Turn("Who gets the signing bonus?", "a senior engineer")
MORE = {
    "payroll": "The head of payroll is Ingrid Solheim.",
    "ingrid": "Ingrid Solheim was born in Bergen.",
    "old": "Gateway 2.1 requires Java 8.",
    "new": "Gateway 2.10 requires Java 17.",
}


@pytest.fixture(scope="module")
def rag(opensearch_url):
    with Rag(f"test-{uuid.uuid4().hex[:12]}", url=opensearch_url) as rag:
        rag.ingest(read_documents([HANDBOOK]))
        rag.ingest(Document(name, text, acl=Acl(["group:staff"])) for name, text in MORE.items())
        yield rag
        rag.drop()


@pytest.mark.parametrize(
    "between",
    [
        [],
        [Turn("Is it paid?", "full pay")],
        [Turn("Do I get full pay?", "yes")],
        [Turn("Is parental leave paid?", "It lasts 20 weeks on full pay. " * 30)],
        [Turn("Is it paid?", "yes"), Turn("Thanks!"), Turn("Why?")],
    ],
)
def test_a_pronoun_reaches_past_turns_about_the_same_subject(rag, between):
    found = rag.retrieve("Can I split it up?", STAFF, history=[HOLIDAY, LEAVE, *between])
    assert (found.question, found.hits[0].doc_id) == ("Can I split parental leave up?", "leave")


@pytest.mark.parametrize(
    ("history", "question", "said"),
    [
        ([LEAVE, Turn("Is it paid?", "full pay")], "Can I split it up?", "three blocks"),
        ([Turn("Who do I report a lost laptop to?", "the desk")], "How quickly?", "one hour"),
        ([Turn("What do I do if I lose my laptop?")], "How quickly?", "one hour"),
        ([LEAVE], "And holiday?", "28 days"),
        ([LEAVE], "Who do I tell?", "manager"),
        ([Turn("Who is the head of payroll?", MORE["payroll"])], "Where was she born?", "Bergen"),
    ],
)
def test_a_follow_up_is_answered(rag, history, question, said):
    answer = rag.ask(question, STAFF, history=history)
    assert said in answer.text
    assert rag.ask(answer.rewritten, STAFF).text == answer.text


@pytest.mark.parametrize(
    ("earlier", "question", "taken"),
    [
        ("How long does parental leave last?", "Is it paid?", "Is parental leave paid?"),
        ("When are laptops replaced?", "Who pays for them?", "Who pays for laptops?"),
        ("What is the service desk?", "What is its number?", "What is the service desk's number?"),
        ("How do I claim expenses?", "Is it quick?", "Claim expenses. Is it quick?"),
        ("Lost a laptop. How quickly?", "To whom?", "Lost a laptop. To whom?"),
        ("Which Java for Gateway 2.1?", "And 2.10?", "Which Java for Gateway 2.10?"),
        ("Can I work from home?", "And from another country?", "Can I work from another country?"),
    ],
)
def test_the_wording_can_be_read(rag, earlier, question, taken):
    assert rag.retrieve(question, STAFF, history=[Turn(earlier)]).question == taken


@pytest.mark.parametrize(
    ("between", "taken"),
    [
        ("Is it paid?", "Is holiday paid?"),
        ("And sick leave?", "How long is holiday?"),
        ("Great, thanks!", "How long is holiday?"),
    ],
)
def test_what_about_repeats_the_last_thing_asked(rag, between, taken):
    assert rag.retrieve("And holiday?", STAFF, history=[LEAVE, Turn(between)]).question == taken


def test_a_pronoun_means_the_latest_subject(rag):
    found = rag.retrieve("Can I carry it over?", STAFF, history=[LEAVE, HOLIDAY])
    assert found.question == "Can I carry days of holiday over?"


@pytest.mark.parametrize(
    "question",
    [
        "How often are laptops replaced?",
        "And who is the head of payroll?",
        "How long does it take to get a refund?",
        "I lost my badge, who do I report it to?",
        "meal allowance",
        # No visible passage answers these, and the one on parental leave must not.
        "How long is sick leave?",
        "What about sick leave?",
        "Is there a gym?",
        "How large is the signing bonus?",
    ],
)
def test_a_new_subject_is_left_alone(rag, question):
    found = rag.retrieve(question, STAFF, history=[LEAVE])
    assert (found.rewritten, found.hits) == (False, rag.retrieve(question, STAFF).hits)


def test_a_forbidden_subject_does_not_pass_the_question_to_an_older_one(rag):
    allowed, denied = (rag.ask("How large is it?", w, history=[LEAVE, BONUS]) for w in (HR, STAFF))
    assert allowed.rewritten == denied.rewritten == "How large is the signing bonus?"
    assert "9,000 euros" in allowed.text
    assert denied.abstained


def test_a_pronoun_needs_no_reranker(rag, opensearch_url):
    with Rag(rag.index, url=opensearch_url, reranker="none") as plain:
        found = plain.retrieve("Is it paid?", STAFF, history=[LEAVE])
    assert (found.question, found.hits[0].doc_id) == ("Is parental leave paid?", "leave")


@pytest.mark.parametrize("earlier", ["", "?", "it", "\\1 {0} (", "x" * 20_000, "a, " * 6000, "誰"])
def test_any_text_may_be_an_earlier_question(rag, earlier):
    for question in ("Is it paid?", "And in Spain?", "Who pays?"):
        found = rag.retrieve(question, STAFF, history=[Turn(earlier, earlier)])
        assert len(found.question) < 500
