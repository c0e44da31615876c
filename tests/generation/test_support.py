"""Which written sentences the default checker and the rules let by, and what is quoted for them."""

import pytest

from rag_opensearch import Hit, Rag
from rag_opensearch.errors import ModelError, UnsuitedGeneratorError
from rag_opensearch.generation.support import supported
from rag_opensearch.models import Checker
from rag_opensearch.models.batching import run

PARENTAL, PAID = "Parental leave lasts 26 weeks.", "It is paid in full."
SICK = "Sick leave is limited to 10 days a year."
CONTRACTORS = "Contractors do not get paid sick leave."
LEAVE = f"{PARENTAL} {PAID} {SICK} Managers approve a request within 5 days. {CONTRACTORS}"
HOME = "You may work from home on up to three days a week."
ABROAD = "Working from another country needs written approval and is limited to 30 days a year."
SABBATICAL = "Staff may take a sabbatical. Ten years of service are required first."
FLIGHT = "You may book business class if the flight is longer than seven hours."
MEALS = "Meals on a trip are repaid up to 45 euros a day."
ADVICE = "We encourage you to book two weeks ahead. Late claims may be rejected."
BONUS = "The signing bonus for a senior engineer is 9,000 euros."
TUITION = "Employees who have worked here for 12 months are eligible for tuition support."
BADGE = "If you lose your badge, report it to the security desk at once."
WHO = "Maria Lopez approves travel. Ken Adams approves training. Write to travel@example.com."
DATES = "Enrolment ends on 12 December 2025. Delivery takes 3 to 5 days."
JAVA = "Gateway 2.1 requires Java 8. Gateway 2.10 requires Java 17."
LOG_IN = "To claim expenses:\n\n1. Log in to [Concur](https://concur.example)."
STEPS = f"{LOG_IN}\n2. Attach a receipt for each expense over $75.\n3. Submit the voucher."
AGENCIES = "Partners may include:\n\n- Federal agencies"
PARTNERS = f"{AGENCIES}\n- Vendors\n\nThis does not include:\n\n- The general public"
PARIS = "| Paris | 180 | 55 |"
LIMITS = f"| City | Hotel | Meals |\n|---|---|---|\n| Berlin | 120 | 40 |\n{PARIS}"
PLANS = "| Feature | Basic | Pro |\n|---|---|---|\n| Export | No | Yes |\n| Search | Yes | Yes |"
FORM = "Payment: ☐ Cheque ☒ Bank transfer"


class Always(Checker):
    def __init__(self, reply=(1, 0, 0), reads_all=True):
        self.reply, self.reads_all, self.asked = reply, reads_all, 0

    def check(self, claim, passages):
        self.asked += 1
        if isinstance(self.reply, Exception):
            raise self.reply
        return [self.reply] * len(passages)

    def fits(self, claim, passage):
        return self.reads_all


@pytest.fixture(scope="module")
def checker():
    return Rag().handle.models.checker()


def hit(text, doc_id="d"):
    return Hit(doc_id, "r", "Handbook", text, 7, 7 + len(text), 1.0, {})


def quoted(checker, said, text, question="", before=""):
    found = run(supported(checker, question, said, [(hit(text), 1.0)], before))
    assert all(each.quote == text[each.start - 7 : each.end - 7] for each in found)
    return [each.quote for each in found]


@pytest.mark.parametrize(
    ("said", "text", "quotes"),
    [
        ("Also, you get 26 weeks of parental leave.", LEAVE, [PARENTAL]),
        ("Parental leave is 26 weeks long and fully paid.", LEAVE, [f"{PARENTAL} {PAID}"]),
        ("Paid sick leave is not available to contractors.", LEAVE, [CONTRACTORS]),
        ("Meals are reimbursed up to €45 per day.", MEALS, [MEALS]),
        ("Business class is allowed on flights of more than seven hours.", FLIGHT, [FLIGHT]),
        ("You can take a sabbatical after 10 years of service.", SABBATICAL, [SABBATICAL]),
        ("Senior engineers receive a signing bonus of 9,000 euros.", BONUS, [BONUS]),
        ("Sign in to Concur.", STEPS, [LOG_IN]),
        ("A hotel in Paris is 180.", LIMITS, [PARIS]),
        ("Export is not available in Basic.", PLANS, ["| Export | No | Yes |"]),
        ("The payment is by bank transfer.", FORM, [FORM]),
        ("Sick leave is capped at 10 days a year.", f'"{PARENTAL} {SICK} {PAID}"', [SICK]),
    ],
)
def test_a_sentence_in_other_words_is_cited_to_the_least_that_supports_it(
    checker, said, text, quotes
):
    assert quoted(checker, said, text) == quotes


@pytest.mark.parametrize(
    ("said", "text"),
    [
        ("Parental leave lasts 28 weeks.", LEAVE),
        ("Parental leave lasts 26 months.", LEAVE),
        (
            "Parental leave is limited to 10 days a year.",
            f"Parental leave is limited to 90 days a year. {SICK}",
        ),
        ("Managers get 10 days, interns 30 days.", "Managers get 30 days, interns 10 days."),
        ("The hotel limit in Paris is 120.", LIMITS),
        ("The hotel limit in Paris is 55.", LIMITS),
        ("Gateway 2.1 requires Java 17.", JAVA),
        ("Enrolment ends on 21 December 2025.", DATES),
        ("Meals on a trip are repaid up to $45 a day.", MEALS),
        ("Meals on a trip are repaid at 45 euros a day.", MEALS),
        ("Delivery takes 3 days.", DATES),
        ("Travel is approved by Ken Adams.", WHO),
        ("Write to training@example.com.", WHO),
        ("Log in to Workday.", STEPS),
        ("Contractors get paid sick leave.", LEAVE),
        ("Managers do not approve a request within 5 days.", LEAVE),
        ("You must book two weeks ahead.", ADVICE),
        ("Late claims will be rejected.", ADVICE),
        ("Staff may take a sabbatical.", SABBATICAL),
        ("You may book business class for your flight.", FLIGHT),
        ("You can work from another country.", ABROAD),
        ("Change your time to 2 hours.", "For example:\n\n1. Change your time to 2 hours."),
        ("Staff get a laptop.", "Staff get a laptop after 6 months."),
        ("Staff can join the pension plan.", "Full-time staff can join the pension plan."),
        ("Taxis are repaid.", "Taxis are repaid. This applies only after 10 pm."),
        ("You may take leave.", "You may take leave if:\n\n- you are ill\n- a relative has died"),
        ("Share your password.", "Never do the following:\n\n- Share your password."),
        ("Run `make uninstall` to set up.", "Run `make install` to set up."),
        ("Employees are eligible for tuition support.", TUITION),
        ("Parental leave lasts 26 weeks, and unused time expires next spring.", LEAVE),
    ],
)
def test_the_rules_stop_a_near_miss_whatever_the_checker_says(said, text):
    assert quoted(Always(), said, text) == []


@pytest.mark.parametrize(
    ("said", "text"),
    [
        ("A senior engineer earns 9,000 euros.", BONUS),
        ("The salary of a senior engineer is 9,000 euros.", BONUS),
        ("Parental leave lasts 26 weeks and can be extended.", LEAVE),
        ("Sick leave is paid in full.", LEAVE),
        ("Sick leave lasts 26 weeks.", LEAVE),
        ("The payment is by cheque.", FORM),
        ("Managers reject a request within 5 days.", LEAVE),
        ("Submit the voucher to your manager.", STEPS),
        ("The Basic plan has export.", PLANS),
        ("Gäste dürfen Hunde mitbringen.", "Gäste dürfen keine Hunde mitbringen."),
        ("Globex acquired Initech in 2019.", "Initech acquired Globex in 2019."),
        ("Contractors get parental leave.", "All except contractors get parental leave."),
    ],
)
def test_the_checker_stops_another_meaning(checker, said, text):
    assert quoted(checker, said, text) == []


@pytest.mark.parametrize(
    ("question", "said", "text", "is_kept"),
    [
        (
            "Can I work from home two days a week?",
            "Two days a week from home is allowed.",
            HOME,
            True,
        ),
        ("My flight is nine hours. Which class?", "You may book business class.", FLIGHT, True),
        ("My flight is five hours. Which class?", "You may book business class.", FLIGHT, False),
        ("I lost my badge. What now?", "Report it to the security desk at once.", BADGE, True),
        ("Where do visitors go?", "Report to the security desk at once.", BADGE, False),
        ("How long is parental leave?", "26 weeks.", LEAVE, True),
        ("How long is sick leave?", "26 weeks.", LEAVE, False),
        ("How do I claim expenses?", "To claim expenses, follow these steps:", STEPS, True),
        ("How do I order a laptop?", "To order a laptop, follow these steps:", STEPS, False),
    ],
)
def test_a_sentence_is_read_with_the_question(checker, question, said, text, is_kept):
    assert bool(quoted(checker, said, text, question)) is is_kept


@pytest.mark.parametrize(
    ("before", "said", "text", "quotes"),
    [
        (PARENTAL, PAID, LEAVE, [f"{PARENTAL} {PAID}"]),
        ("Sick leave lasts up to 10 days.", PAID, LEAVE, []),
        ("Partners can be:\n- Vendors\n", "Federal agencies", PARTNERS, [AGENCIES]),
        ("Partners may include:\n- Vendors\n", "The general public", PARTNERS, []),
    ],
)
def test_a_pronoun_or_an_item_is_read_with_the_answer_so_far(checker, before, said, text, quotes):
    assert quoted(checker, said, text, before=before) == quotes


def test_a_comparison_is_cited_to_both_passages(checker):
    said = "Parental leave lasts 26 weeks, while sick leave is capped at 10 days a year."
    found = run(supported(checker, "", said, [(hit(PARENTAL, "a"), 0.7), (hit(SICK, "b"), 0.3)]))
    assert [(e.doc_id, e.quote, e.posterior) for e in found] == [
        ("a", PARENTAL, 0.7),
        ("b", SICK, 0.3),
    ]


@pytest.mark.parametrize(("hinted", "cited"), [((), "a"), ((1,), "b"), ((2, 9), "a")])
def test_the_models_own_mark_only_chooses_among_passages_that_support(hinted, cited):
    passages = [(hit(SICK, "a"), 0.5), (hit(SICK, "b"), 0.3), (hit(PARENTAL, "c"), 0.2)]
    assert [e.doc_id for e in run(supported(None, "", SICK, passages, hinted=hinted))] == [cited]


@pytest.mark.parametrize("text", [SICK, SABBATICAL, "Gäste dürfen keine Hunde mitbringen."])
def test_the_sources_own_words_need_no_model(text):
    checker = Always((0, 1, 0))
    assert (quoted(checker, text, f"{PARENTAL} {text}"), checker.asked) == ([text], 0)


@pytest.mark.parametrize(
    "unable", [None, Always(UnsuitedGeneratorError("No labels.")), Always(reads_all=False)]
)
def test_with_no_checker_that_can_judge_only_the_sources_own_words_pass(unable):
    assert quoted(unable, PARENTAL, LEAVE) == [PARENTAL]
    assert quoted(unable, "Parental leave is 26 weeks.", LEAVE) == []


def test_a_command_is_the_sources_own_only_as_a_whole_line():
    code = "```\ncd app\nmake install --dry-run\n```"
    assert quoted(None, "make install --dry-run", code) == [code]
    assert quoted(None, "make install", code) == []


def test_a_restated_question_is_not_pieced_together_from_two_places():
    text = "You may tweet about events. Lunch is at noon. Talk about your project's public parts."
    said, question = "You may tweet about your project.", "May I tweet about my project?"
    unsure = Always((0.9, 0, 0.1))
    assert quoted(unsure, said, text)
    assert not quoted(unsure, said, text, question)


def test_a_broken_checker_is_an_error():
    with pytest.raises(ModelError, match="three probabilities"):
        quoted(Always((1, 1, 1)), "Parental leave is 26 weeks.", LEAVE)


@pytest.mark.parametrize(("said", "text"), [("", LEAVE), ("...", LEAVE), (PAID, "")])
def test_nothing_supports_nothing(said, text):
    assert quoted(Always(), said, text) == []
