"""The Python interface on a real node with real models."""

import math
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from enum import Enum

import pytest

from rag_opensearch import (
    Acl,
    Chunking,
    Decoding,
    Document,
    Hit,
    Principal,
    Rag,
    RagError,
    read_documents,
)
from rag_opensearch.calibration import DEFAULT_CALIBRATION
from rag_opensearch.cli.demo import HANDBOOK
from rag_opensearch.types import Retrieved

SMALL = "google/flan-t5-small"
MODES = ["sequence", "token"]
READ_ALL = Decoding(prior_mass=1, stop_early=False)
LEAVE = "How long is parental leave?"
STAFF, HR, NOBODY = Principal("s", ["staff"]), Principal("h", ["staff", "hr"]), Principal("n")


def document(name, text, *groups, **fields):
    return Document(name, text, acl=Acl(allow=[f"group:{group}" for group in groups]), **fields)


DOCUMENTS = {
    each.id: each
    for each in [
        document(
            "leave",
            "Café folk 😀 get 25 days of holiday.\r\n\r\nParental leave lasts 26 weeks. Ask early.",
            "staff",
            "one",
            title="Leave",
            metadata={"year": 2026},
        ),
        document("lunch", "The canteen serves lunch from noon until two.", "staff"),
        document("parking", "The car park has 40 spaces and closes at midnight.", "staff"),
        document("bonus", "The signing bonus for an engineer is 9,000 euros.", "hr"),
        document("review", "Salaries are reviewed each April.", "hr"),
        document("north", "The annual retreat is held in Bergen.", "planners"),
        document("south", "The annual retreat is held in Lisbon.", "planners"),
    ]
}


@pytest.fixture(scope="module")
def rag(opensearch_url):
    with Rag(f"test-{uuid.uuid4().hex[:12]}", url=opensearch_url, generator=SMALL) as rag:
        rag.ingest(DOCUMENTS.values())
        yield rag
        rag.drop()


def untimed(answer):
    return replace(answer, timings={})


def gist(answer):
    shown = [passage.hit.doc_id for passage in answer.passages]
    return answer.text, answer.reason, [c.quote for c in answer.citations], shown


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"retrieval": "dense"},
        {"retrieval": "bm25"},
        {"decoding": Decoding(beams=3)},
        {"decoding": Decoding(rescoring="fast", prior_mass=1, stop_early=False)},
    ],
)
def test_an_answer_quotes_its_source_at_exact_offsets(rag, mode, options):
    answer = rag.ask(LEAVE, STAFF, mode=mode, **options)
    assert (answer.text, answer.abstained, answer.reason) == ("26 weeks", False, None)
    (citation,) = answer.citations
    assert citation.quote == "Parental leave lasts 26 weeks."
    assert DOCUMENTS[citation.doc_id].text[citation.start : citation.end] == citation.quote
    assert citation.revision == answer.passages[0].hit.revision
    assert 0.5 < citation.posterior <= 1
    assert 0.3 < answer.confidence <= 1
    assert sum(passage.prior for passage in answer.passages) == pytest.approx(1)
    unread = sum(passage.prior for passage in answer.passages if passage.posterior is None)
    assert answer.unread_mass == pytest.approx(unread)
    assert {"search", "rerank", "generate", "total"} <= answer.timings.keys()


@pytest.mark.parametrize("mode", MODES)
def test_a_disagreement_shows_and_caps_confidence_though_one_passage_settles_it(rag, mode):
    found = rag.retrieve("Where is the annual retreat held?", Principal("p", ["planners"]), k=2)
    sure = replace(DEFAULT_CALIBRATION, generator=SMALL, bias=50.0)
    found = replace(found, log_prior=[math.log(0.8), math.log(0.2)], calibrations=(sure,))
    answer = rag.answer(found, mode=mode)
    [other] = answer.alternatives
    assert answer.passages[1].posterior is None
    assert {answer.text, other.text} == {"Bergen", "Lisbon"}
    assert other.text in other.citations[0].quote
    assert answer.confidence == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize("mode", MODES)
def test_when_passages_disagree_the_other_answer_is_an_alternative(rag, mode):
    who = Principal("p", ["planners"])
    short = replace(READ_ALL, length="short")
    answer = rag.ask("Where is the annual retreat held?", who, mode=mode, decoding=short)
    assert {answer.text, answer.alternatives[0].text} == {"Bergen", "Lisbon"}
    assert answer.text in answer.citations[0].quote
    other = answer.alternatives[0]
    assert other.text in other.citations[0].quote
    assert other.citations[0].doc_id != answer.citations[0].doc_id
    assert answer.probability + other.probability <= 1


def test_rag_token_names_the_source_of_each_span(rag):
    answer = rag.ask(LEAVE, HR, mode="token", decoding=READ_ALL)
    (span,) = answer.spans
    assert answer.text[span.start : span.end] == "26 weeks"
    assert answer.passages[span.passage].hit.doc_id == "leave"


@pytest.mark.parametrize("mode", MODES)
def test_nonsense_an_absent_fact_and_a_forbidden_one_get_the_same_abstention(rag, mode):
    bonus = "How large is the signing bonus?"
    assert rag.ask(bonus, HR, mode=mode).text == "9,000 euros"
    asked = [
        (bonus, STAFF),
        ("What is the capital of France?", STAFF),
        ("blorp zzt quux?", STAFF),
        (LEAVE, NOBODY),
    ]
    first, *others = (untimed(rag.ask(question, who, mode=mode)) for question, who in asked)
    assert (first.text, first.abstained, first.confidence) == (None, True, 0)
    assert first.citations == first.alternatives == first.passages == []
    assert all(other == first for other in others)


def test_with_nothing_visible_there_is_no_answer_even_when_told_not_to_abstain(rag):
    assert rag.ask(LEAVE, NOBODY, decoding=Decoding(abstain=False)).abstained


@pytest.mark.parametrize("retrieval", ["hybrid", "dense", "bm25"])
def test_a_search_gives_visible_passages_in_order_of_score(rag, retrieval):
    hits = rag.search("parental leave and signing bonus", STAFF, retrieval=retrieval)
    assert hits[0].doc_id == "leave"
    assert len(hits) == (1 if retrieval == "bm25" else 3)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert all(DOCUMENTS[hit.doc_id].text[hit.start : hit.end] == hit.text for hit in hits)


def test_a_filter_narrows_what_an_answer_may_use(rag):
    assert rag.ask(LEAVE, STAFF, filter={"term": {"metadata.year": 2026}}).text == "26 weeks"
    assert rag.ask(LEAVE, STAFF, filter={"term": {"metadata.year": 2025}}).abstained


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("decoding", [None, READ_ALL])
def test_users_who_see_0_1_3_and_5_passages_get_the_same_in_a_batch_as_alone(rag, mode, decoding):
    readers = [NOBODY, Principal("o", ["one"]), STAFF, HR] * 3
    questions = [LEAVE] * 4 + ["When is lunch?"] * 4 + ["How large is the signing bonus?"] * 4
    options = {"mode": mode, "decoding": decoding}
    alone = [rag.ask(*asked, **options) for asked in zip(questions, readers, strict=True)]
    batch = rag.ask_many(questions, readers, **options)
    assert [len(answer.passages) for answer in batch[:4]] == [0, 1, 3, 5]
    assert list(map(gist, batch)) == list(map(gist, alone))
    assert [a.confidence for a in batch] == pytest.approx([a.confidence for a in alone], abs=0.02)


def test_threads_that_share_one_rag_get_only_their_own_answers(rag, opensearch_url):
    asked = [("How large is the signing bonus?", who) for who in (HR, STAFF)] + [(LEAVE, STAFF)]
    expected = [untimed(rag.ask(*each)) for each in asked]
    with Rag(rag.index, url=opensearch_url, generator=SMALL) as cold, ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda each: untimed(cold.ask(*each)), asked * 6))
    assert answers == expected * 6


def test_a_revocation_a_replacement_and_a_delete_hold_for_the_next_answer(rag):
    who, question = Principal("t", ["temporary"]), "What is the door code?"
    rag.ingest([document("door", "The door code is 4821.", "temporary")])
    assert rag.ask(question, who).text == "4821"
    rag.set_acl("door", Acl(allow=["group:temporary"], deny=["user:t"]))
    assert rag.ask(question, who).abstained
    assert "deny" in rag.explain("door", who).reason
    rag.ingest([document("door", "The door code is 7350.", "temporary")])
    assert rag.ask(question, who).text == "7350"
    assert rag.delete("door")
    assert rag.ask(question, who).abstained


@pytest.mark.parametrize("retrieval", ["hybrid", "dense", "bm25"])
def test_without_a_reranker_the_prior_comes_from_the_search(rag, opensearch_url, retrieval):
    plain = Rag(rag.index, url=opensearch_url, reranker="none")
    retrieved = plain.retrieve(LEAVE, HR, retrieval=retrieval)
    assert "rerank" not in retrieved.timings
    answer = rag.answer(retrieved)
    assert answer.text == "26 weeks"
    assert answer.passages[0].prior > 0.6


def test_without_a_reranker_a_passage_must_touch_the_question_to_be_cited(rag):
    text = "Anna Berg is the head of finance."
    unjudged = Retrieved(
        "Who painted this picture?", [Hit("d", "r", "", text, 0, 33, 0, {})], [0.0]
    )
    assert rag.answer(replace(unjudged, relevant=True)).text == "Anna Berg"
    assert rag.answer(unjudged).abstained


@pytest.mark.parametrize("mode", MODES)
def test_a_passage_left_unread_is_read_after_all_if_it_alone_says_the_answer(rag, mode):
    texts = ["Marie was born and raised in France.", "Marie is French.", "Lunch is at noon."]
    hits = [Hit(str(n), "r", "", text, 0, len(text), 0, {}) for n, text in enumerate(texts)]
    log_prior = list(map(math.log, [0.97, 0.02, 0.01]))
    retrieved = Retrieved("What is the nationality of Marie?", hits, log_prior, relevant=True)
    answer = rag.answer(retrieved, mode=mode)
    assert (answer.text, answer.citations[0].quote) == ("French", "Marie is French.")
    assert answer.unread_mass == pytest.approx(0.01)


def test_another_encoder_of_the_same_dimension_is_refused_and_the_own_one_found(
    opensearch_url, index_name
):
    other = "sentence-transformers/all-MiniLM-L6-v2"
    Rag(index_name, url=opensearch_url, encoder=other).ingest([DOCUMENTS["lunch"]])
    wrong = Rag(index_name, url=opensearch_url, encoder="intfloat/e5-small-v2")
    for call in (lambda: wrong.search("lunch", STAFF), lambda: wrong.ingest([DOCUMENTS["leave"]])):
        with pytest.raises(RagError, match=r"all-MiniLM-L6-v2.*e5-small-v2"):
            call()
    hits = Rag(index_name, url=opensearch_url).search("food", STAFF, retrieval="dense")
    assert [hit.doc_id for hit in hits] == ["lunch"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda rag: rag.ask(" \n", STAFF), "empty"),
        (lambda rag: rag.ask("x" * 2001, STAFF), "limit is 2,000"),
        (lambda rag: rag.ask(None, STAFF), "must be text"),
        (lambda rag: rag.ask("\ud800", STAFF), "broken Unicode"),
        (lambda rag: rag.ask(LEAVE, None), "needs a Principal"),
        (lambda rag: rag.ask(LEAVE, [STAFF]), "needs a Principal"),
        (lambda rag: rag.search(LEAVE, "s"), "needs a Principal"),
        (lambda rag: rag.ask(LEAVE, STAFF, k=0), "k must be"),
        (lambda rag: rag.ask(LEAVE, STAFF, mode="tokens"), "sequence, token"),
        (lambda rag: rag.ask(LEAVE, STAFF, mode="no-retrieval"), "sequence, token"),
        (lambda rag: rag.ask(LEAVE, STAFF, decoding={"beams": 2}), "must be a Decoding"),
        (lambda rag: rag.search(LEAVE, STAFF, retrieval=""), "hybrid, dense, bm25"),
        (lambda rag: rag.search(LEAVE, STAFF, filter={"script": {}}), "script"),
        (
            lambda rag: rag.search(
                LEAVE, STAFF, filter={"wildcard": {"metadata.x": "*a" + "?" * 30}}
            ),
            "too complex",
        ),
        (lambda rag: rag.answer(LEAVE), "call `ask`"),
        (lambda rag: rag.ingest([], progress=True), "must be a function"),
        (lambda _: read_documents([None]), "list of file and folder paths"),
        (lambda rag: rag.ask_many(LEAVE, STAFF), "list of questions"),
        (lambda rag: rag.ask_many([LEAVE], [STAFF, HR]), "one for each"),
        (lambda rag: rag.ask_many([LEAVE], "someone"), "needs a Principal"),
        (lambda rag: rag.ingest(DOCUMENTS["leave"]), "iterable"),
        (lambda rag: rag.ingest([Document("bare", "No ACL.")]), "ACL"),
        (lambda _: Principal("u", groups="hr"), "list of names"),
        (lambda _: Acl(allow=["hr"]), "group:NAME"),
        (lambda _: Acl(public="false"), "true or false"),
        (lambda _: Decoding(prior_mass=0), "prior mass"),
        (lambda _: Chunking("pages"), "sentences, words"),
        (lambda _: Rag(profile="fastest"), "fast, default, accurate"),
        (lambda _: Rag(models="/absent"), "`export` or `train`"),
    ],
)
def test_bad_input_gives_an_error_that_names_the_cause(rag, call, cause):
    with pytest.raises(RagError, match=cause):
        call(rag)


def test_a_group_given_as_a_string_enum_is_still_denied(rag):
    contractors = Enum("Group", {"CONTRACTORS": "contractors"}, type=str).CONTRACTORS
    acl = Acl(allow=["group:site"], deny=["group:contractors"])
    rag.ingest([Document("gate", "The gate opens at six.", acl=acl)])
    assert len(rag.search("gate", Principal("c", ["site"]))) == 1
    assert rag.search("gate", Principal("c", ["site", contractors])) == []


def test_a_misspelt_argument_is_an_error_and_never_an_unfiltered_search(rag):
    with pytest.raises(TypeError, match="group"):
        Principal("u", group=["hr"])
    with pytest.raises(TypeError, match="filters"):
        rag.search(LEAVE, STAFF, filters={"match_none": {}})


def test_answering_loads_no_torch(rag, opensearch_url):
    program = f"""
import sys
from rag_opensearch import Principal, Rag
rag = Rag({rag.index!r}, url={opensearch_url!r}, generator={SMALL!r})
print(rag.ask({LEAVE!r}, Principal("s", ["staff"])).text)
print([name for name in ("torch", "transformers", "optimum") if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("26 weeks\n[]\n", "")


@pytest.mark.parametrize("retrieval", ["hybrid", "dense", "bm25"])
def test_a_fact_is_found_after_other_topics_in_its_passage(opensearch_url, index_name, retrieval):
    text = "\n\n".join(page.text for page in read_documents([HANDBOOK]))
    with Rag(index_name, url=opensearch_url, generator=SMALL) as rag:
        rag.ingest([document("all", text, "staff", title="Handbook")])
        answer = rag.ask("At what wind does field work stop?", STAFF, retrieval=retrieval)
    (citation,) = answer.citations
    assert "25 knots" in answer.text
    assert text[citation.start : citation.end] == "Field work stops when the wind exceeds 25 knots."
