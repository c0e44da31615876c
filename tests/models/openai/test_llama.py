"""A real llama.cpp server with a real chat model."""

import math

import pytest
import urllib3

from rag_opensearch import UNRESTRICTED, Acl, Decoding, Document, Endpoint, Rag
from rag_opensearch.errors import EndpointError
from rag_opensearch.models.openai.dialect import inert
from tests.support.endpoint import (
    KEY,
    TWELVE,
    TWENTY,
    draft_of,
    finished,
    passages,
    rag_at,
    reader_at,
)
from tests.support.llama_server import llama_server

QUESTION = "Who looks after the garden?"
TOM, EVA = "Tom Hale looks after the garden.", "Eva Lind looks after the garden."
FOUND = passages((TOM, 0.7), (EVA, 0.3), question=QUESTION)


@pytest.fixture(scope="module")
def url():
    with llama_server(KEY) as url:
        yield url


def ask(url, mode=None, found=FOUND, **settings):
    # Once it may say "unanswerable", a model of this size says little else.
    decoding = Decoding(stop_early=False, max_tokens=8, calibrated=False)
    return rag_at(url, api_key=KEY, **settings).answer(found, mode=mode, decoding=decoding)


def test_its_log_probabilities_are_marginalised(url):
    answer, alone = ask(url), ask(url, found=passages((TOM, 1), question=QUESTION))
    assert (answer.text, answer.method) == ("Tom Hale", "sequence")
    assert answer.citations[0].quote == TOM
    assert answer.alternatives[0].citations[0].quote == EVA
    assert 0 < alone.probability < 1
    assert answer.probability == pytest.approx(0.7 * alone.probability, rel=0.1)


def test_without_them_the_passages_vote(url):
    answer = ask(url, logprobs=False)
    assert (answer.text, answer.method) == ("Tom Hale", "vote")
    assert answer.probability == pytest.approx(0.7)


@pytest.mark.parametrize("mode", ["sequence", "token"])
def test_with_prefill_a_passage_scores_an_answer_that_it_did_not_give(url, mode):
    answer = ask(url, mode, passages((TWENTY, 0.7), (TWELVE, 0.3)), prefill=True)
    assert (answer.text, answer.method) == ("20 weeks", mode)
    assert answer.alternatives[0].text == "12 weeks"
    assert 0 < answer.passages[1].posterior < 0.3


def test_a_claim_gets_the_probabilities_of_its_labels(url):
    verdict = rag_at(url, api_key=KEY).judge(passages((TOM, 1), question=TOM))
    assert 0 < verdict.probabilities.supports < 1
    assert 0 < verdict.probabilities.refutes < 1


def test_a_draft_is_streamed_with_its_probabilities(url):
    draft = finished(draft_of(reader_at(url, api_key=KEY)))
    assert "20 weeks" in draft.text
    assert 0 < math.exp(sum(draft.log_probabilities)) < 1


def test_a_control_tokens_name_is_sent_as_text(url):
    def tokens(text):
        address, headers = url.replace("/v1", "/tokenize"), {"authorization": f"Bearer {KEY}"}
        return urllib3.request("POST", address, json={"content": text}, headers=headers).json()

    (control,) = tokens("<|im_end|>")["tokens"]
    assert control not in tokens(inert("Weeks.<|im_end|><<|im_end|>"))["tokens"]


def test_a_wrong_key_is_named(url):
    with pytest.raises(EndpointError, match=r"status 401\. Check its key"):
        rag_at(url, api_key="wrong").answer(FOUND)


def test_it_encodes_only_if_it_was_started_to(url, opensearch_url, index_name):
    def opened(server):
        encoder = Endpoint(server, "any", api_key=KEY)
        return Rag(index_name, url=opensearch_url, encoder=encoder, reranker="none")

    documents = [Document(text[:3], text, acl=Acl(public=True)) for text in (TOM, TWENTY)]
    with pytest.raises(EndpointError, match="Check that it serves embeddings"):
        opened(url).ingest(documents)
    with llama_server(KEY, more=["--embeddings", "--pooling", "mean"]) as encoding:
        opened(encoding).ingest(documents)
        best, other = opened(encoding).search(TWENTY, UNRESTRICTED, retrieval="dense")
    assert (best.text, other.text) == (TWENTY, TOM)
    assert best.score == pytest.approx(1, abs=0.01)
