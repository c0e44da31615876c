"""Verdicts and phrases under the default checker, and how questions are reworded for it."""

import pytest

from rag_opensearch import Hit, Rag
from rag_opensearch.errors import ModelError, UnsuitedGeneratorError
from rag_opensearch.generation.statements import BORNE_OUT, bears_out, cite_verdict, verdict
from rag_opensearch.generation.wording import affirmed, answered
from rag_opensearch.models import Checker
from rag_opensearch.models.batching import run

HOME = "You may work from home on up to three days a week."
ABROAD = "Working from another country needs written approval and is limited to 30 days a year."
HOLIDAY = "Every employee has 28 days of paid holiday a year."
BONUS = "The signing bonus for a senior engineer is 9,000 euros."
MEALS = "Meals on a trip are repaid up to 45 euros a day."
KETTLE = "A steel kettle with a 2 year warranty."
SABBATICAL = "Staff may take a sabbatical. Ten years of service are required first."
CAP = "At the maximum salary of $191,900 you cannot receive overtime."


class Always(Checker):
    def __init__(self, reply):
        self.reply, self.asked = reply, 0

    def check(self, claim, passages):
        self.asked += 1
        if isinstance(self.reply, Exception):
            raise self.reply
        return [self.reply] * len(passages)


@pytest.fixture(scope="module")
def checker():
    return Rag().handle.models.checker()


def hit(text, title=""):
    return Hit("d", "r", title, text, 7, 7 + len(text), 1.0, {})


@pytest.mark.parametrize(
    ("question", "text", "expected"),
    [
        ("Does the kettle have a warranty?", KETTLE, True),
        ("Is the kettle made of plastic?", KETTLE, False),
        ("Is the kettle in stock?", KETTLE, None),
        ("Can I work from home four days a week?", HOME, False),
        ("Can I work from Spain for two months?", ABROAD, None),
        ("Is the payment by cheque?", "Payment: ☐ Cheque ☒ Bank transfer", False),
        ("Can I take a sabbatical?", SABBATICAL, None),
        ("does my term just renew by itself", "Term renewals are not automatic.", False),
        ("i make $191,900, can i still get overtime", CAP, False),
        ("i make $90,000, can i still get overtime", CAP, None),
        ("Can I get a company car?", "You can get a company car if you drive for work.", None),
        ("Can I go first class?", "Go second. First class is allowed only if cheaper.", None),
        ("Can I fly business?", "You can fly business on flights over seven hours.", None),
    ],
)
def test_a_verdict_is_given_only_where_the_evidence_settles_it(checker, question, text, expected):
    assert run(verdict(checker, question, hit(text))) is expected


@pytest.mark.parametrize("reply", [(1, 0, 0), (0, 1, 0)])
@pytest.mark.parametrize(
    ("question", "text"),
    [
        ("Does Gateway 3.1 need Java?", "Gateway 2.1 needs Java."),
        ("Is QAT-4127 closed?", "QAT-4128 is closed."),
        ("Is tank 7 full?", "Tank 8 is full."),
        ("Can I stay for 30 weeks?", "You can stay for 30 days."),
        ("I started on August 15. Will I be rated?", "Who starts after September 1 is not rated."),
        ("Is the kettle steel or plastic?", KETTLE),
        ("Do permits expire?", "Permits do not expire, unless they name a date."),
        ("What is the kettle made of?", KETTLE),
        ("Is it steel? Is it plastic?", KETTLE),
    ],
)
def test_no_checker_settles_another_value_an_exception_or_a_choice(reply, question, text):
    sure = Always(reply)
    assert (run(verdict(sure, question, hit(text))), sure.asked) == (None, 0)


def test_a_number_within_a_limit_is_never_denied_and_one_beyond_it_never_affirmed():
    assert run(verdict(Always((0, 1, 0)), "Can I work from home two days?", hit(HOME))) is None
    assert run(verdict(Always((1, 0, 0)), "Can I work from home four days?", hit(HOME))) is None


@pytest.mark.parametrize(
    ("question", "phrase", "title", "text", "right"),
    [
        ("How much does a senior engineer earn?", "9,000 euros", "Pay and offers", BONUS, False),
        ("How many public holidays are there?", "28 days", "Leave", HOLIDAY, False),
        ("How many sick days do I get?", "28 days", "Leave", HOLIDAY, False),
        ("How much can I spend on a hotel?", "45 euros", "Travel and expenses", MEALS, False),
        ("How big is the sign-on bonus?", "9,000 euros", "Pay and offers", BONUS, True),
        ("How many vacation days do I get?", "28", "Leave", HOLIDAY, True),
        ("How many days of holliday do I get?", "28 days", "Leave", HOLIDAY, True),
        ("What is the meal allowance?", "45 euros a day", "Travel and expenses", MEALS, True),
    ],
)
def test_a_synonym_is_borne_out_and_another_attribute_is_not(
    checker, question, phrase, title, text, right
):
    assert (run(bears_out(checker, question, phrase, hit(text, title))) >= BORNE_OUT) is right


def test_the_sentences_before_a_quote_say_what_it_is_about(checker):
    passage = hit("Choose a passcode for your phone. It must be longer than 14 characters.")
    quote = passage.part(34, len(passage.text))
    asked = "how long does the passcode on my phone have to be", "longer than 14 characters"
    assert run(bears_out(checker, *asked, quote, passage)) >= BORNE_OUT


@pytest.mark.parametrize(
    ("question", "before", "quote"),
    [
        ("What is the salary of a senior engineer?", "Salaries are reviewed each April.", BONUS),
        (
            "What is the pension of a director?",
            "Pensions start at 65.",
            "The severance pay for a director is 9,000 euros.",
        ),
    ],
)
def test_a_word_in_the_sentence_before_does_not_rename_an_amount(checker, question, before, quote):
    passage = hit(f"{before} {quote}", "Pay and offers")
    quoted = passage.part(len(before) + 1, len(passage.text))
    assert run(bears_out(checker, question, "9,000 euros", quoted, passage)) < BORNE_OUT


def test_a_quote_with_all_the_words_of_the_question_needs_no_check():
    doubter = Always((0, 0, 1))
    assert run(bears_out(doubter, "What is the signing bonus?", "9,000 euros", hit(BONUS))) == 1
    assert doubter.asked == 0


@pytest.mark.parametrize("unable", [None, Always(UnsuitedGeneratorError("It cannot."))])
def test_without_a_checker_there_is_no_verdict_and_no_objection(unable):
    assert run(verdict(unable, "Is the kettle made of steel?", hit(KETTLE))) is None
    assert run(bears_out(unable, "What does it cost?", "2", hit(KETTLE))) == 1


def test_a_broken_checker_is_an_error_and_no_verdict():
    with pytest.raises(ModelError, match="three probabilities"):
        run(verdict(Always((5, 0, 0)), "Is the kettle made of steel?", hit(KETTLE)))


@pytest.mark.parametrize(
    ("question", "said", "quotes"),
    [
        ("Does the kettle have a warranty?", True, [KETTLE]),
        ("Does the kettle have a warranty?", False, []),
        ("Is the kettle in stock?", True, []),
        ("Is the kettle in stock?", False, []),
    ],
)
def test_a_bare_yes_or_no_is_cited_only_if_the_checker_agrees(checker, question, said, quotes):
    passages = [(hit(MEALS), 0.1), (hit(f"Free delivery. {KETTLE}"), 0.9)]
    assert [each.quote for each in run(cite_verdict(checker, question, said, passages))] == quotes


@pytest.mark.parametrize(
    ("question", "told", "statement"),
    [
        ("Can I bring my dog?", "", "You can bring your dog."),
        ("am i allowed to tweet", "", "You are allowed to tweet."),
        ("Do I have to tell anyone?", "", "You have to tell someone."),
        ("Can anyone see it?", "", "Anyone see it."),
        ("I'm new, do I need a key", "you're new,", "You need a key."),
        ("I live in Bonn Is there a bus?", "you live in Bonn", "There is a bus."),
        ("Did World War I end in May 1918?", "", "World War I end in May 1918."),
    ],
)
def test_a_yes_or_no_question_becomes_what_yes_would_say(question, told, statement):
    assert affirmed(question) == (told, statement)


@pytest.mark.parametrize(
    ("question", "phrase", "statement"),
    [
        ("Who approves refunds?", "Ana", "Ana approves refunds."),
        ("what's the meal allowance", "45 euros", "The meal allowance is 45 euros."),
        ("How many sick days do I get?", "5", "You get a total of 5 sick days."),
        ("When must I report it?", "today", "You must report it today."),
        ("How large is the bonus?", "900 euros", "The bonus is 900 euros."),
        ("How late can I book?", "2 days ahead", "You can book 2 days ahead."),
        ("meal allowance", "45 euros", "meal allowance? 45 euros."),
    ],
)
def test_a_question_and_its_phrase_become_a_statement(question, phrase, statement):
    assert answered(question, phrase) == statement
