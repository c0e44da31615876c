"""Which sentence is quoted for an answer, and when none is."""

import pytest

from rag_opensearch import Hit
from rag_opensearch.generation.citations import cite


def hit(text, doc_id="d", start=0, title=""):
    return Hit(doc_id, "r1", title, text, start, start + len(text), 0.0, {})


def quotes(answer, *texts, question="What is it?"):
    passages = [(hit(text), 1 / len(texts)) for text in texts]
    return [citation.quote for citation in cite(question, answer, passages)]


def test_offsets_are_code_points_of_the_whole_document():
    document = "😀 Before. Café rules 😀 apply.\r\nLeave lasts 20 weeks. After."
    (citation,) = cite("How long?", "20 weeks", [(hit(document[10:], start=10), 0.9)])
    assert document[citation.start : citation.end] == citation.quote == "Leave lasts 20 weeks."
    assert (citation.doc_id, citation.revision, citation.posterior) == ("d", "r1", 0.9)


def test_of_two_sentences_with_the_answer_the_one_on_the_question_is_quoted():
    text = "Receipts are due in 30 days. Work abroad is limited to 30 days."
    found = quotes("30 days", text, question="How long may I work abroad?")
    assert found == ["Work abroad is limited to 30 days."]


def test_the_passage_that_says_it_is_cited_even_if_another_was_used():
    passages = [(hit("Leave is generous.", "used"), 0.99), (hit("It is 20 weeks.", "says"), 0.01)]
    assert [citation.doc_id for citation in cite("How long?", "20 weeks", passages)] == ["says"]


def test_citations_follow_the_posterior_and_leave_out_an_unused_passage():
    weights = {"second": 0.3, "first": 0.69, "unused": 0.01}
    passages = [(hit("It is 20 weeks.", name), weight) for name, weight in weights.items()]
    assert [c.doc_id for c in cite("How long?", "20 weeks", passages)] == ["first", "second"]


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        ("wilhelm rontgen", "It went to Wilhelm Röntgen."),
        ("9000 euros", "The bonus is 9,000 euros."),
        ("1901 - 1902", "It ran 1901\N{EN DASH}1902."),
        ("東京", "首都は東京です。"),
        ("दिल्ली", "राजधानी दिल्ली है।"),
        ("approval of the director", "It needs the written approval of a finance director."),
        ("five weeks", "It lasts 5 weeks."),
        ("20%", "It rose by 20 percent."),
        ("May 4", "It opens on May 4th."),
        ("The Who", "It was sung by The Who."),
    ],
)
def test_spelling_and_word_order_do_not_hide_support(answer, text):
    assert quotes(answer, text) == [text]


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        ("Paris", "The office is in Lyon."),
        ("5", "The rate is 2.5 per cent, or 15 a year."),
        ("art", "The party starts at noon."),
        ("12 weeks of paid leave", "There are 20 weeks of paid leave."),
        ("twelve weeks of paid leave", "There are twenty weeks of paid leave."),
        ("20 days", "Leave lasts 20 weeks. Notice is three days."),
        ("Anna Smith", "Anna Jones leads it. Bob Smith helps."),
        ("Austria", "It is made in Australia."),
        ("not allowed on site", "Dogs are allowed on site."),
        ("contractors are eligible", "Contractors are not eligible."),
        ("20 degrees", "Keep at -20 degrees."),
        ("$150", "The limit is £150."),
        ("20%", "There are 20 staff."),
        ("C#", "It is in C++."),
        ("4", "The password is Tr0ub4dor."),
        ("Bob reports to Alice", "Alice reports to Bob."),
        ("March 5, 2020", "It opened on March 5, 1999. It closed in 2020."),
        ("20 days", "Leave is 20 weeks after three days."),
        ("", "Anything at all."),
        ("...", "Anything at all..."),
        ("yes", "Nothing here bears on the matter."),
    ],
)
def test_an_answer_that_the_passage_does_not_give_has_no_citation(answer, text):
    assert quotes(answer, text) == []


def test_a_list_drawn_from_two_passages_cites_both():
    texts = "Bergen has an office.", "Another is in Tromsø."
    assert quotes("Bergen and Tromsø", *texts) == list(texts)


@pytest.mark.parametrize("said", ["No.", "yes", "True"])
def test_the_word_yes_or_no_in_a_passage_is_no_verdict(said):
    assert quotes(said, "Yes, it is true that no dogs may come.", question="Is it raining?") == []


def test_an_answer_that_is_the_title_quotes_the_sentence_on_the_question():
    passage = hit("It is old. It rises in the Black Forest.", title="Danube")
    (citation,) = cite("Which river rises in the Black Forest?", "Danube", [(passage, 1.0)])
    assert citation.quote == "It rises in the Black Forest."
