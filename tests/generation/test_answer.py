"""Sentence-length answers: what is quoted for a sentence, and what is left out."""

import numpy as np
import pytest

from rag_opensearch import Answer, Decoding, Hit, Rag
from rag_opensearch.generation.citations import cite
from rag_opensearch.generation.excerpt import around
from rag_opensearch.models.protocols import TokenModel, TokenRules, Traits
from rag_opensearch.types import Retrieved, WeighedPassage

QUESTION = "How long is parental leave?"
LEAVE = "Parental leave lasts 26 weeks after 3 years in the Bergen office."
PAY = "Managers approve the request within 5 days."
TEXT = f"{LEAVE} {PAY} Contractors do not get any paid sick leave."


def hit(text, doc_id="d"):
    return Hit(doc_id, "r", "Handbook", text, 10, 10 + len(text), 5.0, {})


class Reciting(TokenModel):
    """Says one text, word by word, whatever it reads."""

    name, rules = "reciting", TokenRules(start=0, end=0)
    traits = Traits(tasks=frozenset({"sentences"}))

    def __init__(self, text):
        self.words = text.split()

    def prepare(self, prompt):
        return prompt

    def encode(self, inputs):
        return inputs

    def predict(self, queries):
        size = len(self.words) + 1
        return [np.log(np.eye(size)[(len(prefix) + 1) % size] + 1e-9) for _, prefix in queries]

    def text(self, tokens):
        return " ".join(self.words[token - 1] for token in tokens if token)


def written(draft, mode="sequence", **decoding):
    found = Retrieved(QUESTION, [hit(TEXT)], [0.0], relevant=True)
    rag = Rag(generator=Reciting(draft))
    return rag.answer(found, mode=mode, decoding=Decoding(length="sentences", **decoding))


def parts(answer):
    return [
        (answer.text[each.start : each.end], [answer.citations[n].quote for n in each.citations])
        for each in answer.sentences
    ]


INVENTED = "Everyone then gets a free bicycle from the company."


@pytest.mark.parametrize("mode", ["sequence", "token"])
def test_an_invented_or_repeated_sentence_is_left_out_and_offsets_follow(mode):
    answer = written(f"{LEAVE} {INVENTED} {LEAVE} {PAY}", mode)
    assert parts(answer) == [(LEAVE, [LEAVE]), (PAY, [PAY])]
    assert answer.text == f"{LEAVE} {PAY}"
    spans = [answer.text[each.start : each.end] for each in answer.spans]
    assert spans == ([LEAVE, PAY] if mode == "token" else [])


def test_with_nothing_supported_the_source_speaks_unless_abstention_is_off():
    answer = written(INVENTED)
    assert LEAVE in answer.text
    assert answer.text in TEXT
    assert parts(written(INVENTED, abstain=False)) == [(INVENTED, [])]


def test_a_sentence_that_the_length_limit_cut_is_left_out():
    assert written(f"{LEAVE} {PAY}", max_tokens=len(LEAVE.split()) + 4).text == LEAVE


def excerpt(short, *texts):
    passages = [WeighedPassage(hit(text, str(n)), 0.5, 0.5) for n, text in enumerate(texts)]
    citations = cite(QUESTION, short, [(each.hit, 0.5) for each in passages])
    found = Retrieved(QUESTION, [each.hit for each in passages], [np.log(0.5)] * len(texts))
    phrase = Answer(short, False, None, 1.0, citations, passages=passages)
    return around(found, phrase, None, always=True, is_unsure=False)


@pytest.mark.parametrize(
    "kept",
    [
        ["Parental leave lasts 26 weeks.", "It is paid in full."],
        ["We offer time off to new parents.", "It lasts 26 weeks."],
        ["Parental leave needs a form.", "The whole period is 26 weeks."],
    ],
)
def test_an_excerpt_keeps_what_its_quote_needs_and_no_other_topic(kept):
    answer = excerpt("26 weeks", f"Lunch is at noon. {' '.join(kept)} Parking is free. It is full.")
    assert parts(answer) == [(" ".join(kept), [" ".join(kept)])]


def test_an_excerpt_says_a_fact_once_but_draws_a_list_from_each_passage():
    first, second = "Mothers get 26 weeks.", "Fathers get 12 weeks."
    assert excerpt("26 weeks", first, "It is 26 weeks.").text == first
    assert excerpt("26 weeks and 12 weeks", first, second).text == f"{first} […] {second}"


def test_an_excerpt_never_gives_a_pronoun_another_antecedent():
    kept = "The treasurer was in charge. He was fired. He set it at 26 weeks."
    assert excerpt("26 weeks", f"The auditor resigned. {kept}").text == kept
    whole = f"The auditor took long parental leave. {kept}"
    assert excerpt("26 weeks", whole).text == whole
