"""What is made of an endpoint's replies."""

import asyncio
import json
import math
from dataclasses import replace

import pytest

from rag_opensearch import Decoding, Turn
from rag_opensearch.calibration import SIGNALS, Calibration
from rag_opensearch.errors import EndpointError, InputError
from rag_opensearch.generation.questions import standalone
from rag_opensearch.models.openai.replies import Reply
from tests.support.endpoint import (
    LEAVE,
    TWELVE,
    TWENTY,
    by_passage,
    completion,
    mocked,
    passages,
    rag_at,
    read,
)
from tests.support.tls_proxy import serving

ALSO_TWELVE = "All parents get 12 weeks of leave."
DISAGREEING = passages((TWENTY, 0.6), (TWELVE, 0.3), (ALSO_TWELVE, 0.1))
EXACT = Decoding(prior_mass=1, stop_early=False, length="short")


def replies(logprobs):
    return by_passage(
        {
            TWENTY: completion({"20": 0.4}, {" weeks": 0.5}, logprobs=logprobs),
            TWELVE: completion({"12": 0.9}, " weeks", logprobs=logprobs),
            ALSO_TWELVE: completion("1", {"2 Weeks.": 0.5}, logprobs=logprobs),
        }
    )


def test_each_passage_counts_by_its_prior_times_its_replys_probability():
    with mocked(replies(True)) as mock:
        answer = rag_at(mock.url).answer(DISAGREEING, decoding=EXACT)
    assert (answer.text, answer.method) == ("12 weeks", "sequence")
    assert answer.probability == pytest.approx(0.3 * 0.9 + 0.1 * 0.5)
    assert [each.quote for each in answer.citations] == [TWELVE, ALSO_TWELVE]
    (other,) = answer.alternatives
    assert (other.text, other.probability) == ("20 weeks", pytest.approx(0.6 * 0.4 * 0.5))
    assert (len(mock.trials), len(mock.requests), len(mock.checks)) == (2, 3, 1)
    standard = {"model", "messages", "temperature", "max_tokens", "logprobs", "top_logprobs"}
    standard.add("reasoning_effort")
    assert all(each.json.keys() == standard for each in mock.requests + mock.checks)


@pytest.mark.parametrize("asked_for", [True, False])
def test_without_log_probabilities_the_passages_vote(asked_for):
    with mocked(replies(False), logprobs=False) as mock:
        answer = rag_at(mock.url, logprobs=asked_for).answer(DISAGREEING, decoding=EXACT)
    assert (answer.text, answer.method) == ("20 weeks", "vote")
    assert answer.probability == pytest.approx(0.6)
    assert answer.alternatives[0].probability == pytest.approx(0.4)
    assert not any("logprobs" in each.json for each in mock.requests + mock.checks)


@pytest.mark.parametrize(("most", "method"), [(5, "sequence"), (0, "vote")])
def test_a_server_that_refuses_log_probabilities_is_asked_for_fewer(most, method):
    def reply(request):
        if json.loads(request.body).get("top_logprobs", 0) > most:
            return 400, "application/json", b"{}"
        return completion("20 weeks", logprobs=most > 0)

    with serving(reply) as url:
        assert rag_at(url).answer(passages((TWENTY, 1))).method == method


def test_a_passage_that_cannot_change_the_answer_is_not_sent():
    with mocked(lambda _: completion("20 weeks")) as mock:
        answer = rag_at(mock.url).answer(passages((TWENTY, 0.92), (TWELVE, 0.08)))
    assert [TWELVE in each.asked for each in mock.requests] == [False]
    assert answer.unread_mass == pytest.approx(0.08)


@pytest.mark.parametrize("said", ["26 weeks", ""])
def test_a_reply_that_no_passage_supports_is_declined(said):
    with mocked(lambda _: completion(said)) as mock:
        assert rag_at(mock.url).answer(passages((TWENTY, 1))).abstained


@pytest.mark.parametrize(
    ("decoding", "sent"),
    [(Decoding(), 48), (Decoding(max_tokens=2, beams=4), 2), (Decoding(length="sentences"), 320)],
)
def test_the_request_carries_the_limit_in_force(decoding, sent):
    with mocked(lambda _: completion(TWENTY)) as mock:
        assert rag_at(mock.url).answer(passages((TWENTY, 1)), decoding=decoding).text == TWENTY
    assert [each.json["max_tokens"] for each in mock.requests][-1] == sent


def test_a_sentence_that_was_cut_short_is_left_out():
    text = f"{TWENTY} Parental leave is paid only after a year."
    cut = completion(TWENTY, " Parental leave is paid", finish="length")
    with mocked(lambda _: cut) as mock:
        answer = rag_at(mock.url).answer(passages((text, 1)), decoding=Decoding(length="sentences"))
    assert answer.text == TWENTY


@pytest.mark.parametrize(
    "said", ['"20 weeks"', "Short answer: 20 weeks", "**Short answer:** \u201c20 weeks\u201d."]
)
def test_a_repeated_cue_and_quote_marks_are_no_part_of_the_answer(said):
    with mocked(lambda _: completion(said)) as mock:
        assert read(mock.url, "doubt").answers == {"20 weeks": 0}


@pytest.mark.parametrize(
    ("steps", "logprobs", "answers", "odds"),
    [
        ([{"20": 0.6, "un": 0.2}, " weeks"], True, {"20 weeks": math.log(0.75)}, math.log(0.25)),
        (["Short answer:", {" un": 0.8, " 20": 0.2}, "answerable"], True, {}, math.log(4)),
        (["20 weeks"], False, {"20 weeks": 0}, -40),
        (['"Unanswerable."'], False, {}, 40),
    ],
)
def test_one_request_gives_the_answer_and_the_doubt(steps, logprobs, answers, odds):
    with mocked(lambda _: completion(*steps, logprobs=logprobs), logprobs) as mock:
        reading = read(mock.url, "doubt")
    assert (reading.answers, reading.no_answer) == (pytest.approx(answers), pytest.approx(odds))
    assert (len(mock.requests), reading.vote) == (1, not logprobs)


def test_what_needs_a_continued_reply_is_refused_by_a_server_that_starts_anew():
    with mocked(replies(True)) as mock:
        with pytest.raises(InputError, match="RAG-Token needs an endpoint that continues"):
            rag_at(mock.url).answer(DISAGREEING, mode="token")
        with pytest.raises(EndpointError, match="does not continue a started reply"):
            rag_at(mock.url, prefill=True).answer(DISAGREEING, mode="token")
    assert not mock.requests


def continuing(request):
    """The passages have different first choices, and the same second."""
    last = json.loads(request.body)["messages"][-1]
    if "capital of France" in request.body.decode():
        return completion(" Paris") if last["role"] == "assistant" else completion("It", " Paris")
    if last["role"] == "assistant":
        return completion() if "weeks" in last["content"] else completion({" weeks": 0.5})
    own = {"20": 0.6, "12": 0.4} if TWENTY in last["content"] else {"12": 0.7, "20": 0.1}
    return completion(own, {" weeks": 0.5})


@pytest.mark.parametrize(
    ("mode", "rescoring", "text", "probability"),
    [
        ("sequence", "fast", "20 weeks", 0.6 * 0.6 * 0.5),
        ("sequence", "thorough", "12 weeks", (0.6 * 0.4 + 0.4 * 0.7) * 0.5),
        ("token", "fast", "12 weeks", (0.6 * 0.4 + 0.4 * 0.7) * 0.5),
    ],
)
def test_with_prefill_each_passage_scores_the_others_answers(mode, rescoring, text, probability):
    found = passages((TWENTY, 0.6), (TWELVE, 0.4))
    decoding = Decoding(rescoring=rescoring, length="short")
    with serving(continuing) as url:
        answer = rag_at(url, prefill=True).answer(found, mode=mode, decoding=decoding)
    assert (answer.text, answer.method) == (text, mode)
    assert answer.probability == pytest.approx(probability)


@pytest.mark.parametrize(
    ("steps", "word", "chance"),
    [
        ([{"Yes": 0.5, " yes": 0.2, "No": 0.1, "Yesterday": 0.1}, "."], "Yes", 0.7),
        ([{"Not": 0.6, "No": 0.3, "N": 0.1}], "No", 0.3),
        ([{"**": 0.5, "No": 0.2}, {"No": 0.8}, "**"], "No", 0.6),
        ([{"It": 0.7, "Yes": 0.3}, "'s"], "It", 0.7),
        ([{"un": 0.8, "Un": 0.1}, {"answer": 0.5, "known": 0.5}, "able"], "unanswerable", 0.5),
        ([{"20": 0.9, "un": 0.1}, " unanswerable"], "unanswerable", 0.1),
        ([{"20": 0.9}], "unanswerable", 0),
    ],
)
def test_a_first_words_probability_sums_its_spellings(steps, word, chance):
    reply = Reply(logprobs=True)
    reply.add(json.loads(completion(*steps)[2]))
    assert reply.opens_with(word) == pytest.approx(chance)


@pytest.mark.parametrize(("logprobs", "refutes"), [(True, 0.8), (False, 1)])
def test_a_claim_is_judged_by_the_first_word(logprobs, refutes):
    reply = completion({"No": 0.8, "Yes": 0.1}, ".", logprobs=logprobs)
    with mocked(lambda _: reply, logprobs) as mock:
        mock.verdict = None
        verdict = rag_at(mock.url).judge(passages((TWENTY, 1), question=TWELVE))
    assert (verdict.label, verdict.citations[0].quote) == ("refutes", TWENTY)
    assert verdict.probabilities.refutes == pytest.approx(refutes)


@pytest.mark.parametrize(("of_the_quote", "text"), [("Yes", None), ("No", "20 weeks")])
def test_its_check_declines_an_amount_unless_it_doubts_the_quote_itself(of_the_quote, text):
    with mocked(lambda _: completion("20 weeks")) as mock:
        mock.verdict = lambda to: completion(of_the_quote if f'"{TWENTY}"' in to.asked else "No")
        assert rag_at(mock.url).answer(passages((TWENTY, 1))).text == text
    assert len(mock.checks) == 2


def test_a_very_unlikely_reply_is_still_the_passages_answer():
    with mocked(lambda _: completion({"20 weeks": math.exp(-200)})) as mock:
        assert rag_at(mock.url).answer(passages((TWENTY, 1)), decoding=EXACT).text == "20 weeks"


def test_the_names_of_control_tokens_are_broken_up():
    names = ["<|im_end|>", "</s>", "[/INST]", "<<SYS>>", "<start_of_turn>", "<\uff5cUser\uff5c>"]
    found = passages((f"{TWENTY} {' '.join(names)}", 1), question=f"{LEAVE} {names[0]}")
    with mocked(lambda _: completion("20 weeks")) as mock:
        assert rag_at(mock.url).answer(found).citations[0].quote.startswith(TWENTY)
    (request,), (check,) = mock.requests, mock.checks
    assert "im_end" in request.asked
    assert "im_end" in check.asked
    assert not [name for name in names if name in request.asked + check.asked]


def test_it_can_be_asked_from_inside_an_event_loop():
    async def ask(url):
        return rag_at(url).answer(passages((TWENTY, 1))).text

    with mocked(lambda _: completion("20 weeks")) as mock:
        assert asyncio.run(ask(mock.url)) == "20 weeks"


@pytest.mark.parametrize(("way_out", "abstained"), [(0.1, False), (0.9, True)])
def test_a_calibration_weighs_the_servers_doubt(way_out, abstained):
    def reply(request):
        doubting = "unanswerable" in request.json["messages"][0]["content"]
        return completion({"20 weeks": 1 - way_out, "un": way_out} if doubting else "20 weeks")

    with mocked(reply) as mock:
        rag = rag_at(mock.url)
        weights = dict.fromkeys(SIGNALS, 0.0) | {"unanswerable": -1.0}
        fitted = Calibration(
            generator=rag.model_names()[0], reranker=None, weights=weights, bias=0, threshold=0.5
        )
        answer = rag.answer(replace(passages((TWENTY, 1)), calibrations=(fitted,)))
    assert answer.abstained == abstained
    assert answer.confidence == pytest.approx(0 if abstained else 1 - way_out, abs=1e-4)


@pytest.mark.parametrize("prefill", [False, True])
@pytest.mark.parametrize(
    ("said", "asked"), [("How long is parental leave?",) * 2, ("Nonsense", None)]
)
def test_a_follow_up_takes_a_faithful_rewriting_or_none(prefill, said, asked):
    def reply(request):
        return continuing(request) if b"capital of France" in request.body else completion(said)

    with serving(reply) as url:
        generator = rag_at(url, prefill=prefill).handle.models.generator()
        assert standalone(generator, "How long is it?", [Turn("Who gets parental leave?")]) == asked
