"""A nested question is answered step by step, and every step keeps the asker and the filter."""

import pytest

from rag_opensearch import Decoding, Principal, RagError
from rag_opensearch.generation.chains import is_nested
from tests.support.harder import staff_and_hr

STAFF, HR = Principal("s", ["staff"]), Principal("h", ["staff", "hr"])
RIVER = "Which river flows through the town where Ilse Marwick was born?"
DEEPER = "Which river flows through the town where the designer of Heron was born?"
TEXTS = {
    "heron": "The designer of Heron is Ilse Marwick.",
    "hr-born": "Ilse Marwick was born in the town of Kelso.",
    "kelso": "The river Tweed flows through Kelso.",
    "perth": "The river Tay flows through the town of Perth.",
    "ruiz": "Ana Ruiz was born in the town of Moffat.",
}


@pytest.fixture(scope="module")
def rag(opensearch_url):
    yield from staff_and_hr(opensearch_url, TEXTS)


def searched(rag, question, who, decoding=None, **options):
    searches, found = [], rag.retrieve(question, who, **options)
    return rag.answer(found, decoding=decoding, on_search=searches.append), searches


@pytest.mark.parametrize(
    ("question", "links"), [(RIVER, ["hr-born"]), (DEEPER, ["hr-born", "heron"])]
)
def test_each_link_is_searched_for_reported_and_cited(rag, question, links):
    answer, searches = searched(rag, question, HR)
    assert "Tweed" in answer.text
    assert (answer.rewritten, answer.hops) == ("Which river flows through Kelso?", len(links) + 1)
    assert [each.quote for each in answer.citations] == [TEXTS[name] for name in ["kelso", *links]]
    assert [each.hits[0].doc_id for each in searches] == [*links[::-1], "kelso"]


@pytest.mark.parametrize("question", [RIVER, DEEPER])
def test_a_forbidden_link_is_as_one_that_is_filtered_out(rag, question):
    without = {"bool": {"must_not": {"term": {"doc_id": "hr-born"}}}}
    forbidden, absent = searched(rag, question, STAFF), searched(rag, question, HR, filter=without)
    for answer, searches in forbidden, absent:
        assert answer.abstained
        assert "hr-born" not in {hit.doc_id for each in searches for hit in each.hits}
    assert [each.question for each in forbidden[1]] == [each.question for each in absent[1]]


def test_another_things_answer_is_not_given_once_the_thing_is_known(rag):
    assert rag.ask("Which river flows through the town where Ana Ruiz was born?", HR).abstained


@pytest.mark.parametrize(("most", "searches"), [(1, 0), (2, 2), (3, 3), (8, 3)])
def test_the_hops_are_limited(rag, most, searches):
    assert len(searched(rag, DEEPER, HR, Decoding(max_hops=most))[1]) == searches


@pytest.mark.parametrize("most", [0, 9, True, "2"])
def test_a_bad_limit_is_refused(most):
    with pytest.raises(RagError, match="number of hops"):
        Decoding(max_hops=most)


def test_a_question_that_was_answered_is_not_split_at_a_mere_phrase(rag):
    answer, searches = searched(rag, "Which river flows through the town of Perth?", HR)
    assert ("Tay" in answer.text, searches) == (True, [])


@pytest.mark.parametrize(
    "question",
    [
        "Who is the designer of Heron?",
        "What is the name of the town where Ilse Marwick was born?",
        "Which city is the capital of Peru?",
        "What is the drug that treats Lyme disease?",
        "How do I reset the laptop that IT gave me?",
        "Can I use the card that Visa sent?",
        "Who tunes it, and what is the use of Auto Scan?",
        "Who sees the channels that are found and When are they sorted?",
        "the town where " * 130,
    ],
)
def test_a_plain_question_is_left_whole(question):
    assert not is_nested(question)
